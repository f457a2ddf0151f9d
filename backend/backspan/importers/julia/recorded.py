"""Imports the run files of Backspan's Julia recorder. docs/formats.md describes the layout."""

import re
import statistics
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np

from backspan.errors import InputError
from backspan.importers.julia.events import ClassifiedStacks, SampleIntervals, lay_out
from backspan.importers.julia.profile import Frame, Profile, check_size
from backspan.model.captured import Passes
from backspan.model.columns import NONE, Ints
from backspan.model.obstacles import Obstacle
from backspan.model.recording import Recording
from backspan.model.text import shortened
from backspan.runfile.reader import Manifest, Members, describe, read_member, read_sources

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
_Time = Annotated[int, msgspec.Meta(gt=-(2**53), lt=2**53)]
_Durations = list[Annotated[float, msgspec.Meta(ge=0, lt=1e15)]]
_RECORDER = "@Backspan/recorder.jl"
# Warn if other threads have more samples than this share of those of the gradient's thread.
_NOTABLE_ELSEWHERE = 0.1
_MOST_LINES = 20


class _Unreached(msgspec.Struct):
    file: str
    line: int
    function_line: int


class _Inference(msgspec.Struct):
    functions: _Count
    obstacles: list[Obstacle]
    unreached: list[_Unreached]


class _SamplesFile(msgspec.Struct):
    frames: list[Frame]
    stacks: list[list[_Count]]
    time_ns: list[_Time]
    stack: list[_Count]
    marks_ns: list[_Time]
    batch: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
    function_us: _Durations
    forward_us: _Durations
    backward_us: _Durations
    first_call_us: Annotated[float, msgspec.Meta(ge=0, lt=1e15)] | None = None
    allocated_bytes: _Count | None = None
    is_full: bool = False
    elsewhere: _Count = 0
    inference: _Inference | None = None


def read(members: Members, manifest: Manifest, name: str) -> Recording:
    found = read_member(members, name, _SamplesFile)
    marks_ns, time_ns = np.array(found.marks_ns, np.int64), np.array(found.time_ns, np.int64)
    _check(found, marks_ns, name)
    version = re.match(r"(\d{1,4})\.(\d{1,4})", manifest.environment.get("julia", ""))
    stack = np.array(found.stack, np.int64)
    profile = Profile(
        found.frames, found.stacks, stack, np.ones_like(stack), (int(version[1]), int(version[2])) if version else None
    )
    marks_ns = marks_ns.reshape(-1, found.batch, 3)
    if found.is_full:
        marks_ns = marks_ns[marks_ns[:, -1, -1] <= time_ns.max(initial=0)]
        if not len(marks_ns):
            raise InputError("Julia's sample buffer filled up within the first step, as its stacks are very deep.")
        profile.warnings.append(f"Julia's sample buffer filled up, so only the first {len(marks_ns)} steps count.")
    if found.elsewhere > _NOTABLE_ELSEWHERE * len(stack):
        profile.warnings.append(
            f"Other threads were running Julia code in {found.elsewhere:,} samples. Only the thread that took the "
            "gradient is shown, with the time that it waited for them."
        )
    if found.inference:
        profile.unreached = {(one.file, one.line): one.function_line for one in found.inference.unreached}
    sources = read_sources(manifest, members)
    intervals = _fold(marks_ns, time_ns, stack)
    count = int(np.count_nonzero(intervals.stack != NONE))
    recording = lay_out(ClassifiedStacks(profile, sources, _RECORDER), intervals, count)
    describe(recording, manifest, members)
    _add_timings(recording, found)
    _add_inference(recording, found.inference)
    return recording


