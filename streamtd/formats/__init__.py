"""Reading logs. A layout turns a file into a table, and shared stages turn that into batches."""

from streamtd.formats.options import ReadOptions
from streamtd.formats.reader import read_logs
from streamtd.formats.sources import Sources, find_logs
from streamtd.formats.states import read_states

__all__ = ["ReadOptions", "Sources", "find_logs", "read_logs", "read_states"]
