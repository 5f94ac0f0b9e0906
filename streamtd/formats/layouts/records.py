"""Typed records (Parquet, Arrow or JSON) as a table: a step a row, or a run of steps a row."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from streamtd.errors import DataError
from streamtd.formats import cells, names
from streamtd.formats.layouts import imitation
from streamtd.formats.layouts.arrays import Array, is_image
from streamtd.formats.layouts.columnar import Source
from streamtd.formats.layouts.episodic import INVALID, Episode, episodic_table
from streamtd.formats.table import Chunk, Field, Table, chunk_rows, quoted

_SAMPLE_ROWS = 16
_RUNS_AT_A_TIME = 16
_SPARSE_PARTS = {"size", "indices", "values"}
_LZ4_IN_BASE64 = "BCJNG"
_PACKED = (
    "is packed as a pickle, which could run code and is never opened; have RLlib write it again "
    "with output_compress_columns=[]"
)


def table_of(source: Source) -> Table:
    sample = _sample(source)
    reward = names.find("reward", sample)
    lists = {key for key, values in sample.items() if cells.is_list(values.type)}
    is_rllib_batch = "type" in sample and "SampleBatch" in str(sample["type"][:1].to_pylist())
    if {"obs", "acts"} <= lists and "terminal" in sample:
        return _run_table(source, sample, "imitation", imitation.CONVENTIONS)
    if reward in lists and (is_rllib_batch or len(sample[reward].flatten()) > len(sample[reward])):
        return _run_table(source, sample, names.family(sample) or "an episode a row", {})
    return flat_table(source, sample)


def flat_table(source: Source, sample: Mapping[str, pa.Array] | None = None) -> Table:
    fields = {key: _field(values) for key, values in (sample or _sample(source)).items()}
    read = partial(chunks, source, fields)
    return Table(source.path, source.format, fields, read, source.rows, source.locate).recognised()


def chunks(source: Source, fields: Mapping[str, Field], wanted: Sequence[str]) -> Iterator[Chunk]:
    size = chunk_rows(fields[key] for key in wanted)
    sparse = [key for key in wanted if fields[key].sparse]
    for chunk in _columns(
        source, wanted, min(size, 512) if sparse else max(size, len(wanted) // 400)
    ):
        yield chunk | {key: _sparse(source, key, chunk[key], fields[key].width) for key in sparse}


def _columns(source: Source, wanted: Sequence[str], size: int) -> Iterator[dict[str, pa.Array]]:
    """Batches of the wanted columns, which may lie inside structs."""
    tops = {key: field.name for field in source.schema for key in _leaf_names(field)}
    if missing := [key for key in wanted if key not in tops]:
        raise DataError(f"{source.path}: it has no column {quoted(missing)}, as the others have")
    needed = list(dict.fromkeys(tops[key] for key in wanted))
    for batch in source.batches(needed, size):
        leaves = {key: leaf for top in needed for key, leaf in _leaves(top, batch.column(top))}
        if batch.num_rows:
            yield {key: leaves[key] for key in wanted}


def _leaf_names(field: pa.Field) -> list[str]:
    if pa.types.is_primitive(field.type):
        return [field.name]
    return [key for key, _ in _leaves(field.name, pa.nulls(0, field.type))]


def _leaves(name: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Split structs, also those inside lists, into columns with dotted names."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_struct(values.type) and not _is_sparse(values.type):
        for field, inner in zip(values.type, values.flatten()):
            yield from _leaves(f"{name}.{field.name}", inner)
    elif isinstance(values.type, pa.ListType | pa.LargeListType) and pa.types.is_struct(
        values.type.value_type
    ):
        for key, inner in _leaves(name, values.values):
            yield key, type(values).from_arrays(values.offsets, inner)
    else:
        yield name, values


def _sample(source: Source) -> dict[str, pa.Array]:
    """The first rows of each column whose type alone does not say what it holds."""
    if len(set(source.schema.names)) < len(source.schema):
        raise DataError(f"{source.path}: two columns have the same name; give each its own")
    plain = {f.name: pa.nulls(0, f.type) for f in source.schema if pa.types.is_primitive(f.type)}
    keys = [key for field in source.schema for key in _leaf_names(field)]
    others = [key for key in keys if key not in plain]
    found = next(_columns(source, others, _SAMPLE_ROWS), None) if others else {}
    if found is None or not keys:
        raise DataError(f"{source.path}: it has no rows of data; check that the export finished")
    return {key: plain[key] if key in plain else found[key] for key in keys}


def _field(values: pa.Array) -> Field:
    values = cells.plain(values)
    if _is_sparse(values.type):
        return Field(shape=(int(pc.max(values.field("size")).as_py() or 0),), sparse=True)
    shape: tuple[int, ...] = ()
    while cells.is_list(values.type):
        values = values.drop_null()
        shape += (len(values[0]) if len(values) else 0,)
        values = cells.plain(values.flatten())
    kind = values.type
    if kind in (pa.string(), pa.large_string()):
        texts = values.drop_null().to_pylist()
        if texts and texts[0].startswith(_LZ4_IN_BASE64):
            return Field("other", problem=_PACKED)
        found = cells.field_of_texts(texts)
        return Field(found.kind, shape + found.shape)
    if pa.types.is_temporal(kind):
        return Field("time", shape)
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return Field("image" if is_image(shape, str(kind)) else "number", shape)
    if pa.types.is_fixed_size_binary(kind):
        return Field("text")
    return Field("other", problem=f"holds {kind} values; save it as numbers or lists of numbers")


def _is_sparse(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} >= _SPARSE_PARTS


def _sparse(source: Source, key: str, values: pa.StructArray, width: int) -> csr_array:
    """Sparse vectors as Spark saves them: a size, and lists of indices and values."""
    size, indices, data = (pc.struct_field(values, part) for part in ("size", "indices", "values"))
    try:
        counts = pc.list_value_length(indices)
        if size.unique().to_pylist() != [width] or not counts.equals(pc.list_value_length(data)):
            raise ValueError("their sizes differ")
        parts = (data.flatten().to_numpy(zero_copy_only=False), indices.flatten().cast(pa.int64()))
        matrix = csr_array((*parts, np.r_[0, np.cumsum(counts)]), shape=(len(values), width))
        matrix.check_format()
    except ValueError as error:
        raise DataError(
            f"{source.path}: {quoted([key])} does not hold sparse vectors of size {width} "
            f"({error}); give every row that size, and an index for each value"
        ) from None
    matrix.sum_duplicates()
    return matrix


def _run_table(
    source: Source, sample: Mapping[str, pa.Array], name: str, conventions: Mapping[str, Any]
) -> Table:
    """Each row holds lists with an entry a step: an episode, or one of RLlib's batches."""
    fields = {
        key: _field(values.flatten() if cells.is_list(values.type) else values)
        for key, values in sample.items()
    }

    def array(row: int, chunk: Mapping[str, pa.Array], at: int, key: str) -> Array | None:
        field, cell = fields[key], chunk[key][at : at + 1]
        if field.problem:
            return Array.unreadable(field.problem)
        if cell.null_count:
            return Array.of(np.array(False)) if key == INVALID else None
        values = cell.flatten() if cells.is_list(cell.type) else cell
        try:
            if field.kind == "text" or names.find("episode", [key]):
                found = cells.labels(values)
            else:
                found = cells.numbers(values, field).reshape(len(values), *field.shape)
        except cells.BadCell as bad:
            place = f"{source.path}, {source.locate(row)}, step {bad.position}"
            raise DataError(f"{place}: {quoted([key])} {bad.problem}") from None
        return Array.of(found if values is not cell else found.reshape(()))

    def episodes(wanted: Collection[str]) -> Iterator[Episode]:
        keys, row = [key for key in fields if key in wanted], 0
        for chunk in _columns(source, keys, _RUNS_AT_A_TIME):
            for at in range(len(chunk[keys[0]])):
                yield source.locate(row), partial(array, row, chunk, at)
                row += 1

    first = {}
    _, get = next(episodes(fields))
    for key in fields:
        try:
            first[key] = get(key)
        except DataError:
            first[key] = Array.unreadable("has rows of different lengths; give each as many")
    arrays = {key: found for key, found in first.items() if found is not None}
    has_ids = names.find("episode", [key for key, found in arrays.items() if found.shape])
    numbered = not has_ids and "type" not in fields and (source.rows > 1 or bool(conventions))
    name = f"{name} ({source.format})"
    return episodic_table(
        source.path, name, arrays, episodes, source.rows, None, numbered, **conventions
    )
