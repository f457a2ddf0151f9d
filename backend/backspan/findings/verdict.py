"""Sums a finished report up: what limits its step, and whether it has findings, is healthy, or is unknown."""

import math
from collections.abc import Iterator

from backspan.analysis.attribution.charges import Rest
from backspan.analysis.attribution.device_usage import DevicePart
from backspan.analysis.sections.device_time import part_us
from backspan.findings.step_limit import StepLimit, busiest_device, find_limit, path_shares, rest_us
from backspan.model.memory import OUT_OF_MEMORY
from backspan.model.origin import Flaw
from backspan.model.report import Diagnosis, Finding, Report, Timing
from backspan.model.units import duration

_FLAWS: dict[Flaw, str] = {
    "script_failed": "the script failed",
    "stalled": "the script stopped taking steps",
    "out_of_memory": "an allocation ran out of memory",
    "damaged": "the file has lost events",
}
_REMAINDERS = {
    Rest.DATA: "data loading",
    Rest.OPTIMIZER: "the optimizer",
    Rest.ACCUMULATION: "gradient accumulation",
    Rest.RECOMPUTATION: "recomputation",
    Rest.COMMUNICATION: "communication",
    Rest.UNLINKED: "backward work with no recorded forward op",
    Rest.ENGINE: "autograd's engine",
    Rest.NO_OP: "device work with no recorded op",
    Rest.GRAPH_LAUNCH: "the work of graph launches",
}
_SUSPICIOUS_IDLE_SHARE = 0.4
# A healthy step has less than this share in work that belongs to no op, and as little in work of no known kind.
_MOST_UNACCOUNTED = 0.3
_LEAST_WORK = 0.5
# Line tracing may slow the reported steps by this factor.
_MOST_TRACING = 1.25
# The models of benchmarks/healthy_models.py stay within this factor of their least time.
_NEAR_BOUND = 10
_COSTLY_LINE, _WORTH_NAMING = 0.3, 0.05
_DISTURBED = "Other load on the machine disturbed this run, so its times are not reliable."
_NEEDS_QUIET = "only an undisturbed run can show that the step is healthy"


def sum_up(report: Report, unchecked: str | None = None, together_us: float | None = None) -> Diagnosis:
    """Return the report's verdict and summary. `unchecked` is a reason not to call the run healthy."""
    if report.findings and report.findings[0].kind == OUT_OF_MEMORY:
        rough = " Its times are those of a run that failed." * bool(
            report.steps.count and report.findings[0].severity == "high"
        )
        return Diagnosis("findings", f"The program ran out of memory.{rough}", None, unchecked)
    if not report.steps.count:
        return Diagnosis(
            "unknown", "A snapshot has memory and no times. It records no failed request.", None, unchecked
        )
    step, flaw = find_limit(report), report.provenance.flaw and _FLAWS[report.provenance.flaw]
    opening = f"{_DISTURBED} {step.sentence}" if report.steps.disturbed else step.sentence
    if alarms := [one for one in report.findings if one.severity != "info"]:
        warning = f" Note that {flaw}." if flaw else ""
        text = f"{opening} {_about_alarms(report, alarms)}{_about_all(report, together_us)}{warning}"
        return Diagnosis("findings", text, step.limit, unchecked, together_us)
    if doubt := flaw or (report.steps.disturbed and _NEEDS_QUIET) or unchecked or next(_doubts(report, step), None):
        text = f"{opening} No known fault was found, but {doubt}.{_largest_cost(report) if step.shares else ''}"
        return Diagnosis("unknown", text, step.limit, unchecked, together_us)
    text = f"{opening} The run looks healthy: most of the step is real work, and no fault was found in it."
    return Diagnosis("healthy", text, step.limit, None, together_us)


def _about_all(report: Report, together_us: float | None) -> str:
    most_us = max(one.recoverable_us or 0 for one in report.findings)
    is_more = together_us and together_us > 1.05 * most_us and not report.steps.disturbed
    return f" All the findings together could take off about {duration(together_us or 0)}." if is_more else ""


