"""How a solve's time and memory grow with transitions m, features k and selected features p."""

from streamtd.profiling.results import Profile
from streamtd.profiling.sweeps import profile

__all__ = ["Profile", "profile"]
