"""Answers what the step would be if parts of it were scaled."""

from collections.abc import Iterator

import numpy as np

from backspan.analysis.replay.notes import assumptions
from backspan.analysis.replay.path_rows import by_cause, path_rows
from backspan.analysis.replay.prediction import LEAST_STEADY_STEPS, Predictor
from backspan.analysis.replay.targets import Scale, names_a_line, select
from backspan.analysis.sums import ns_to_us
from backspan.errors import InputError
from backspan.model.columns import NONE, Mask, distinct
from backspan.model.report import Report
from backspan.model.schedule import Cause, Schedule, TaskKind
from backspan.model.units import duration
from backspan.model.what_if import Scaled, WhatIf

_MOST_LIMITING = 8
_LITTLE = 0.02


def what_if(schedule: Schedule, scales: list[Scale], rank: int | None = None) -> WhatIf:
    """Replay with all the changes together. Factors on the same work multiply."""
    selected = [_select(schedule, scale.target) for scale in scales]
    index = _index_of(schedule, rank, scales)
    factor, halfway = np.ones(len(schedule.parts)), np.ones(len(schedule.parts))
    for scale, parts in zip(scales, selected, strict=True):
        factor[parts] *= scale.factor
        halfway[parts] *= (1 + scale.factor) / 2
    predictor = Predictor(schedule, index)
    base = predictor.base_step(index)
    if not base.step_ns:
        raise InputError("The steps have no length, so there is nothing to replay.")
    predicted, half = (predictor.steady_step(predictor.run(one), index, one) for one in (factor, halfway))
    path = predictor.path(predicted, index)
    causes, has_lines = by_cause(path), bool((schedule.parts.site != NONE).any())
    scaled = [
        Scaled(one.target, one.factor, _step_us(predictor, parts)) for one, parts in zip(scales, selected, strict=True)
    ]
    return WhatIf(
        rank=schedule.ranks[index].rank,
        scaled=scaled,
        base_us=ns_to_us(base.step_ns),
        predicted_us=ns_to_us(predicted.step_ns),
        ratio=round(predicted.step_ns / base.step_ns, 4),
        halfway_us=None if all(one.target.startswith("sync") for one in scales) else ns_to_us(half.step_ns),
        is_calibrated=schedule.ranks[index].unprofiled_ns is not None,
        base_path=by_cause(predictor.path(base, index)),
        predicted_path=causes,
        limit=max(causes, key=lambda cause: cause.us).name,
        limiting=path_rows(schedule, path, index, "line" if has_lines else "op")[:_MOST_LIMITING],
        notes=[
            *_of_targets(schedule, scaled, selected, base.step_ns),
            *_notes(schedule, index, base.step_ns, predicted.step_ns),
        ],
    )


def _select(schedule: Schedule, target: str) -> Mask:
    try:
        return select(schedule, target)
    except InputError as error:
        if len(schedule.ranks) > 1 or not schedule.ranks[0].has_lone_collectives:
            raise
        raise InputError(f"{error} Only rank {schedule.ranks[0].rank or 0} is replayed.") from error


def cannot_replay(report: Report) -> InputError:
    """Return the error for a run that has no schedule. Its report says why."""
    return InputError(" ".join(["The run cannot be replayed.", *report.critical_notes]))


def _index_of(schedule: Schedule, rank: int | None, scales: list[Scale]) -> int:
    """By default the step is that of the lowest rank that is not itself removed."""
    numbers = [steps.rank or 0 for steps in schedule.ranks]
    if rank is None:
        removed = {scale.target for scale in scales if scale.factor == 0}
        return next((index for index, number in enumerate(numbers) if f"rank:{number}" not in removed), 0)
    if rank not in numbers:
        held = ", ".join(map(str, numbers))
        raise InputError(
            f"Rank {rank} cannot be replayed, since the replay holds only {held}. Give that rank's file alone."
        )
    return numbers.index(rank)