def _about_alarms(report: Report, alarms: list[Finding]) -> str:
    text = f"{len(alarms)} things are worth changing." if len(alarms) > 1 else "One thing is worth changing."
    us, share, first = alarms[0].recoverable_us, alarms[0].share, "The first" if len(alarms) > 1 else "It"
    if share and report.sampling and not report.sampling.is_timed:
        return f"{text} {first} accounts for about {share:.0%} of the samples."
    if share and report.steps.disturbed:
        return f"{text} {first} could take about {share:.0%} off the step."
    if us and share:
        is_median = math.isclose(us / share, report.steps.unprofiled_median_us or 0, rel_tol=1e-3)
        step = f"{'' if is_median else 'mean '}step of {duration(us / share)}"
        return f"{text} {first} could take about {duration(us)} off a {step}."
    return text


def _doubts(report: Report, step: StepLimit) -> Iterator[str]:
    """Yield the reasons not to call the run healthy, the most basic first."""
    if not report.sampling:
        yield from _doubts_of_recording(report)
    if (unknown := 1 - sum(step.shares.values())) >= _MOST_UNACCOUNTED:
        yield "much of the step could not be checked" if step.limit is None else f"{unknown:.0%} of the step is unknown"
    if sum(step.shares.get(limit, 0) for limit in ("compute", "memory")) < _LEAST_WORK:
        yield "less than half of the step is arithmetic or passes over memory"
    if not report.sampling:
        yield from _doubts_of_bounds(report, step)


def _doubts_of_recording(report: Report) -> Iterator[str]:
    steps = report.steps
    opless_us = rest_us(report, Rest.NO_OP, Rest.GRAPH_LAUNCH, Rest.UNLINKED)
    work_us = steps.mean_us - rest_us(report, Rest.DEVICE_IDLE, Rest.OTHER_STEPS, Rest.OVERLAP)
    if work_us > 0 and opless_us >= _MOST_UNACCOUNTED * work_us:
        yield f"{opless_us / work_us:.0%} of the work belongs to no recorded forward op"
    idle = part_us(busiest_device(report), DevicePart.IDLE) / steps.mean_us if report.devices and steps.mean_us else 0
    if idle >= _SUSPICIOUS_IDLE_SHARE:
        doubt = f"the device is idle for {idle:.0%} of the profiled step"
        yield doubt if steps.unprofiled_us else f"{doubt}. `backspan run` shows if the profiler causes that"
    if report.clock == "device" and path_shares(report).get("host", 0) >= _LEAST_WORK:
        doubt = "the device mostly waits for the host"
        yield doubt if steps.unprofiled_us else f"{doubt}. `backspan run` shows if the profiler causes that"
    if "missing_events" in report.warning_codes:
        yield "the recording is not whole, as the warnings say"
    if steps.traced and steps.median_us > _MOST_TRACING * (steps.unprofiled_median_us or 0):
        yield "the only steps with times were slowed by line tracing"


def _doubts_of_bounds(report: Report, step: StepLimit) -> Iterator[str]:
    roofline = report.roofline
    if not (roofline and roofline.least_us and roofline.modelled_share >= _LEAST_WORK):
        # Passes over memory can be of any use or none, so only a step of arithmetic is healthy with no bound.
        if step.shares.get("compute", 0) < _LEAST_WORK:
            yield "the step cannot be compared with the hardware's limits, for lack of shapes, a cost model or peaks"
        return
    for row in report.lines or report.ops:
        is_costly = row.total_us >= _COSTLY_LINE * report.steps.mean_us
        if is_costly and row.bound and row.least_us and row.bound.modelled_us >= _NEAR_BOUND * row.least_us:
            what = "line" if report.lines else "op"
            yield f"a costly {what} takes {row.bound.modelled_us / row.least_us:.0f} times its least time"


def _largest_cost(report: Report) -> str:
    """Return a sentence on the costliest line, function or op, or on the remainder if that is larger."""
    rows: list[tuple[Timing, str]] = [(row, f"{row.file}:{row.line}") for row in report.lines]
    rows = rows or [(row, f"`{row.function}` in {row.file}") for row in report.functions]
    costs = [(row.total_us, name) for row, name in rows or [(row, f"`{row.name}`") for row in report.ops]]
    unplaced_us = max(rest_us(report, Rest.PYTHON) - sum(row.python_us or 0 for row, _ in rows), 0)
    costs.append((unplaced_us, "Python in no line"))
    costs += [(rest_us(report, rest), name) for rest, name in _REMAINDERS.items()]
    us, name = max(costs)
    if not us or us < _WORTH_NAMING * report.steps.mean_us:
        return ""
    return f" The largest cost is {name}, with {us / report.steps.mean_us:.0%} of the profiled step."
