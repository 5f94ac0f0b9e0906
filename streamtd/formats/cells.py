"""Turning a column's cells into numbers, labels and episode keys. A blank becomes NaN."""

import hashlib
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import issparse

from streamtd.formats.table import Field, quoted

_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(("", "na", "n/a", "null", "none"), math.nan)
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.ASCII)
# A number with thousands separators, a currency sign, a per cent sign or an accountant's minus.
_DRESSED_NUMBER = re.compile(r"[\s(+\-−$€£]*\d+([\s,.']\d{3})*([.,]\d+)?[\s)\-%$€£]*")
# How Python, NumPy and PyTorch print vectors, apart from the numbers.
_VECTOR_MARKS = (
    r"dtype=[\w.]+|device='[\w:]+'|grad_fn=<\w+>|\{\}|(np\.\w+|array|tensor)\(|[\[\](),;]"
)
_VECTOR = re.compile(r"\s*(array|tensor)?[\[(].*[\])]\s*", re.DOTALL)


class BadCell(Exception):
    """A cell that cannot be read, by its position in the chunk."""

    def __init__(self, position: int, problem: str) -> None:
        self.position, self.problem = int(position), problem


def parse_number(text: str, decimal: str = ".") -> float | None:
    """The number, truth value or blank (NaN) in a text, or None."""
    text = text.strip().lower().replace("−", "-")
    if decimal == ",":
        text = text.translate({ord(","): ".", ord("."): ","})
    return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text)


def field_of_texts(sample: Sequence[str], decimal: str = ".") -> Field:
    """What a column of text holds. One number makes it numeric, so a stray word is an error."""
    words = []
    for text in sample:
        if (number := parse_number(text, decimal)) is None:
            parts = re.sub(_VECTOR_MARKS, " ", text).split() if _VECTOR.fullmatch(text) else []
            if parts and parse_number(parts[0]) is not None:
                return Field(shape=(len(parts),))
            if _DRESSED_NUMBER.fullmatch(text):
                return Field()
            words.append(text)
        elif not math.isnan(number):
            return Field()
    if not words:
        return Field()
    return Field("text" if _parse_time(words[0]) is None else "time")


def numbers(values: Any, field: Field, decimal: str = ".") -> Any:
    """An (n, width) array, in the column's own numeric type where it has one."""
    if issparse(values):
        return values
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "biuf":
            return values.reshape(len(values), field.width)
        values = pa.array(values.astype(str).ravel())
    values = plain(values)
    if field.shape and _is_text(values):
        spaced = pc.replace_substring_regex(values, _VECTOR_MARKS, " ")
        trimmed = pc.utf8_trim_whitespace(spaced)
        values = pc.utf8_split_whitespace(pc.if_else(pc.equal(trimmed, ""), None, trimmed))
        decimal = "."
    if is_list(values.type):
        return _vectors(values, field.width, decimal)
    if field.width != 1:
        raise BadCell(0, f"holds one value, not {field.width}; give every row the same length")
    return _scalars(values, field.kind == "time", decimal)[:, None]


def labels(values: Any) -> np.ndarray:
    """Text without the spaces around it; "" for a blank."""
    encoded = _texts(values).dictionary_encode()
    distinct = [normalize("NFC", text.strip()) for text in encoded.dictionary.to_pylist()]
    return np.array(["" if text == "NA" else text for text in distinct])[encoded.indices]


