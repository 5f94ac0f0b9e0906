"""CSV and TSV, as programs and spreadsheets save them.

The layout comes from the first lines, and every cell is then read as text, so that nothing is
converted or skipped unseen.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamtd.errors import DataError
from streamtd.formats import cells
from streamtd.formats.layouts import text
from streamtd.formats.options import ReadOptions
from streamtd.formats.table import (
    LONGEST_LINE,
    MOST_COLUMNS,
    Chunk,
    Field,
    Table,
    TextChunk,
    quoted,
    with_finality,
)

_DELIMITERS = ",;\t| "
_MOST_TITLE_ROWS = 50
_SAMPLE_ROWS = 500
_BLOCK_BYTES = 2**21
_MOST_FOR_ARROW = 4000  # columns
_WIDE_CELLS = 2**20
_NAME = re.compile(r"[^,;\t|]*[^\W\d][^,;\t|]*")
_NUMBERED_NAME = re.compile(r"[A-Za-z_]+\d+")
_COMMA_NUMBER = re.compile(r"\s*[-+−]?\d+,\d+([eE][-+]?\d+)?\s*")
_MAYBE_THOUSANDS = re.compile(r"\s*[-+−]?[1-9]\d{0,2},\d{3}\s*")
_POINT_NUMBER = re.compile(r"\s*[-+−]?\d*\.\d+([eE][-+]?\d+)?\s*")

_Record = tuple[int, list[str]]  # the number of its last line, and its cells


@dataclass
class _Layout:
    path: Path
    delimiter: str
    header_line: int
    header: list[str]
    sample: list[_Record]
    width: int  # the cells in a row of data
    score: int  # how many of the header's cells look like names


def open_delimited(path: Path, head: list[str], options: ReadOptions) -> Table:
    layout = _layout(path, head, options.delimiter)
    names = _names(layout)
    decimal = options.decimal or _decimal(layout)
    rows = [row for _, row in layout.sample if len(row) == layout.width]
    samples = zip(*rows) if rows else [()] * layout.width
    fields = {name: cells.field_of_texts(sample, decimal) for name, sample in zip(names, samples)}
    for name, count in Counter(name.strip().lower() for name in layout.header).items():
        if name and count > 1:
            _mark_repeated(fields, layout.header, name)
    read = _wide_chunks if layout.width > _MOST_FOR_ARROW else _chunks
    return Table(
        path,
        "CSV" if layout.delimiter == "," else f"text separated by {layout.delimiter!r}",
        fields,
        partial(read, layout, names),
        text.estimated_lines(path, head),
        lambda row: f"line {next(islice(_data(layout), row, None), ('?',))[0]}",
        decimal=decimal,
    ).recognised()


def _records(lines: Iterable[str], delimiter: str) -> Iterator[_Record]:
    """The rows that hold anything."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    reader = csv.reader(lines, delimiter=delimiter)
    return ((reader.line_num, row) for row in reader if any(map(str.strip, row)))


def _data(layout: _Layout) -> Iterator[_Record]:
    records = _records(text.lines(layout.path), layout.delimiter)
    return (
        record for record in records if record[0] > layout.header_line and not _fence(record[1])
    )


def _fence(row: Sequence[str]) -> bool:
    return len(row) == 1 and row[0].strip() == "```"


def _layout(path: Path, head: list[str], given: str | None) -> _Layout:
    if not "".join(head).strip():
        raise DataError(f"{path}: it is empty; check that the export finished")
    if max(head[0].count(mark) for mark in given or _DELIMITERS) >= MOST_COLUMNS:
        raise DataError(
            f"{path}: it has more than {MOST_COLUMNS:,} columns, which is the limit; save wide "
            "data as HDF5 or npz"
        )
    marks = [mark for mark in _DELIMITERS[:-1] if any(mark in line for line in head)]
    spaced = " " in head[-1].strip()
    layouts = [_layout_with(path, head, mark) for mark in given or marks or ", "[: 1 + spaced]]
    best = max(layouts, key=lambda layout: layout.score)
    if not best.score:
        raise DataError(f"{path}: it has no header; add a first line that names the columns")
    return best


def _layout_with(path: Path, head: list[str], delimiter: str) -> _Layout:
    """The header is the early row of about the data's width that has the most names."""
    # The head may stop inside a quoted cell, so its last record is read on from the file.
    records = []
    for record in islice(_records(text.lines(path), delimiter), _MOST_TITLE_ROWS + _SAMPLE_ROWS):
        records.append(record)
        if record[0] >= len(head):
            break
    if not records:
        raise DataError(f"{path}: it is empty; check that the export finished")
    usual = Counter(len(row) for _, row in reversed(records)).most_common(1)[0][0]
    best, score = 0, 0
    for position, (_, row) in enumerate(records[:_MOST_TITLE_ROWS]):
        if len(row) == usual and _is_data(row):
            break
        if (found := sum(map(_is_name, row))) > score and (len(row) > 1 or usual == 1):
            best, score = position, found
    line, header = records[best]
    sample = [record for record in records[best + 1 :] if not _fence(record[1])]
    widths = Counter(len(row) for _, row in sample or [records[best]])
    return _Layout(path, delimiter, line, header, sample, widths.most_common(1)[0][0], score)


def _is_name(cell: str) -> bool:
    if cell.isdigit() or _NUMBERED_NAME.fullmatch(cell):  # quick, for very wide tables
        return not cell.isdigit()
    return bool(_NAME.fullmatch(cell)) and cells.field_of_texts([cell]).kind == "text"


