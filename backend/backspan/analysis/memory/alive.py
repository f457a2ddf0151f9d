"""Breaks down the blocks that are alive at one moment, by line, module, op and kind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.charges import REST_NAMES, Rest
from backspan.analysis.sums import table_groups
from backspan.model.blocks import BEFORE, Blocks
from backspan.model.columns import NONE, Ints
from backspan.model.locations import ModuleName, Site
from backspan.model.memory import KINDS, Alive, Held, MemoryKind

_EARLIER = "Allocated before the recording"
_EARLIER_FREED = "Freed, of what was allocated before the recording"
_UNTRACKED = "Rounding, workspaces and buffers that no tensor shows"
# These continue the numbers of `Rest`.
_IS_EARLIER, _IN_BACKWARD = len(Rest), len(Rest) + 1
_REST_NAMES = {
    **{int(rest): name for rest, name in REST_NAMES.items()},
    Rest.PYTHON: "Outside any op",
    _IS_EARLIER: _EARLIER,
    _IN_BACKWARD: "The backward pass",
}
# A name, a file and a line.
_Holder = tuple[str, str | None, int | None]


@dataclass(frozen=True)
class BlockNames:
    """What the columns of `Blocks` index."""

    sites: Sequence[Site]
    modules: Sequence[ModuleName]
    ops: Sequence[str]
    sites_are_lines: bool = True
    # Whether the tensors from before the recording are among the blocks.
    has_earlier: bool = False


def break_down(blocks: Blocks, names: BlockNames, total_bytes: int) -> Alive:
    """`blocks` are those that are alive. What they lack of `total_bytes` gets a row of its own."""
    other_bytes = total_bytes - int(blocks.size_bytes.sum())
    rest = np.select([blocks.rest != NONE, blocks.start_ns == BEFORE], [blocks.rest, _IS_EARLIER], NONE)

    def table(key: Ints, unplaced: str, describe: Callable[[int], _Holder]) -> list[Held]:
        remainder = np.where((rest == NONE) & blocks.is_backward & (blocks.site == NONE), _IN_BACKWARD, rest)
        group, keys = table_groups([key, np.where(key == NONE, remainder, NONE)])
        counts, backward = (np.bincount(group, it, len(keys)) for it in (None, blocks.size_bytes * blocks.is_backward))
        kinds = np.bincount(group * len(KINDS) + blocks.kind, blocks.size_bytes, len(keys) * len(KINDS))
        rows = [
            Held(
                *(describe(value) if value != NONE else (_REST_NAMES.get(code, unplaced), None, None)),
                is_rest=value == NONE,
                bytes=int(sizes.sum()),
                backward_bytes=int(backward[index]),
                blocks=int(counts[index]),
                kinds=_by_kind(sizes.tolist()),
            )
            for index, ((value, code), sizes) in enumerate(zip(keys, kinds.reshape(-1, len(KINDS)), strict=True))
        ]
        if other_bytes:
            title = _UNTRACKED if names.has_earlier else _EARLIER if other_bytes > 0 else _EARLIER_FREED
            rows.append(Held(title, None, None, True, other_bytes, None, None, {"unknown": other_bytes}))
        return sorted(rows, key=lambda row: -row.bytes)

    def of_site(index: int) -> _Holder:
        return names.sites[index].function, names.sites[index].file, names.sites[index].line

    def of_module(index: int) -> _Holder:
        return names.modules[index].title, None, None

    sizes = np.bincount(blocks.kind, blocks.size_bytes, len(KINDS))
    sizes[-1] += other_bytes
    noun = "line" if names.sites_are_lines else "function"
    by_site = table(blocks.site, f"Ops with no {noun}", of_site) if names.sites else None
    return Alive(
        ops=table(blocks.op, "No known op", lambda index: (names.ops[index], None, None)),
        modules=table(blocks.module, "Ops outside modules", of_module) if names.modules else None,
        lines=by_site if names.sites_are_lines else None,
        functions=None if names.sites_are_lines else by_site,
        kinds=_by_kind(sizes.tolist()),
    )


def _by_kind(sizes: list[float]) -> dict[MemoryKind, int]:
    return {kind: int(size) for kind, size in zip(KINDS, sizes, strict=True) if size}
