"""Decides whether the step became faster or slower."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from backspan.comparison import sequential
from backspan.comparison.estimate import ASSUMED_SIGMA, Estimate, Floats, Noise, Sample, Source, by_process, estimate
from backspan.comparison.gate import LEAST_CHANGE
from backspan.comparison.machine import UnchangedWork, most_stretch
from backspan.comparison.schema import Verdict
from backspan.comparison.t_distribution import two_sided_p_value
from backspan.model.report import Report

# For `no_change`, the whole interval must be this close to 1.
_NO_CHANGE = 0.05
# Ratios by medians and by means count as agreeing if their logarithms are this close.
_MOST_DISAGREEMENT = 0.2
# Interleaved runs are judged by their means if those differ from the typical steps this much, at this p-value.
_PAIRED_DISAGREEMENT = 0.02
_PAIRED_P_VALUE = 0.05
_DRIFT_SHARE = 0.5
# The half-width of the 95% interval of two single processes.
_ASSUMED_MARGIN = 1.96 * math.sqrt(2) * ASSUMED_SIGMA
_MOST_OVERHEAD = 2
_MORE_PAIRS = "More pairs would narrow the interval: raise `--time-budget` or `--repeats`."
_INTERLEAVE = "Run both in turns, with `backspan run --against-rev REV` or `--against BASE`."


@dataclass
class Judgement:
    """`change` is the logarithm of the ratio, and `low` and `high` are those of its interval."""

    change: float
    low: float
    high: float
    is_unprofiled: bool
    source: Source
    method: str
    advice: str | None = None
    # Why the machine could explain some of the difference, and the factor by which unchanged ops moved together.
    machine: str | None = None
    common_ratio: float | None = None
    # For interleaved runs: each pair's log ratio, and the standard error that the steps' scatter gives to one.
    pair_changes: list[float] = field(default_factory=list)
    step_error: float = 0.0

    @property
    def ratio(self) -> float:
        return math.exp(self.change)

    @property
    def interval(self) -> tuple[float, float]:
        return math.exp(max(self.low, self.change - 20)), math.exp(min(self.high, self.change + 20))

    @property
    def verdict(self) -> Verdict:
        if self.low > math.log1p(LEAST_CHANGE):
            return "slower"
        if self.high < -math.log1p(LEAST_CHANGE):
            return "faster"
        return "no_change" if max(-self.low, self.high) <= math.log1p(_NO_CHANGE) else "inconclusive"


def are_paired(base: Report, new: Report) -> bool:
    """Tell whether the runs' processes were interleaved."""
    return base.provenance.pairing is not None and base.provenance.pairing == new.provenance.pairing


def step_us(report: Report, is_unprofiled: bool) -> float:
    """Return the step time that the run's own report quotes."""
    return (report.steps.unprofiled_median_us if is_unprofiled else None) or report.steps.median_us


def judge(base: Report, new: Report, noise: Noise | None = None) -> Judgement:
    is_unprofiled = bool(base.steps.unprofiled_us and new.steps.unprofiled_us)
    ours, theirs = (_steps_us(report, is_unprofiled) for report in (base, new))
    if unlike := _unlike_steps(base, new):
        found = _judge_separate(ours, theirs, is_unprofiled, noise)
        return replace(found, low=-math.inf, high=math.inf, method=unlike[0], advice=unlike[1])
    if are_paired(base, new) and len(ours) == len(theirs) > 1:
        found = _judge_pairs(ours, theirs, is_unprofiled, noise)
    else:
        found = _allow_for_machine(_judge_separate(ours, theirs, is_unprofiled, noise), base, new)
    advice = _MORE_PAIRS if are_paired(base, new) else _INTERLEAVE
    if not (base.provenance.is_own_capture and new.provenance.is_own_capture):
        advice += " Or push eight or more runs of unchanged code under one name, so that their scatter is known."
    return replace(found, advice=advice if found.verdict == "inconclusive" else None)


