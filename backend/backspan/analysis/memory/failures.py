"""Describes a request for memory that failed, and tells a shortage from fragmentation and from a leak."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from backspan.analysis.memory.alive import BlockNames, break_down
from backspan.analysis.memory.kinds import OTHER, MemoryPhases
from backspan.model.blocks import BEFORE, Blocks, FailedRequest
from backspan.model.columns import NONE, distinct
from backspan.model.locations import Site
from backspan.model.memory import KINDS, Alive, Held, Leak, MemoryFailure, MemoryKind
from backspan.model.observed.memory import Exhaustion, TensorGroup

# A leak is the cause if it holds the request and this share of the memory in use.
_LEAK_SHARE = 0.2
# A trace shows a leak only in blocks of this many steps.
_LEAST_STEPS = 3
# A handler that saves the snapshot allocates next to nothing. A program that goes on allocates more than this.
_FEW_BLOCKS = 10
_UNTRACKED = "Freed as the error was raised, or held by no tensor"


def failure_of_capture(found: Exhaustion) -> MemoryFailure:
    counted_bytes = None if found.tensors is None else sum(group.bytes for group in found.tensors)
    # The allocator's figure is from a message with three digits.
    allocated_bytes = max(filter(None, (counted_bytes, found.allocated_bytes)), default=counted_bytes)
    leaks = [Leak(one.name, *_place(one.site), one.tensor_bytes + one.object_bytes) for one in found.grown]
    failure = MemoryFailure(
        "unknown",
        "killed" if found.was_killed else "raised",
        found.requested_bytes,
        *_place(found.site),
        step=found.step,
        allocated_bytes=allocated_bytes,
        alive=None if found.tensors is None else _alive(found.tensors, allocated_bytes or 0),
        reserved_bytes=found.reserved_bytes,
        free_bytes=found.free_bytes,
        limit_bytes=found.limit_bytes,
        leaks=leaks,
    )
    return _judged(failure, (allocated_bytes or 0) + sum(one.object_bytes for one in found.grown))


def failure_of_request(
    request: FailedRequest, blocks: Blocks | None, names: BlockNames, phases: MemoryPhases, allocated_bytes: int | None
) -> MemoryFailure:
    """`allocated_bytes` is None unless the recording shows all that was allocated."""
    alive, leaks, has_gone_on = None, [], False
    if blocks is not None:
        own = blocks.select(blocks.alive_at(request.time_ns))
        alive = break_down(own, names, int(own.size_bytes.sum()) if allocated_bytes is None else allocated_bytes)
        leaks, has_gone_on = _leaks(own, names, phases), (blocks.start_ns > request.time_ns).sum() > _FEW_BLOCKS
    failure = MemoryFailure(
        "unknown",
        "survived" if has_gone_on else "raised",
        request.requested_bytes,
        *_place(request.site),
        step=None,
        allocated_bytes=allocated_bytes,
        alive=alive,
        reserved_bytes=request.reserved_bytes,
        largest_free_bytes=request.largest_free_bytes,
        free_bytes=request.free_bytes,
        leaks=leaks,
    )
    return _judged(failure, allocated_bytes or 0)


def _judged(failure: MemoryFailure, used_bytes: int) -> MemoryFailure:
    requested, leaked = failure.requested_bytes, sum(one.bytes for one in failure.leaks)
    reserved, allocated = failure.reserved_bytes, failure.allocated_bytes
    cached = reserved - allocated if reserved is not None and allocated is not None else 0
    if leaked and leaked >= max(requested or 0, _LEAK_SHARE * used_bytes):
        failure.cause = "leak"
    elif requested and cached > 0 and cached + (failure.free_bytes or 0) >= requested > (failure.free_bytes or 0):
        failure.cause = "fragmentation"
    elif allocated is not None:
        failure.cause = "shortage"
    return failure


def _leaks(alive: Blocks, names: BlockNames, phases: MemoryPhases) -> list[Leak]:
    """Return the line that has the most memory from several earlier steps. It allocated that, and may not keep it."""
    kept = alive.select((alive.kind == OTHER) & (alive.start_ns != BEFORE) & (alive.site != NONE))
    if not len(kept):
        return []
    site = int(np.bincount(kept.site, kept.size_bytes).argmax())
    kept = kept.select(kept.site == site)
    steps = len(distinct(np.searchsorted(phases.backward.end_ns, kept.start_ns)))
    return [Leak(None, *_place(names.sites[site]), int(kept.size_bytes.sum()))] * (steps >= _LEAST_STEPS)


def _place(site: Site | None) -> tuple[str | None, int | None, str | None]:
    return (site.file, site.line, site.function) if site else (None, None, None)


def _alive(groups: list[TensorGroup], total_bytes: int) -> Alive:
    other_bytes = total_bytes - sum(group.bytes for group in groups)
    other = [Held(_UNTRACKED, None, None, True, other_bytes, None, None, {"unknown": other_bytes})] * (other_bytes > 0)

    def table(unplaced: str, key_of: Callable[[TensorGroup], tuple[str, str | None, int | None] | None]) -> list[Held]:
        members = defaultdict(list)
        for group in groups:
            members[key_of(group) or (f"The variable {group.variable}" if group.variable else unplaced)].append(group)
        rows = [
            Held(
                *((key, None, None, True) if isinstance(key, str) else (*key, False)),
                *(sum(one.bytes for one in own), None, sum(one.blocks for one in own), _by_kind(own)),
            )
            for key, own in members.items()
        ]
        return sorted(rows + other, key=lambda row: -row.bytes)

    return Alive(
        ops=None,
        modules=table("Tensors outside modules", lambda group: (group.module, None, None) if group.module else None),
        lines=table(
            "Tensors with no line",
            lambda group: (group.site.function, group.site.file, group.site.line) if group.site else None,
        ),
        functions=None,
        kinds=_by_kind(groups) | (other[0].kinds if other else {}),
    )


def _by_kind(groups: list[TensorGroup]) -> dict[MemoryKind, int]:
    sizes: Counter[MemoryKind] = Counter()
    for group in groups:
        sizes[group.kind] += group.bytes
    return {kind: sizes[kind] for kind in KINDS if sizes[kind]}
