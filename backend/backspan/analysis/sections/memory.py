"""Reports each pool of memory: its curve, its peak, what is alive then, a failed request, and plans."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.phases import PHASE_NAMES
from backspan.analysis.intervals import Intervals
from backspan.analysis.limits import refusals
from backspan.analysis.memory.alive import BlockNames, break_down
from backspan.analysis.memory.curve import add_kinds_and_places, outline
from backspan.analysis.memory.failures import failure_of_capture, failure_of_request
from backspan.analysis.memory.kinds import MemoryPhases, fill_kinds
from backspan.analysis.memory.plans import find_plans
from backspan.analysis.memory.trace_blocks import phases_of, trace_blocks
from backspan.analysis.sections.memory_by_line import saved_on_clock
from backspan.analysis.sections.source_lines import SourceLines
from backspan.analysis.sums import to_us
from backspan.model.blocks import Blocks, FailedRequest, Snapshot, SnapshotPool, strictly_rising
from backspan.model.columns import NONE, Ints, no_ints, pick
from backspan.model.locations import Site
from backspan.model.memory import HOST, HOST_DEVICE, MemoryFailure, MemoryPool
from backspan.model.recording import Allocations, Recording
from backspan.model.report import Report

_BUCKETS = 600
# If there are more pools than this, they share the buckets that this many would have.
_FULL_CURVES = 32


def add_memory(report: Report, recording: Recording, attribution: Attribution) -> None:
    """Add a pool for each device and then the host's. One that ran out of memory comes first."""
    observed = recording.observed.memory
    if snapshot := recording.snapshot:
        pools = [_of_snapshot(one, snapshot, recording.failed_requests) for one in snapshot.pools]
        pools.sort(key=lambda pool: -pool.peak_bytes)
    else:
        pools = _of_trace(attribution, report)
        for pool in pools:
            pool.steps_vary = observed.had_larger_step or bool(report.roofline and report.roofline.shapes_vary)
    if found := observed.exhaustion:
        pools = [pool for pool in pools if pool.name != pool_name(found.device)]
        pools.insert(0, _of_failure(found.device, failure_of_capture(found)))
    for pool in (pool for pool in pools if pool.name == HOST):
        pool.resident_bytes = (found and found.resident_bytes) or observed.resident_bytes
    report.memory = sorted(pools, key=lambda pool: pool.failure is None)
    texts = SourceLines(recording.sources)
    for row in (row for pool in pools if pool.at_peak for row in pool.at_peak.lines or ()):
        row.source = texts.text_of(Site(row.file, row.line, row.name)) if row.file and row.line else None
    if report.memory and (alive := report.memory[0].at_peak) and alive.lines is not None:
        held = {(row.file, row.line): row.bytes for row in alive.lines}
        for line in report.lines:
            line.peak_bytes = held.get((line.file, line.line), 0)


def levels_by_pool(attribution: Attribution) -> Iterator[tuple[str, Ints, Ints]]:
    """Yield each pool's title, the times of its events, and the bytes in use after each event."""
    recording = attribution.structure.recording
    for device, allocations in _by_pool(recording.allocations) if recording.allocations else ():
        time_ns, (level, is_whole) = allocations.time_ns, _level(device, allocations)
        if recording.census and not is_whole:
            blocks = trace_blocks(attribution, allocations, strictly_rising(time_ns), device)
            (time_ns, level), is_whole = blocks.curve(int(recording.steps.start_ns[0])), True
        yield f"{pool_name(device)} memory{'' if is_whole else ', since the start'}", time_ns, level


def pool_name(device: int) -> str:
    return HOST if device == HOST_DEVICE else f"GPU {device}"


def _by_pool(allocations: Allocations) -> list[tuple[int, Allocations]]:
    side = np.where(allocations.on_device, np.clip(allocations.device, 0, 1023), 1024)
    used = np.flatnonzero(np.bincount(side)).tolist()
    refusals.check(sum(index != 1024 for index in used), refusals.MAX_DEVICES, "devices")
    return [(HOST_DEVICE if index == 1024 else index, allocations.select(side == index)) for index in used]


def _level(device: int, allocations: Allocations) -> tuple[Ints, bool]:
    """Return the bytes in use after each event, and whether they include allocations from before the recording."""
    counted = allocations.allocated_bytes
    has_counter = bool(np.count_nonzero(counted != NONE) > len(counted) / 2)
    level = np.cumsum(allocations.size_bytes)
    # The host's counter misses what is freed while no profiler runs, so the host's level is summed from each file's own
    # events.
    has_counter &= device != HOST_DEVICE
    if not has_counter:
        first = np.searchsorted(allocations.window, allocations.window)
        level -= (level - allocations.size_bytes)[first]
    else:
        # An event that lacks the allocator's total continues from the last event that has it.
        known = np.maximum.accumulate(np.where(counted != NONE, np.arange(len(counted)), (counted != NONE).argmax()))
        level = level + (counted - level)[known]
    return level, has_counter


def _of_trace(attribution: Attribution, report: Report) -> list[MemoryPool]:
    saved, attribution = saved_on_clock(attribution), attribution.with_memory
    recording = attribution.structure.recording
    found = _by_pool(recording.allocations) if recording.allocations else []
    buckets = _BUCKETS * _FULL_CURVES // max(len(found), _FULL_CURVES)
    pools = [_traced_pool(attribution, *one, buckets, None if at else report) for at, one in enumerate(found)]
    if pools and saved is not None:
        hiding, seen_bytes = int(np.count_nonzero(saved.size_bytes == NONE)), int(np.maximum(saved.size_bytes, 0).sum())
        pools[0].saved_bytes, pools[0].hiding_nodes = seen_bytes if seen_bytes or not hiding else None, hiding
    return pools


