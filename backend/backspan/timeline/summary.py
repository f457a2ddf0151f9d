"""Summarises what ran in a range of time."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from backspan.analysis.limits.remainders import FOLDED
from backspan.model.columns import NONE, Ints
from backspan.timeline.blocks import Blocks
from backspan.timeline.model import TrackKind

# The first row of the critical path's track is added up by itself, as "causes".
SummaryKind = Literal[TrackKind, "causes"]
_KINDS: list[SummaryKind] = list(get_args(SummaryKind))
# The limit for each kind of track. One more row adds up the others.
MOST_ROWS = 10_000


@dataclass
class SummaryRow:
    """Only the part of a span that lies in the stretch counts, and threads and streams add up."""

    kind: SummaryKind
    name: str
    # A span directly inside another of the same name, such as an op's overload, does not count as a second call.
    count: int
    total_ns: int
    # The total less the spans nested in it on its track. It is unknown in a timeline stored by an earlier release.
    self_ns: int | None


def summarise(blocks: Blocks, from_ns: int, to_ns: int) -> list[SummaryRow]:
    """Return the rows, sorted by kind of track and then by self time, largest first."""
    layout, width = blocks.layout, len(blocks.texts)
    kind = np.array([_KINDS.index(track.kind) for track in layout.tracks])[layout.track_of_row()]
    kind[[track.first_row for track in layout.tracks if track.kind == "path"]] = _KINDS.index("causes")
    count, total_ns, self_ns = np.zeros((3, len(_KINDS) * width), np.int64)
    # Kernels that overlap in a stream are drawn one below the other, but neither is part of the other.
    nests = ~layout.rows_of("device") & ~layout.rows_of("path")
    for part in blocks.during(from_ns, to_ns, ["name", "parent_name"]):
        inside_ns = np.minimum(part.end_ns, to_ns) - np.maximum(part.start_ns, from_ns)
        base, is_child = kind[part.row] * width, (part.parent_name != NONE) & nests[part.row]
        is_call = ~is_child | (part.parent_name != part.name)
        np.add.at(count, (base + part.name)[is_call], 1)
        np.add.at(total_ns, (base + part.name)[is_call], inside_ns[is_call])
        np.add.at(self_ns, base + part.name, inside_ns)
        np.subtract.at(self_ns, (base + part.parent_name)[is_child], inside_ns[is_child])
    knows_parents = not layout.rows_of("ops", thread=NONE).any()

    def row(kind: SummaryKind, name: str, keys: Ints) -> SummaryRow:
        own_ns = max(int(self_ns[keys].sum()), 0) if knows_parents else None
        return SummaryRow(kind, name, int(count[keys].sum()), int(total_ns[keys].sum()), own_ns)

    rows = []
    for index, one in enumerate(_KINDS):
        if one == "memory":
            continue
        keys = index * width + np.flatnonzero(count[index * width : (index + 1) * width])
        keys = keys[np.argsort(-self_ns[keys], kind="stable")]
        named = np.array([blocks.texts[key % width] != FOLDED for key in keys.tolist()], np.bool_)
        listed, others = keys[named][:MOST_ROWS], np.append(keys[named][MOST_ROWS:], keys[~named])
        rows += [row(one, blocks.texts[key[0] % width], key) for key in listed[:, None]]
        rows += [row(one, FOLDED, others)] if len(others) else []
    return rows
