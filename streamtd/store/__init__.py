"""The HDF5 store: its layout, chunked reads and atomic writes."""

from streamtd.store.reading import Store, is_store, open_store
from streamtd.store.writing import write_store

__all__ = ["Store", "is_store", "open_store", "write_store"]