def _unlike_steps(base: Report, new: Report) -> tuple[str, str] | None:
    """If the runs' steps are not the same unit of work, return what their ratio is, and what to do."""
    if any(report.sampling and not report.sampling.is_timed for report in (base, new)):
        return (
            "The ratio is only that of the numbers of samples.",
            "An imported Julia profile does not say how many gradients it holds. Record with `backspan run`.",
        )
    ends, passes = zip(*((it.provenance.step_on, it.gradient.micro_batches or 1) for it in (base, new)), strict=True)
    if all(ends) and ends[0] != ends[1] and passes[0] != passes[1]:
        return (
            f"The ratio is that of unlike steps, with {passes[0]:g} backward passes in BASE and {passes[1]:g} in NEW.",
            "Make both end their steps alike, with `--step-on`.",
        )
    return None


def _steps_us(report: Report, is_unprofiled: bool) -> list[Floats]:
    steps = report.steps
    lists = (steps.unprofiled_us, steps.unprofiled_by_process) if is_unprofiled else (steps.each_us, steps.by_process)
    return [np.maximum(part, 1e-3) for part in by_process(*lists)]


def _judge_pairs(base: list[Floats], new: list[Floats], is_unprofiled: bool, noise: Noise | None) -> Judgement:
    """Each pair is one observation. Whatever loaded the machine loaded both of its processes."""
    count, pairs = len(base), list(zip(base, new, strict=True))
    typical, variances = np.array([sequential.typical_change(*pair) for pair in pairs]).T
    overall = sequential.overall_changes(pairs)
    # The trimmed mean misses a cost that only some steps pay. Unlike a hiccup, such a cost shows in every pair.
    excess = overall - typical
    p_value = two_sided_p_value(count - 1, excess.mean() * math.sqrt(count) / max(excess.std(ddof=1), 1e-12))
    is_large = abs(excess.mean()) > _PAIRED_DISAGREEMENT
    by_mean = is_large and p_value < _PAIRED_P_VALUE
    changes, step_error = overall if by_mean else typical, math.sqrt(variances.mean())

    levels = np.array([np.median(np.log(steps_us)) for steps_us in base])
    ours, theirs = (Sample(values[None], np.zeros(1)) for values in (levels, levels + changes))
    level = sequential.look_level(count)
    found = estimate(ours, theirs, paired=True, noise=noise, level=level)
    # A few pairs can agree by luck more closely than their own steps allow.
    found = replace(found, least_error=max(found.least_error, step_error / math.sqrt(count)))
    change, margin = float(changes.mean()), float(found.margin(level)[0])
    # While it is in doubt which of the two ratios is right, the interval reaches towards both.
    doubt = float(excess.mean()) if is_large and not by_mean else 0.0
    method = _method(found, [count, count], noise) + (_by_means(math.exp(typical.mean())) if by_mean else "")
    low, high = change - margin + min(doubt, 0), change + margin + max(doubt, 0)
    judgement = Judgement(change, low, high, is_unprofiled, found.source, method)
    return replace(judgement, pair_changes=changes.tolist(), step_error=step_error)


def _judge_separate(base: list[Floats], new: list[Floats], is_unprofiled: bool, noise: Noise | None) -> Judgement:
    """Compare median steps, or means where they disagree, since a median misses a cost that only some steps pay."""

    def judged(by_mean: bool) -> Judgement:
        found = estimate(_log_steps(base, by_mean), _log_steps(new, by_mean), paired=False, noise=noise)
        change, margin = float(found.difference[0]), float(found.margin()[0])
        method = _method(found, [len(base), len(new)], noise)
        return Judgement(change, change - margin, change + margin, is_unprofiled, found.source, method)

    usual, overall = judged(by_mean=False), judged(by_mean=True)
    if usual.verdict == overall.verdict or abs(overall.change - usual.change) < _MOST_DISAGREEMENT:
        return usual
    if overall.verdict == "inconclusive" and usual.verdict != "no_change" and overall.change * usual.change > 0:
        return usual
    return replace(overall, method=overall.method + _by_means(usual.ratio))