def _step_us(predictor: Predictor, selected: Mask) -> float:
    """Return what the parts take of a step, on the rank that has most of them. A synchronisation takes its wait."""
    schedule, end_ns = predictor.schedule, predictor.base.end_ns
    task, is_sync = schedule.parts.task[selected], predictor.kind[selected] == TaskKind.SYNC
    own_ns = np.where(predictor.kind[selected] == TaskKind.BATCH, 0, schedule.parts.duration_ns[selected])
    own_ns = own_ns * ((schedule.tasks.step[task] != NONE) | is_sync)
    each_ns = end_ns[task] - end_ns[schedule.tasks.previous[task]] if is_sync.all() else own_ns
    total_ns = np.bincount(schedule.tasks.rank[task], each_ns, len(schedule.ranks))
    each_rank_ns = [ns / len(steps.end) for ns, steps in zip(total_ns.tolist(), schedule.ranks, strict=True)]
    is_loader = bool((schedule.parts.cause[selected] == Cause.DATA).all())
    return ns_to_us(max(*each_rank_ns, *((steps.loader_ns or 0) * is_loader for steps in schedule.ranks)))


def _of_targets(schedule: Schedule, scaled: list[Scaled], selected: list[Mask], base_ns: float) -> Iterator[str]:
    """Yield notes on targets that may hold other time than the user expects."""
    for one, parts in zip(scaled, selected, strict=True):
        sites = {schedule.sites[site] for site in distinct(schedule.parts.site[parts]).tolist() if site != NONE}
        is_function = one.target.startswith("function:")
        if is_function and len(files := {site.file for site in sites}) > 1:
            yield f"{one.target} is every function of that name, in {len(files)} files."
        if (is_function or names_a_line(one.target)) and one.us * 1e3 < _LITTLE * base_ns:
            yield (
                f"{one.target} has only what it runs itself. The time of your functions that it calls belongs to their "
                "lines, and `module:` and `range:` include all that is inside."
            )
        step = schedule.tasks.step[schedule.parts.task[parts]]
        each_ns = np.bincount(step + 1, schedule.parts.duration_ns[parts], len(schedule.ranks[0].end) + 1)[1:]
        is_uneven = each_ns.mean() > max(2 * np.median(each_ns), _LITTLE * base_ns)
        if is_uneven and schedule.ranks[0].unprofiled_ns is not None and not schedule.ranks[0].is_paced:
            yield f"{one.target} takes most of its time in a few steps, and this answer is for the median step."


def _notes(schedule: Schedule, rank: int, base_ns: float, predicted_ns: float) -> list[str]:
    steps, parts, notes = schedule.ranks[rank], schedule.parts, []
    if steps.unprofiled_ns is None:
        notes.append(
            "The profiler's cost is in this answer, since no step was timed without it. It slows the host and hardly "
            "the device, so the host looks more of a limit than it is."
        )
    if steps.is_disturbed:
        notes.append("Other load on the machine disturbed these steps, so the answer is rough.")
    if len(steps.end) < LEAST_STEADY_STEPS and ((parts.on_device == 1).any() or len(schedule.ranks) > 1):
        notes.append("With so few steps, the replay cannot show how one step overlaps the next.")
    if steps.loader_ns and steps.loader_ns >= base_ns:
        notes.append(f"The loader's workers need {duration(steps.loader_ns / 1e3)} for each step, which sets the pace.")
    elif steps.has_other_waits:
        notes.append(
            "Some steps wait for batches although the workers do not set the pace, as at the start of an epoch. The "
            "replay cannot tell how those waits would change, so the gain over a whole epoch may differ much."
        )
    elif steps.has_workers and not steps.loader_ns and predicted_ns < base_ns:
        notes.append(
            "The loader's workers keep up now. The recording does not show whether they would with a faster step."
        )
    is_collective = parts.cause == Cause.COMMUNICATION
    if (is_collective & (parts.on_device == 1)).any():
        notes.append(
            "Kernels that overlap share the device. The replay does not change one's time when another's changes."
        )
    return notes + assumptions(schedule, rank)
