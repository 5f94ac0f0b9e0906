"""Checking a user's batches and bringing them to one form."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse

from streamtd.errors import DataError
from streamtd.space import LARGEST, States
from streamtd.store.layout import OPTIONAL_ARRAYS

Batch: TypeAlias = dict[str, Any]

_REQUIRED = ("states", "rewards", "next_states")
_FLAGS = ("terminated", "truncated")


def checked_batches(batches: Iterable[Mapping[str, Any]]) -> Iterator[Batch]:
    """The non-empty batches in standard form, or a DataError that names the key and the row."""
    first, row = None, 0
    for number, raw in enumerate(batches):
        try:
            batch = _checked(raw, row)
        except DataError as error:
            raise DataError(f"batch {number}: {error}") from None
        if batch is None:
            continue
        first = first or form_of(batch)
        if form_of(batch) != first:
            raise DataError(
                f"batch {number} has {form_of(batch)}, but earlier ones have {first}; "
                "give every batch the same keys and columns"
            )
        row += len(batch["rewards"])
        yield batch
    if not row:
        raise DataError("the log is empty; give at least one transition")


def form_of(batch: Batch) -> str:
    """What batches of one log must have in common, in words."""
    kind = "sparse" if issparse(batch["states"]) else "dense"
    parts = [f"{batch['states'].shape[1]} {kind} state columns"]
    for key in OPTIONAL_ARRAYS:
        if key in batch:
            text = " (text)" if batch[key].dtype.kind in "SU" else ""
            parts.append(key + text + "".join(f" of width {n}" for n in batch[key].shape[1:]))
    return ", ".join(parts)


def checked_states(
    values: Any, key: str, first_row: int, columns: np.ndarray | None = None
) -> States:
    """(n, d) finite floats, dense or CSR. A vector is one column; `columns` numbers a subset."""
    if issparse(values):
        states = csr_array(values, dtype=_float_type(values.dtype, key))
        if not states.has_canonical_format:
            states = states.copy()
            states.sum_duplicates()
    else:
        states = _numbers(values, key)
        states = states[:, None] if states.ndim == 1 else states
    if states.ndim != 2 or (states.shape[0] and not states.shape[1]):
        raise DataError(f"{key} has shape {states.shape}; give it as (rows, columns)")
    _require_finite(states, key, first_row, columns)
    return states


def _checked(raw: Mapping[str, Any], row: int) -> Batch | None:
    known = (*_REQUIRED, *_FLAGS, *OPTIONAL_ARRAYS)
    if not isinstance(raw, Mapping):
        raise DataError(f"it is a {type(raw).__name__}; give a dict with the keys {_REQUIRED}")
    given = {key: values for key, values in raw.items() if values is not None}
    if unknown := [key for key in given if key not in known]:
        raise DataError(f"unknown key {unknown[0]!r}; the keys are {', '.join(known)}")
    if missing := [key for key in _REQUIRED if key not in given]:
        raise DataError(f"{missing[0]!r} is missing; every batch needs {', '.join(_REQUIRED)}")
    batch: Batch = {k: checked_states(given.pop(k), k, row) for k in ("states", "next_states")}
    n, dim = batch["states"].shape
    batch |= {key: _per_row(values, key, row) for key, values in given.items()}
    for key, values in batch.items():
        if values.shape[0] != n:
            raise DataError(
                f"{key} has {values.shape[0]} rows but states has {n}; give them the same length"
            )
    if (next_dim := batch["next_states"].shape[1]) != dim:
        raise DataError(f"next_states has {next_dim} columns but states has {dim}; make them match")
    if "next_actions" in batch and "actions" not in batch:
        raise DataError("next_actions needs actions; give both or neither")
    if issparse(batch["states"]) != issparse(batch["next_states"]):
        batch |= {key: csr_array(batch[key]) for key in ("states", "next_states")}
    return batch if n else None


def _per_row(values: Any, key: str, row: int) -> np.ndarray:
    array = _array(values, key)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 and not (key.endswith("actions") and array.ndim > 1):
        raise DataError(f"{key} has shape {array.shape}; give one value a transition")
    if key in ("actions", "next_actions", "episodes"):
        return _labels(array, key, row)
    if key in _FLAGS and array.dtype == bool:
        return array
    array = _numbers(array, key).astype(np.float64, copy=False)
    _require_finite(array, key, row)
    if key in _FLAGS:
        _refuse((array != 0) & (array != 1), array, key, row, "give 0 or 1")
        return array != 0
    if key == "sample_weights":
        _refuse(array < 0, array, key, row, "weights cannot be negative")
    return array


def _labels(array: np.ndarray, key: str, row: int) -> np.ndarray:
    """Numbers as they are, and text as UTF-8."""
    if array.dtype.kind in "OT":
        items = array.tolist()
        if key == "next_actions":  # None stands for no next action
            blank = "" if any(isinstance(item, str) for item in items) else np.nan
            items = [blank if item is None else item for item in items]
        if len({isinstance(item, str) for item in items}) > 1:
            raise DataError(f"{key} mixes text with numbers or blanks; give labels of one kind")
        array = _array(items, key)
    if array.dtype.kind == "U":
        distinct, inverse = np.unique(array, return_inverse=True)
        return np.strings.encode(distinct, "utf-8")[inverse]
    if array.dtype.kind not in "Siu":
        array = array.astype(np.int64) if array.dtype == bool else _numbers(array, key)
        blanks = np.isnan(array) if key == "next_actions" else False
        _require_finite(np.where(blanks, 0, array), key, row)
    return array


def _array(values: Any, key: str) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise DataError(f"the rows of {key} differ in length; give a rectangular array") from None


def _numbers(values: Any, key: str) -> np.ndarray:
    array = _array(values, key)
    if array.dtype == object:
        array = _array(array.tolist(), key)
    return array.astype(_float_type(array.dtype, key), copy=False)


def _float_type(dtype: np.dtype, key: str) -> type:
    if dtype.kind not in "fiub":
        raise DataError(f"{key} holds {dtype.name} values; give real numbers")
    return np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64


def _require_finite(values: States, key: str, row: int, columns: np.ndarray | None = None) -> None:
    stored = values if isinstance(values, np.ndarray) else values.data
    if not stored.size or (float(stored.min()) >= -LARGEST and float(stored.max()) <= LARGEST):
        return
    bad = ~(np.abs(stored, dtype=np.float64) <= LARGEST)
    if isinstance(values, np.ndarray):
        place = np.argwhere(bad)[0].tolist()
    else:
        place = [int(axis[bad.argmax()]) for axis in values.tocoo().coords]
    value = stored[bad][0]
    what = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else f"beyond {LARGEST:g}"
    column = "".join(f", column {j if columns is None else columns[j]}" for j in place[1:])
    raise DataError(f"{key} is {what} at row {row + place[0]}{column}; mend or remove that row")


def _refuse(bad: np.ndarray, values: np.ndarray, key: str, row: int, remedy: str) -> None:
    if bad.any():
        raise DataError(f"{key} is {values[bad][0]:g} at row {row + bad.argmax()}; {remedy}")
