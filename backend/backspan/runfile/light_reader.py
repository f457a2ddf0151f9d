"""Reads and validates the members of a light recording."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from backspan.errors import InputError
from backspan.model.columns import NONE, Ints
from backspan.runfile import layout
from backspan.runfile.reader import Members, read_member

_Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Difference = Annotated[int, msgspec.Meta(gt=-(2**62), lt=2**62)]
_Dims = Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**62)]], msgspec.Meta(max_length=64)]
# No recording lasts longer, or makes more nodes.
_MOST = 2**56


class LightTables(msgspec.Struct):
    steps: Annotated[list[tuple[_Index, _Index]], msgspec.Meta(min_length=1)]
    ranges: list[tuple[str, _Index, _Index]]
    names: Annotated[list[str], msgspec.Meta(max_length=100_000)]
    shapes: list[Annotated[list[_Dims], msgspec.Meta(max_length=16)]]
    on_device: bool


@dataclass
class StoredLight:
    """`contents.LightTrace` and `contents.LightNodes` explain the columns."""

    tables: LightTables
    mark_ns: Ints
    mark_sequence: Ints
    start_ns: Ints
    sequence: Ints
    name: Ints
    gradient_shape: Ints
    input_shape: Ints
    adds: Ints


def read_light(members: Members, mark_count: int) -> StoredLight:
    def column(name: str) -> Ints:
        return np.cumsum(read_member(members, layout.LIGHT_COLUMN.format(name), list[_Difference]), dtype=np.int64)

    tables = read_member(members, layout.LIGHT, LightTables)
    marks = column("mark_ns"), column("mark_sequence")
    nodes = [column(name) for name in ("start_ns", "sequence", "name", "gradient_shape", "input_shape", "adds")]
    light = StoredLight(tables, *marks, *nodes)
    first, last = np.array(tables.steps).T
    limits = [
        *((one, 0, _MOST) for one in (*marks, light.start_ns)),
        (light.sequence, NONE, _MOST),
        (light.name, 0, len(tables.names)),
        *((one, NONE, len(tables.shapes)) for one in (light.gradient_shape, light.input_shape)),
    ]
    if (
        {len(one) for one in marks} != {mark_count}
        or len({len(one) for one in nodes}) > 1
        or any(np.any((one < least) | (one >= most)) for one, least, most in limits)
        or any(not start <= end < mark_count for start, end in (*tables.steps, *(one[1:] for one in tables.ranges)))
        or np.any(last <= first)
        or np.any(first[1:] < last[:-1])
        or np.any(np.diff(light.mark_sequence) < 0)
    ):
        raise InputError("The run file is damaged: the columns of its light recording do not fit together.")
    return light
