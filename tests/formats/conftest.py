import pytest

from streamtd.formats import table
from streamtd.formats.layouts import delimited


@pytest.fixture(params=[1, 3, None], ids=["1-row chunks", "3-row chunks", "one chunk"])
def any_chunks(request, monkeypatch):
    """Put chunk edges everywhere, in every layout."""
    if size := request.param:
        whole = delimited._chunks

        def in_pieces(*arguments):
            for chunk in whole(*arguments):
                for start in range(0, len(next(iter(chunk.values()))), size):
                    yield {name: cells[start : start + size] for name, cells in chunk.items()}

        monkeypatch.setattr(table, "_CHUNK_ROWS", size)
        monkeypatch.setattr(delimited, "_chunks", in_pieces)