def _allow_for_machine(found: Judgement, base: Report, new: Report) -> Judgement:
    """Widen the interval until it holds the ratios that the runs might have had on one steady machine."""
    work = UnchangedWork.of(base, new)
    movement = work.common_movement() if work else 0.0
    stretches = [math.log(most_stretch(report, found.is_unprofiled)) for report in (base, new)]
    reasons = [
        f"Other load disturbed {title}, and may have made its step up to {math.exp(stretch):.3g} times as long."
        for title, stretch in zip(("BASE", "NEW"), stretches, strict=True)
        if stretch > LEAST_CHANGE
    ]
    if movement:
        reasons.append(
            f"Ops that did not change take {math.exp(movement):#.3g}× as long in NEW, all alike. "
            "The machine may have caused that, and not the code."
        )
    # An assumed scatter stands mostly for the machine's drift, which must not count again once it has been measured.
    counted = _DRIFT_SHARE * (found.high - found.change) if found.source == "floor" else 0.0
    # Ops are timed in the profiled steps, and a machine's speed can change within a second. The profiled steps' own
    # change, less the movement, is free of the machine. Only what the ratio has beyond that can be the machine's.
    steady = math.log(max(new.steps.mean_us, 1e-3) / max(base.steps.mean_us, 1e-3)) - movement
    drift = sorted((0.0, found.change - steady, movement))[1]
    low, high = found.low - max(stretches[1], drift - counted), found.high + max(stretches[0], -drift - counted)
    if work and counted and found.is_unprofiled and all(map(_profiles_truly, (base, new))):
        # That change is a second measurement, so the interval need not reach far past both.
        low = max(low, min(found.change - counted, steady - _ASSUMED_MARGIN))
        high = min(high, max(found.change + counted, steady + _ASSUMED_MARGIN))
    return replace(
        found,
        low=low,
        high=high,
        machine=" ".join([*reasons, "The interval allows for this."]) if reasons else None,
        common_ratio=math.exp(movement) if movement else None,
    )


def _profiles_truly(report: Report) -> bool:
    steps = report.steps
    return not (steps.disturbed or steps.traced) and steps.mean_us < _MOST_OVERHEAD * step_us(report, True)


def _log_steps(parts: list[Floats], by_mean: bool) -> Sample:
    if by_mean:
        # Each process's slowest step is left out, so that one outlier cannot decide.
        parts = [np.sort(part)[: max(len(part) - 1, 1)] for part in parts]
        variance = parts[0].var() / len(parts[0]) / parts[0].mean() ** 2
        return Sample(np.log([[part.mean() for part in parts]]), np.array([variance]))
    logs = np.log(parts[0])
    # The standard error of a median, from the median absolute deviation of normal data.
    error = 1.253 * 1.483 * np.median(np.abs(logs - np.median(logs))) / math.sqrt(len(logs))
    return Sample(np.log([[np.median(part) for part in parts]]), np.array([error**2]))


def _by_means(typical_ratio: float) -> str:
    return f" Some steps cost much more than the rest, so means are compared; typical steps give {typical_ratio:#.3g}."


def _method(found: Estimate, counts: list[int], noise: Noise | None) -> str:
    if found.source == "paired repeats":
        return f"The interval comes from {counts[0]} interleaved pairs of processes."
    if found.source == "repeats":
        return f"The interval comes from {counts[0]} and {counts[1]} processes, which did not run interleaved."
    few = "one process" if min(counts) == 1 else "so few processes"
    if noise:
        return f"With {few}, the interval takes the {noise.sigma:.1%} scatter of the series' last {noise.runs} runs."
    return f"With {few} and no history, the interval assumes that processes scatter by {ASSUMED_SIGMA:.0%}."