def _is_data(row: list[str]) -> bool:
    """Whether the row has numbers other than those that pandas gives as names: 0, 1, 2."""
    values = [cell.strip() for cell in row if cell.strip() and not _is_name(cell)]
    counting = [str(number) for number in range(len(values))]
    names = len(row) - row.count("") - len(values)
    return len(values) > names and not (names and values == counting)


def _names(layout: _Layout) -> list[str]:
    """A distinct name for each cell of a row."""
    header = [name.strip() for name in layout.header]
    header[0] = header[0].removeprefix("#").strip()  # as numpy.savetxt writes it
    while header and not header[-1]:
        header.pop()
    for line, row in layout.sample:
        beyond = row[len(layout.header) :]
        if len(row) < len(header) or any(map(str.strip, beyond)):
            raise _ragged(layout, line, len(row), len(header))
    names: dict[str, None] = {}
    for position, name in enumerate(header + [""] * (layout.width - len(header)), 1):
        names[name if name and name not in names else f"unnamed column {position}"] = None
    return list(names)


def _mark_repeated(fields: dict[str, Field], header: list[str], repeated: str) -> None:
    spellings = [name.strip() for name in header if name.strip().lower() == repeated]
    for name, count in Counter(spellings).items():
        if count > 1:
            fields[name] = Field(problem="is in the header twice; give each column its own name")


def _decimal(layout: _Layout) -> str:
    found = [(line, cell) for line, row in layout.sample for cell in row[:1000]]
    commas = [(line, cell) for line, cell in found if _COMMA_NUMBER.fullmatch(cell)]
    if len(commas) <= sum(bool(_POINT_NUMBER.fullmatch(cell)) for _, cell in found):
        return "."
    if all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas):
        line, cell = commas[0]
        raise DataError(
            f"{layout.path}, line {line}: the comma in {quoted([cell])} could mark decimals or "
            "thousands; pass --decimal ',' for decimals, or save it without thousands separators"
        )
    return ","


def _ragged(layout: _Layout, line: int, found: int, expected: int) -> DataError:
    cause = "it may be cut off"
    if found > expected:
        cause = f"a value with {layout.delimiter!r} in it, such as a decimal comma, needs quotes"
    return DataError(
        f"{layout.path}, line {line}: it has {found} cells where {expected} are expected "
        f"({cause}); mend the line, or pass --delimiter if that is not {layout.delimiter!r}"
    )


def _wide_chunks(layout: _Layout, names: list[str], wanted: Sequence[str]) -> Iterator[Chunk]:
    """Arrow spends kilobytes on each column of each block, so wide rows go into one array."""
    positions = {name: position for position, name in enumerate(names)}
    size = max(1, _WIDE_CELLS // layout.width)

    def joined(flat: pa.Array, columns: Sequence[str]) -> pa.Array:
        starts = np.arange(0, len(flat), layout.width)
        return flat.take(np.add.outer([positions[name] for name in columns], starts).ravel())

    records = _data(layout)
    while rows := [row for _, row in islice(records, size)]:
        if any(len(row) != layout.width or row[-1].endswith(("\n", "\r")) for row in rows):
            raise _diagnosis(layout, "a cell ends with a line break")
        yield TextChunk(wanted, partial(joined, pa.array(chain.from_iterable(rows), pa.string())))


def _chunks(layout: _Layout, names: list[str], wanted: Sequence[str]) -> Iterator[Chunk]:
    if not layout.sample:
        return
    block = max(_BLOCK_BYTES, 4 * max(sum(map(len, row)) for _, row in layout.sample))
    filler = layout.delimiter + ' \t"`'
    reading = pyarrow.csv.ReadOptions(
        use_threads=False, block_size=block, skip_rows=layout.header_line, column_names=names
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.delimiter,
        newlines_in_values=True,
        invalid_row_handler=lambda row: "error" if row.text.strip(filler) else "skip",
    )
    converting = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
    )

    def joined(batch: pa.RecordBatch, columns: Sequence[str]) -> pa.Array:
        return pa.concat_arrays(batch.select(columns).columns)

    try:
        with pa.input_stream(layout.path, text.compression(layout.path)) as stream:
            batches = pyarrow.csv.open_csv(stream, reading, parsing, converting)
            filled = filter(len, map(_without_empty_rows, batches))
            for batch, is_final in with_finality(filled):
                final_cell = batch.column(len(names) - 1)[-1].as_py() or ""
                if is_final and final_cell.endswith(("\n", "\r")):
                    raise _diagnosis(layout, "a quotation mark is never closed")
                yield TextChunk(wanted, partial(joined, batch))
    except pa.ArrowInvalid as error:
        raise _diagnosis(layout, str(error)) from None


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    empty = pa.repeat(True, batch.num_rows)
    for position in range(batch.num_columns):
        trimmed = pc.ascii_trim_whitespace(batch.column(position))
        empty = pc.and_(empty, pc.equal(trimmed, "").fill_null(True))
        if not empty.true_count:
            return batch
    return batch.filter(pc.invert(empty))


def _diagnosis(layout: _Layout, cause: str) -> DataError:
    """Arrow does not number lines, so read again to find the one that it refused."""
    start, longest = layout.header_line + 1, (0, 0)
    for line, row in _data(layout):
        unclosed = line > start and any(cell.count("\n") >= line - start > 0 for cell in row)
        if unclosed and (len(row) != layout.width or row[-1].endswith(("\n", "\r"))):
            return DataError(
                f"{layout.path}, line {start}: a quotation mark is never closed; mend it"
            )
        if len(row) != layout.width:
            return _ragged(layout, line, len(row), layout.width)
        start, longest = line + 1, max(longest, (sum(map(len, row)), line))
    if "straddl" in cause:
        cause = f"line {longest[1]} is far longer than the first lines"
    return DataError(f"{layout.path}: it cannot be read as a table ({cause}); mend it")