def keys(values: Any, decimal: str = ".") -> np.ndarray:
    """One int64 for each id. 1 and 1.0 agree, and episode_2 sorts before episode_10."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
        return values.reshape(len(values)).astype(np.int64)
    if isinstance(values, pa.Array) and pa.types.is_integer(values.type) and not values.null_count:
        return values.to_numpy().astype(np.int64)
    encoded = _texts(values).dictionary_encode()
    distinct = [_key(text.strip(), decimal) for text in encoded.dictionary.to_pylist()]
    if None in distinct:
        first = (encoded.indices.to_numpy() == distinct.index(None)).argmax()
        raise BadCell(first, "is blank; give every row its episode's id")
    return np.array(distinct, np.int64)[encoded.indices]


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _key(text: str, decimal: str) -> int | None:
    if whole := re.fullmatch(r"([-+]?\d{1,18})([.,]0*)?", text):
        return int(whole[1])
    number = parse_number(text, decimal)
    if number is not None and math.isnan(number):
        return None
    if number is not None and number.is_integer() and abs(number) < 2**53:
        return int(number)
    digits = "".join(re.findall(r"[1-9]\d{0,14}$", text))
    digest = hashlib.blake2b(text.removesuffix(digits).encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 2) + int(digits or 0)


def plain(values: pa.Array) -> pa.Array:
    """The values without an extension type or a dictionary around them."""
    if isinstance(values, pa.ExtensionArray):
        return plain(values.storage)
    if isinstance(values, pa.DictionaryArray):
        return plain(values.dictionary_decode())
    return values.cast(pa.string()) if isinstance(values, pa.StringViewArray) else values


def _is_text(values: pa.Array) -> bool:
    return values.type in (pa.string(), pa.large_string())


def _texts(values: Any) -> pa.Array:
    values = pa.array(values.ravel()) if isinstance(values, np.ndarray) else plain(values)
    if is_list(values.type):
        values = pc.list_element(values, 0)
    if isinstance(values, pa.FixedSizeBinaryArray):  # a UUID
        values = pa.array([cell and cell.hex() for cell in values.to_pylist()], pa.string())
    return values.cast(pa.string()).fill_null("")


def _vectors(values: pa.Array, width: int, decimal: str) -> np.ndarray:
    present = np.flatnonzero(values.is_valid().to_numpy(zero_copy_only=False))
    flat = values.drop_null()
    ends = np.arange(len(flat) + 1)
    while is_list(flat.type):
        sizes = pc.list_value_length(flat).fill_null(0).to_numpy()
        ends, flat = np.r_[0, np.cumsum(sizes)][ends], plain(flat.flatten())
    if (wrong := np.diff(ends) != width).any():
        found = np.diff(ends)[wrong][0]
        problem = f"has {found} values where the first row has {width}; give every row as many"
        raise BadCell(present[wrong][0], problem)
    try:
        filled = _scalars(flat, False, decimal).reshape(len(present), width)
    except BadCell as bad:
        raise BadCell(present[bad.position // width], bad.problem) from None
    if len(present) == len(values):
        return filled
    result = np.full((len(values), width), np.nan, np.result_type(filled, np.float32))
    result[present] = filled
    return result


def _scalars(values: pa.Array, times: bool, decimal: str) -> np.ndarray:
    if _is_text(values):
        return _parsed(values, times, decimal)
    if pa.types.is_temporal(values.type):
        values = values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())
    if values.null_count or not pa.types.is_primitive(values.type):
        single = values.type == pa.float32()
        values = values if single else values.cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False)


def _parsed(texts: pa.Array, times: bool, decimal: str) -> np.ndarray:
    """Arrow parses plain numbers; anything else is parsed here, once for each distinct text."""
    if not times and (cast := plain_numbers(texts, decimal)) is not None:
        return cast
    encoded = texts.fill_null("").dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    parsed = [_parse_time(text) if times else parse_number(text, decimal) for text in distinct]
    if None in parsed:
        text = distinct[parsed.index(None)]
        other = "." if decimal == "," else ","
        remedy = "mend that cell"
        if parse_number(text, other) is not None:
            remedy += f", or pass --decimal '{other}' if that is the file's decimal mark"
        elif text == "...":
            remedy = (
                "NumPy shortens long arrays as text, so save them with .tolist(), or as Parquet"
            )
        elif _DRESSED_NUMBER.fullmatch(text):
            remedy = "save plain numbers, without thousands separators or other signs"
        first = (encoded.indices.to_numpy() == parsed.index(None)).argmax()
        what = "an ISO date" if times else "a number"
        raise BadCell(first, f"holds {quoted([text])}, which is not {what}; {remedy}")
    return np.array(parsed, np.float64)[encoded.indices]


def plain_numbers(texts: pa.Array, decimal: str) -> np.ndarray | None:
    """The texts as numbers, if each is a plain number or a blank."""
    if decimal == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    for trim in (lambda cells: cells, pc.ascii_trim_whitespace):
        with suppress(pa.ArrowInvalid):
            trim(texts[:8]).cast(pa.float64())  # a cast that fails is slow, so try a few first
            return trim(texts).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def _parse_time(text: str) -> float | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None if text.strip() else math.nan
