"""Builds the schedule of one rank."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.profiler_cost import guessed_cost_us
from backspan.analysis.replay.path import PathFinder, Stretches
from backspan.analysis.replay.simulation import Replayed, Simulator
from backspan.analysis.schedule.host_waits import DeviceWaitFinder, HostWaits
from backspan.analysis.schedule.loader import Loader, find_loader
from backspan.analysis.schedule.parts import Sources, find_parts
from backspan.analysis.schedule.stream_waits import RecordedWaits, find_stream_waits
from backspan.analysis.schedule.tasks import TaskLinker
from backspan.analysis.schedule.thread_waits import find_thread_waits
from backspan.analysis.schedule.work import QueuedWork, Streams, find_work, own_collectives
from backspan.analysis.sections.coverage import lacks_its_device
from backspan.model.columns import NONE, Ints, among, pick, rows_of, unset
from backspan.model.recording import Kind, Recording, Steps
from backspan.model.schedule import RankSteps, Schedule

# A schedule and its replay take about 350 bytes for each event.
MAX_EVENTS = 2_000_000
# A launch call that takes longer than this is busy with something else first, such as loading the kernel.
_SLOW_LAUNCH_NS, _LAUNCH_NS = 50_000, 5000


@dataclass
class RankSchedule:
    schedule: Schedule
    sources: Sources
    # The task of each call in `Attribution.collectives`, or -1. The task before it ends when the rank arrives.
    collectives: Ints

    @cached_property
    def recorded(self) -> Replayed:
        return Simulator(self.schedule).recorded

    @cached_property
    def path(self) -> Stretches:
        """The critical path within this rank."""
        return PathFinder(self.schedule, self.recorded).of_rank(0)


def why_no_schedule(attribution: Attribution) -> str | None:
    """Return why the recording does not show what waited for what, or None if it does."""
    recording = attribution.structure.recording
    if recording.samples:
        return "a sampled profile does not show the order of its work"
    if not recording.has_steps:
        return "the recording has no steps"
    if len(recording.events) > MAX_EVENTS:
        return f"the recording is over the limit of {MAX_EVENTS:,} events for a replay. Record fewer steps"
    if lacks_its_device(attribution):
        return f"the device's work {'could not be read' if recording.unread_device_work else 'was not recorded'}"
    if recording.light and recording.origin.rank is not None:
        return "a light recording does not show the waits for other ranks. Use `--recording full`"
    if attribution.clock == "device" and (attribution.device_work.launch == NONE).all():
        return "the device's work is not linked to the host's calls"
    if not (recording.events.kind <= Kind.LAUNCH).any():
        return "the recording has no ops"
    return None


def schedule_of(attribution: Attribution) -> RankSchedule | None:
    """Return the recording's schedule, which is built only once, or None if it cannot have one."""
    if build_schedule not in attribution.derived:
        attribution.derived[build_schedule] = None if why_no_schedule(attribution) else build_schedule(attribution)
    found: RankSchedule | None = attribution.derived[build_schedule]
    return found


def build_schedule(attribution: Attribution) -> RankSchedule:
    recording, labels = attribution.structure.recording, attribution.labels
    events, steps = recording.events, recording.steps
    work, loader = find_work(attribution), find_loader(recording)
    streams = Streams(work)
    recorded = RecordedWaits(recording, recording.device_waits, streams) if recording.device_waits else None
    finder = DeviceWaitFinder(attribution, work, streams, recorded)
    on_threads = find_thread_waits(attribution, work)
    waits = HostWaits.join([finder.waits(), on_threads.waits])
    _delay_slow_launches(recording, work, waits)
    streams = Streams(work)
    in_steps = (waits.from_ns >= steps.start_ns[0]) & (np.maximum(waits.from_ns, waits.until_ns) <= steps.end_ns[-1])
    waits = waits.select(in_steps & (streams.queued_ns[waits.work] <= waits.from_ns))
    stream_waits, inferred = find_stream_waits(attribution, work, streams, recorded)

    linker = TaskLinker(_host_steps(attribution))
    linker.add_host(waits, loader, work.launch_ns)
    is_collective = attribution.structure.roles.communicates[work.event] | ~work.on_device
    linker.add_work(work, streams, stream_waits, is_collective)
    linker.add_steps(attribution.ledger.steps, work, events.end_ns[work.event])
    placed = linker.link(waits, finder.queue_limits())
    parts, sources = find_parts(attribution, placed, work, waits, loader, on_threads.lines_before)

    most_overhead_ns = parts.overhead_ns[placed.tasks.step[parts.task] != NONE].sum()
    rank = RankSteps(
        recording.origin.rank,
        placed.begin.tolist(),
        placed.end.tolist(),
        unprofiled_ns=_unprofiled_ns(recording, loader),
        loader_ns=loader.period_ns,
        has_workers=loader.has_workers,
        guessed_overhead=float(min(guessed_cost_us(recording).sum() * 1e3 / max(most_overhead_ns, 1), 1)),
        inferred_waits=inferred,
        guessed_waits=on_threads.guessed_ns / max(int((steps.end_ns - steps.start_ns).sum()), 1),
        has_lone_collectives=bool((is_collective & (work.step != NONE)).any() or own_collectives(attribution).total_ns),
        is_paced=loader.unhindered_ns is not None,
        has_other_waits=loader.has_other_waits,
    )
    task = unset(len(events))
    task[work.event[is_collective]] = placed.of_work[is_collective]
    schedule = Schedule(
        placed.tasks,
        parts,
        [rank],
        labels.sites,
        labels.sites_are_lines,
        labels.modules,
        recording.names,
        attribution.ranges.paths,
    )
    return RankSchedule(schedule, sources, task[attribution.collectives.event])


def _host_steps(attribution: Attribution) -> Steps:
    """A step that stands for a whole trace lasts until the device is done. The host's part of it ends earlier."""
    recording = attribution.structure.recording
    events, steps = recording.events, recording.steps
    if attribution.clock == "host" or len(steps.number) or len(recording.step_sequences):
        return steps
    host_ns = np.sort(events.end_ns[~events.on_device])
    last_ns = pick(host_ns, np.searchsorted(host_ns, steps.end_ns, "right") - 1)
    return replace(steps, end_ns=np.maximum(last_ns, steps.start_ns + 1))


def _delay_slow_launches(recording: Recording, work: QueuedWork, waits: HostWaits) -> None:
    """Count the time that a slow call spends before its work can start as the host's."""
    events = recording.events
    rows = rows_of(work.on_device & (pick(events.duration_ns, work.launch, 0) > _SLOW_LAUNCH_NS))
    rows = rows[~among(work.launch_ns[rows], waits.from_ns)]
    calls, call = np.unique(work.launch[rows], return_inverse=True)
    ready_ns = events.end_ns[calls]
    np.minimum.at(ready_ns, call, work.start_ns[rows])
    work.launch_ns[rows] = np.maximum(work.launch_ns[rows], ready_ns[call] - _LAUNCH_NS)


def _unprofiled_ns(recording: Recording, loader: Loader) -> float | None:
    if loader.unhindered_ns is not None or not recording.unprofiled_us:
        return loader.unhindered_ns
    return float(np.median(recording.unprofiled_us)) * 1e3