def _traced_pool(
    attribution: Attribution, device: int, allocations: Allocations, buckets: int, report: Report | None
) -> MemoryPool:
    """A pool gets plans if it is given the `report`."""
    structure, labels = attribution.structure, attribution.labels
    recording, steps = structure.recording, structure.recording.steps
    time_ns, (level, is_whole) = strictly_rising(allocations.time_ns), _level(device, allocations)
    start_bytes = int(level[0] - allocations.size_bytes[0])
    blocks = trace_blocks(attribution, allocations, time_ns, device) if (allocations.address != NONE).any() else None
    has_census = recording.census is not None
    if blocks is not None and has_census and not is_whole:
        (time_ns, level), is_whole = blocks.curve(int(steps.start_ns[0])), True
        start_bytes = int(level[0])
    # Of equal peaks the last is taken where there is a census, since more of its blocks have their lines.
    top = len(level) - 1 - int(level[::-1].argmax()) if has_census else int(level.argmax())
    peak_bytes = max(int(level[top]), start_bytes)
    peak_ns = time_ns[top] if level[top] >= start_bytes else time_ns[0] - 1
    step, shown = int(steps.containing(np.array([max(peak_ns, time_ns[0])]))[0]), outline(time_ns, level, buckets)
    reserved = int(allocations.reserved_bytes.max())
    names = BlockNames(labels.sites, labels.modules, recording.names, labels.sites_are_lines, has_census)
    pool = MemoryPool(
        name=pool_name(device),
        includes_earlier=is_whole,
        start_bytes=start_bytes,
        peak_bytes=peak_bytes,
        peak_us=to_us(np.array([max(peak_ns, time_ns[0])]))[0],
        peak_step=step + 1 if step != NONE else None,
        peak_phase=PHASE_NAMES[attribution.phases.at(np.array([max(peak_ns, time_ns[0])]))[0]],
        reserved_bytes=reserved if reserved > 0 else None,
        time_us=to_us(time_ns[shown]),
        allocated_bytes=level[shown].tolist(),
        step_start_us=to_us(steps.start_ns),
        at_peak=None,
    )
    if blocks is not None:
        _add_blocks(pool, blocks, names, time_ns[shown], int(peak_ns))
        if report and has_census and step != NONE:
            pool.plans = find_plans(attribution, report, blocks, step, peak_bytes)
    if request := _last_request(recording.failed_requests, device):
        event = structure.links.ops.at(steps.lane, np.array([request.time_ns]))
        site = int(pick(labels.site, pick(structure.links.owner, event))[0])
        request = replace(request, site=labels.sites[site] if site != NONE and labels.sites_are_lines else None)
        at = int(np.searchsorted(time_ns, request.time_ns, "right"))
        allocated_bytes = (int(level[at - 1]) if at else start_bytes) if is_whole else None
        pool.failure = failure_of_request(request, blocks, names, phases_of(structure), allocated_bytes)
    return pool


def _of_snapshot(found: SnapshotPool, snapshot: Snapshot, requests: list[FailedRequest]) -> MemoryPool:
    blocks, never = found.blocks, Intervals(no_ints(), no_ints())
    phases = MemoryPhases(Intervals.union(*found.backward_ns), Intervals.union(*found.optimizer_ns), never)
    blocks.is_backward = phases.backward.cover(blocks.start_ns)
    fill_kinds(blocks, phases)
    time_ns, level = blocks.curve(first_ns=-1)
    top, shown = int(level.argmax()), outline(time_ns, level, _BUCKETS * _FULL_CURVES // max(len(snapshot.pools), 32))
    pool = MemoryPool(
        name=pool_name(found.device),
        includes_earlier=True,
        start_bytes=int(level[0]),
        peak_bytes=int(level[top]),
        peak_us=max(to_us(time_ns[top][None])[0], 0),
        peak_step=None,
        peak_phase=phases.name_at(int(time_ns[top])),
        reserved_bytes=found.reserved_bytes or None,
        time_us=to_us(np.maximum(time_ns[shown], 0)),
        allocated_bytes=level[shown].tolist(),
        step_start_us=[],
        at_peak=None,
        is_timed=snapshot.is_timed,
        fragmented_bytes=found.fragmented_bytes,
    )
    names = BlockNames(snapshot.sites, [], snapshot.ops)
    _add_blocks(pool, blocks, names, time_ns[shown], int(time_ns[top]))
    if request := _last_request(requests, found.device):
        allocated_bytes = int(blocks.bytes_at(np.array([request.time_ns]))[0])
        pool.failure = failure_of_request(request, blocks, names, phases, allocated_bytes)
    return pool


def _add_blocks(pool: MemoryPool, blocks: Blocks, names: BlockNames, time_ns: Ints, peak_ns: int) -> None:
    pool.at_peak = break_down(blocks.select(blocks.alive_at(peak_ns)), names, pool.peak_bytes)
    add_kinds_and_places(pool, blocks, names, time_ns)


def _last_request(requests: list[FailedRequest], device: int) -> FailedRequest | None:
    return next((one for one in reversed(requests) if one.device == device), None)


def _of_failure(device: int, failure: MemoryFailure) -> MemoryPool:
    """A pool that ran out has its peak at the failure, which no curve reaches."""
    peak_bytes, is_known = failure.allocated_bytes or 0, failure.allocated_bytes is not None
    return MemoryPool(
        *(pool_name(device), is_known, 0, peak_bytes, 0, failure.step, "other", failure.reserved_bytes, [], [], []),
        at_peak=failure.alive,
        failure=failure,
    )
