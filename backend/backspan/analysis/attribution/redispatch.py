"""Finds the ops that only dispatch themselves again, as each level of `torch.func` and autocast make an op do."""

import re

import numpy as np

from backspan.analysis.attribution.structure import Structure
from backspan.model.columns import NONE, Ints, pick, row_numbers, rows_of
from backspan.model.op_kinds import OpKind

# For each level, torch.func wraps a custom Function in another whose name has one of these affixes.
_LEVEL_AFFIXES = re.compile("^(Vmapped)+|(Generated)+$")


def last_dispatch(structure: Structure) -> Ints:
    """Return, for each op that time is charged to, the innermost dispatch of the same call. That is mostly itself.

    An op may run itself several times, as for a tangent or for each sample. The first is then the same call, and the
    others are calls of their own.
    """
    recording, links = structure.recording, structure.links
    name, parent = recording.events.name, links.ops.parent
    last = row_numbers(len(name))
    inner = rows_of((links.owner == last) & (pick(links.owner, parent) != NONE))
    if not len(inner):
        return last
    outer, stems = links.owner[parent[inner]], dict[str, int]()
    stem = np.array([stems.setdefault(_LEVEL_AFFIXES.sub("", text), len(stems)) for text in recording.names])
    # A built-in op never recurses, but a custom Function can.
    is_level = recording.of_kind(OpKind.BUILT_IN)[outer] | recording.named(_LEVEL_AFFIXES.search)[outer]
    is_level &= stem[name[outer]] == stem[name[inner]]
    wrappers, first = np.unique(outer[is_level], return_index=True)
    last[wrappers] = inner[is_level][first]
    while not np.array_equal(further := last[last], last):
        last = further
    return last