def _check(found: _SamplesFile, marks_ns: Ints, name: str) -> None:
    check_size(len(found.stack), sum(map(len, found.stacks)))
    problems = {
        "its samples point to stacks or frames that it does not have": (
            max(found.stack, default=NONE) >= len(found.stacks)
            or max((max(stack, default=NONE) for stack in found.stacks), default=NONE) >= len(found.frames)
        ),
        "its columns differ in length": (
            len(found.time_ns) != len(found.stack) or len(found.forward_us) != len(found.backward_us)
        ),
        "its marks are incomplete or out of order": (
            not len(marks_ns) or len(marks_ns) % (3 * found.batch) or (np.diff(marks_ns) < 0).any()
        ),
        "a line number is impossible": any(
            abs(one.line) >= 2**31 for frame in found.frames for one in (frame, frame.owner) if one
        ),
        "its results of inference are impossible": found.inference and not _is_possible(found.inference),
    }
    if problem := next((text for text, holds in problems.items() if holds), None):
        raise InputError(f"The run file's {name} is damaged: {problem}.")


def _is_possible(inference: _Inference) -> bool:
    lines = [one.function_line for one in inference.unreached] + [one.line for one in inference.obstacles]
    return all(0 <= line < 2**31 for line in lines) and all(
        one.reach and 0 <= min(one.calls, one.pullbacks) <= max(one.calls, one.pullbacks) < 2**53
        for one in inference.obstacles
    )


def _fold(marks_ns: Ints, time_ns: Ints, stack: Ints) -> SampleIntervals:
    """Fold each batch of gradients into one step, whose passes last as long as the batch's mean.

    The samples of a pass share its time equally, and are ordered by their relative position in their own gradient.
    """
    edges_ns, batch = marks_ns.ravel(), marks_ns.shape[1]
    edge = np.searchsorted(edges_ns, time_ns, "right") - 1
    inside = (edge != NONE) & (edge % 3 != 2)
    edge, stack = edge[inside], stack[inside]
    place = (time_ns[inside] - edges_ns[edge]) / (edges_ns[edge + 1] - edges_ns[edge])
    # Passes are numbered consecutively: 0 and 1 are the forward and backward of the first step, and so on.
    number = edge // (3 * batch) * 2 + edge % 3
    pass_ns = np.maximum(np.diff(marks_ns).mean(1).ravel(), 1)
    unsampled = np.flatnonzero(np.bincount(number, minlength=len(pass_ns)) == 0)
    number, stack = np.append(number, unsampled), np.append(stack, np.full(len(unsampled), NONE))
    order = np.lexsort((np.append(place, np.zeros(len(unsampled))), number))
    number = number[order]
    end_ns = np.rint(np.cumsum((pass_ns / np.bincount(number))[number])).astype(np.int64)
    return SampleIntervals(stack[order], number % 2, number // 2, np.append(0, end_ns[:-1]), end_ns)


def _add_timings(recording: Recording, found: _SamplesFile) -> None:
    samples = recording.samples
    assert samples is not None
    samples.is_timed, samples.gradients_a_step = True, found.batch
    samples.first_call_us, samples.allocated_bytes = found.first_call_us, found.allocated_bytes
    recording.unprofiled_us = [sum(passes) for passes in zip(found.forward_us, found.backward_us, strict=True)]
    if found.forward_us:
        function_us = statistics.median(found.function_us) if found.function_us else None
        step_us, all_us = statistics.median(recording.unprofiled_us), sum(recording.unprofiled_us) or 1
        # Split the median step by each pass's share, since two separate medians would not add up to it.
        passes_us = (step_us * sum(each_us) / all_us for each_us in (found.forward_us, found.backward_us))
        recording.passes = Passes(function_us or None, *passes_us)


def _add_inference(recording: Recording, inference: _Inference | None) -> None:
    """Add the obstacles, and keep the source files that have a sample or an obstacle."""
    samples = recording.samples
    assert samples is not None
    if inference:
        samples.differentiated = inference.functions
        samples.obstacles = [
            replace(one, name=shortened(one.name), type=shortened(one.type), more_lines=one.more_lines[:_MOST_LINES])
            for one in inference.obstacles
        ]
    used = {site.file for site in samples.sites} | {one.file for one in samples.obstacles or []}
    recording.sources = {file: text for file, text in recording.sources.items() if file in used}
