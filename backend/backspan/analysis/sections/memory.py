"""Reports memory over time, its peak, and what is alive at the peak."""

from collections.abc import Callable, Iterator

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import REST_NAMES, Rest, classify
from backspan.analysis.attribution.phases import PHASE_NAMES
from backspan.analysis.limits import refusals
from backspan.analysis.sections.memory_by_line import saved_on_clock
from backspan.analysis.sums import table_groups, to_us
from backspan.model.columns import NONE, Ints, pick
from backspan.model.recording import Allocations, Recording
from backspan.model.report import Alive, Held, MemoryPool

_BUCKETS = 600
# If there are more pools than this, they share the buckets that this many would have.
_FULL_CURVES = 32
_EARLIER = "Allocated before the recording"
_EARLIER_FREED = "Freed, of what was allocated before the recording"
# A name, a file and a line.
_Holder = tuple[str, str | None, int | None]


def find_memory(attribution: Attribution) -> list[MemoryPool]:
    """Return a pool for each device, followed by the host's."""
    saved = saved_on_clock(attribution)
    attribution = attribution.with_memory
    allocations = attribution.structure.recording.allocations
    if allocations is None:
        return []
    count, start_us = len(_sides(allocations)[1]), to_us(attribution.structure.recording.steps.start_ns)
    buckets = _BUCKETS * _FULL_CURVES // max(count, _FULL_CURVES)
    pools = [_pool(attribution, name, own, buckets, start_us) for name, own in _by_pool(allocations)]
    if saved is not None:
        hiding, seen_bytes = int(np.count_nonzero(saved.size_bytes == NONE)), int(np.maximum(saved.size_bytes, 0).sum())
        pools[0].saved_bytes, pools[0].hiding_nodes = seen_bytes if seen_bytes or not hiding else None, hiding
    return pools


def levels_by_pool(recording: Recording) -> Iterator[tuple[str, Ints, Ints]]:
    """Yield each pool's title, the times of its events, and the bytes in use after each event."""
    for name, allocations in _by_pool(recording.allocations) if recording.allocations else ():
        level, has_counter = _level(name, allocations)
        yield f"{name} memory{'' if has_counter else ', since the start'}", allocations.time_ns, level


def _sides(allocations: Allocations) -> tuple[Ints, list[int]]:
    """Return each event's pool, and the list of pools that occur. Pool 1024 is the host."""
    side = np.where(allocations.on_device, np.clip(allocations.device, 0, 1023), 1024)
    used = np.flatnonzero(np.bincount(side)).tolist()
    refusals.check(sum(index != 1024 for index in used), refusals.MAX_DEVICES, "devices")
    return side, used


def _by_pool(allocations: Allocations) -> Iterator[tuple[str, Allocations]]:
    side, used = _sides(allocations)
    for index in used:
        yield "Host" if index == 1024 else f"GPU {index}", allocations.select(side == index)


def _level(name: str, allocations: Allocations) -> tuple[Ints, bool]:
    """Return the bytes in use after each event, and whether they include allocations from before the recording."""
    counted = allocations.allocated_bytes
    has_counter = bool(np.count_nonzero(counted != NONE) > len(counted) / 2)
    level = np.cumsum(allocations.size_bytes)
    # The host's counter misses what is freed while no profiler runs, so the host's level is summed from each file's own
    # events.
    has_counter &= name != "Host"
    if not has_counter:
        first = np.searchsorted(allocations.window, allocations.window)
        level -= (level - allocations.size_bytes)[first]
    else:
        # An event that lacks the allocator's total continues from the last event that has it.
        known = np.maximum.accumulate(np.where(counted != NONE, np.arange(len(counted)), (counted != NONE).argmax()))
        level = level + (counted - level)[known]
    return level, has_counter


