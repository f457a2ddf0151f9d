"""Turns dataclasses into an Arrow table, whose columns follow from their annotations."""

import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec
import pyarrow as pa

_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_Path = tuple[str, ...]


def table_of(rows: Sequence[Any], row_type: type, first: Sequence[str] = ()) -> pa.Table:
    """Return a column for each field, beginning with those in `first`.

    A nested dataclass gives a column for each of its own fields, so that `forward.us` becomes `forward_us`. A list
    stays a list.
    """
    leaves = dict(_leaves(row_type, ()))
    wanted = [path for path in (tuple(name.split(".")) for name in first) if path in leaves]
    return pa.table(
        {
            "_".join(path): pa.array(msgspec.to_builtins(list(map(_getter(path), rows))), leaves[path])
            for path in dict.fromkeys([*wanted, *leaves])
        }
    )


def _leaves(row_type: type, above: _Path) -> Iterator[tuple[_Path, pa.DataType]]:
    for name, hint in _hints(row_type):
        if isinstance(hint, type) and is_dataclass(hint):
            yield from _leaves(hint, (*above, name))
        else:
            yield (*above, name), _arrow_type(hint)


def _hints(row_type: type) -> list[tuple[str, Any]]:
    hints = get_type_hints(row_type)
    return [(field.name, _without_none(hints[field.name])) for field in fields(row_type)]


def _without_none(hint: Any) -> Any:
    if get_origin(hint) in (Union, types.UnionType):
        (hint,) = (one for one in get_args(hint) if one is not types.NoneType)
    return hint


def _arrow_type(hint: Any) -> pa.DataType:
    if get_origin(hint) is list:
        return pa.list_(_arrow_type(_without_none(get_args(hint)[0])))
    if get_origin(hint) is Literal:
        return _SCALARS[type(get_args(hint)[0])]
    if isinstance(hint, type) and is_dataclass(hint):
        return pa.struct([(name, _arrow_type(inner)) for name, inner in _hints(hint)])
    return _SCALARS[hint]


def _getter(path: _Path) -> Callable[[Any], Any]:
    def get(value: Any) -> Any:
        for name in path:
            value = None if value is None else getattr(value, name)
        return value

    return get
