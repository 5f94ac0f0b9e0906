"""LeRobot data sets: a folder of Parquet step logs, in version 2 or 3."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from streamtd.errors import DataError
from streamtd.formats.layouts import columnar, records
from streamtd.formats.table import Chunk, Table, natural_order


def is_dataset(folder: Path) -> bool:
    return (folder / "meta" / "info.json").is_file() and (folder / "data").is_dir()


def open_folder(folder: Path) -> Table:
    """One table of all the files, so that `episode_index` alone says where episodes end."""
    paths = sorted((folder / "data").rglob("*.parquet"), key=natural_order)
    if not paths:
        raise DataError(f"{folder}: its data folder holds no Parquet file; download it again")
    first = records.flat_table(columnar.parquet(paths[0]))

    def read(wanted: Sequence[str]) -> Iterator[Chunk]:
        for path in paths:
            yield from records.chunks(columnar.parquet(path), first.fields, wanted)

    def locate(row: int) -> str:
        for path in paths:
            if row < (rows := columnar.parquet(path).rows):
                break
            row -= rows
        return f"{path.relative_to(folder)}, {first.locate(row)}"

    rows = first.rows * len(paths)
    return replace(first, path=folder, read=read, rows=rows, locate=locate)