def _pool(
    attribution: Attribution, name: str, allocations: Allocations, buckets: int, step_start_us: list[float]
) -> MemoryPool:
    steps = attribution.structure.recording.steps
    time_ns, (level, has_counter) = allocations.time_ns, _level(name, allocations)
    first = np.searchsorted(allocations.window, allocations.window)
    top = int(level.argmax())
    start_bytes = int(level[0] - allocations.size_bytes[0])
    peak_bytes = max(int(level[top]), start_bytes)
    top = top if level[top] >= start_bytes else NONE
    peak_ns = time_ns[max(top, 0)][None]
    step = int(steps.containing(peak_ns)[0])
    shown = _outline(time_ns, level, buckets)
    reserved = int(allocations.reserved_bytes.max())
    return MemoryPool(
        name=name,
        includes_earlier=has_counter,
        start_bytes=start_bytes,
        peak_bytes=peak_bytes,
        peak_us=to_us(peak_ns)[0],
        peak_step=step + 1 if step != NONE else None,
        peak_phase=PHASE_NAMES[attribution.phases.at(peak_ns)[0]],
        reserved_bytes=reserved if reserved > 0 else None,
        time_us=to_us(time_ns[shown]),
        allocated_bytes=level[shown].tolist(),
        step_start_us=step_start_us,
        at_peak=_alive(attribution, allocations.select(np.arange(first[max(top, 0)], top + 1)), peak_bytes)
        if (allocations.address != NONE).any()
        else None,
    )


def _outline(time_ns: Ints, level: Ints, buckets: int) -> Ints:
    """Return the rows that draw the curve: the lowest, the highest and the last in each bucket of time."""
    if len(level) <= 3 * buckets:
        return np.arange(len(level))
    bounds = np.searchsorted(
        time_ns, np.linspace(time_ns[0], time_ns[-1], buckets, endpoint=False)[1:].astype(np.int64)
    )
    rows = {0}
    for first, last in zip([0, *bounds.tolist()], [*bounds.tolist(), len(level)], strict=True):
        if first < last:
            rows |= {first + int(level[first:last].argmin()), first + int(level[first:last].argmax()), last - 1}
    return np.array(sorted(rows))


def _alive(attribution: Attribution, until_peak: Allocations, peak_bytes: int) -> Alive:
    """Break down the memory at the peak. A block is alive if the last event at its address allocated it."""
    structure, labels = attribution.structure, attribution.labels
    recording, links = structure.recording, structure.links
    order = np.argsort(until_peak.address, kind="stable")
    is_last = np.append(np.diff(until_peak.address[order]) != 0, True)[: len(order)]
    blocks = until_peak.select(order[is_last])
    blocks = blocks.select((blocks.size_bytes > 0) & (blocks.address != NONE))
    event = links.ops.at(blocks.lane, blocks.time_ns)
    op, rest, is_backward = classify(structure, attribution.phases, event, blocks.time_ns)
    site, module = pick(labels.site, op), pick(labels.module, op)
    if recording.marks is not None:
        # A tensor can be created without any op, for example from a list.
        is_bare, mark = rest == Rest.PYTHON, recording.marks.at(blocks.time_ns)
        site = np.where(is_bare, pick(recording.marks.site, mark), site)
    earlier_bytes = peak_bytes - int(blocks.size_bytes.sum())

    def table(key: Ints, unplaced: str, describe: Callable[[int], _Holder]) -> list[Held]:
        group, keys = table_groups([key, np.where(key == NONE, rest, NONE)])
        counts, sizes, backward = (
            np.bincount(group, weights, len(keys))
            for weights in (None, blocks.size_bytes, blocks.size_bytes * is_backward)
        )
        rows = [
            Held(
                *(describe(value) if value != NONE else (_rest_name(remainder, unplaced), None, None)),
                is_rest=value == NONE,
                bytes=int(sizes[index]),
                backward_bytes=int(backward[index]),
                blocks=int(counts[index]),
            )
            for index, (value, remainder) in enumerate(keys)
        ]
        if earlier_bytes:
            rows.append(
                Held(_EARLIER if earlier_bytes > 0 else _EARLIER_FREED, None, None, True, earlier_bytes, None, None)
            )
        return sorted(rows, key=lambda row: -row.bytes)

    def of_op(name: int) -> _Holder:
        return recording.names[name], None, None

    def of_site(index: int) -> _Holder:
        at = labels.sites[index]
        return at.function, at.file, at.line

    def of_module(index: int) -> _Holder:
        return ".".join(filter(None, (labels.modules[index].root, labels.modules[index].path))), None, None

    level = attribution.level
    return Alive(
        ops=table(pick(recording.events.name, pick(links.owner, op)), "", of_op),
        modules=table(module, "Ops outside modules", of_module) if labels.modules else None,
        lines=table(site, "Ops with no line", of_site) if level == "line" else None,
        functions=table(site, "Ops with no function", of_site) if level == "function" else None,
    )


def _rest_name(rest: int, unplaced: str) -> str:
    return unplaced if rest == NONE else "Outside any op" if rest == Rest.PYTHON else REST_NAMES[Rest(rest)]
