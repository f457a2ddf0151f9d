"""Parallel NumPy arrays as tables, and the helpers for indexes in which -1 means none or unknown."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Mask: TypeAlias = NDArray[np.bool_]
_Columns = TypeVar("_Columns", bound="Columns")
NONE = -1
_SLICE_ROWS = 1 << 16


def no_ints() -> Ints:
    return np.empty(0, np.int64)


def unset(count: int) -> Ints:
    """Return a writable column of -1."""
    return np.full(count, NONE, np.int32)


def all_unknown(count: int) -> Ints:
    """Return a column of -1, like `unset`, that is read-only and takes no memory."""
    return np.broadcast_to(np.int32(NONE), count)


def row_numbers(count: int) -> Ints:
    return np.arange(count, dtype=np.int32)


def rows_of(wanted: Mask) -> Ints:
    """Return the indexes at which the mask is true."""
    return np.flatnonzero(wanted).astype(np.int32)


def distinct(values: Ints) -> Ints:
    """Return the sorted distinct values. `np.unique` is avoided because its first call imports all of `numpy.ma`."""
    ordered: Ints = np.sort(values)
    is_first: Mask = np.append(True, ordered[1:] != ordered[:-1])
    return ordered[is_first[: len(ordered)]]


def among(values: Ints, wanted: Ints | list[int]) -> Mask:
    """Return which values are wanted. For values that lie far apart, `np.isin` imports all of `numpy.ma`."""
    ordered: Ints = np.sort(wanted)
    found: Mask = np.searchsorted(ordered, values) != np.searchsorted(ordered, values, "right")
    return found


def in_slices(compute: Callable[[Ints], NDArray[Any]], values: Ints) -> NDArray[Any]:
    """Apply an element-wise function to a long column a slice at a time, so that its temporaries stay small."""
    if len(values) <= _SLICE_ROWS:
        return compute(values)
    found = np.empty(len(values), compute(values[:1]).dtype)
    for at in range(0, len(values), _SLICE_ROWS):
        found[at : at + _SLICE_ROWS] = compute(values[at : at + _SLICE_ROWS])
    return found


def pick(values: NDArray[Any], index: Ints, missing: Any = NONE) -> NDArray[Any]:
    """Return `values[index]`, with `missing` where the index is -1."""
    if not len(values):
        return np.full(np.shape(index), missing, values.dtype)
    # `take` is quicker than indexing, but would first copy a column that takes no memory.
    picked = np.asarray(values.take(index, 0) if values.flags.c_contiguous else values[index])
    np.putmask(picked, index == NONE, missing)
    return picked


class Columns:
    """The base of a dataclass whose fields are parallel arrays. A column that is left out is filled with -1."""

    def __post_init__(self) -> None:
        for name, column in vars(self).items():
            if not len(column) and len(self):
                setattr(self, name, all_unknown(len(self)))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def keep(self, rows: Ints | Mask) -> None:
        """Keep only these rows. Unlike `select` it works in place, so only one column at a time is held twice."""
        for name in vars(self):
            column = getattr(self, name)
            setattr(self, name, column[rows] if column.strides != (0,) else all_unknown(len(column[rows])))

    def select(self: _Columns, rows: Ints | Mask) -> _Columns:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def join(cls: type[_Columns], parts: list[_Columns]) -> _Columns:
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(columns) for columns in zip(*(vars(part).values() for part in parts), strict=True)))
