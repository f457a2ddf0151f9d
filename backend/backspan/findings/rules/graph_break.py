from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.intervals import Intervals
from backspan.findings import device_waits
from backspan.findings.candidate import NEVER, Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.overhead import Floats
from backspan.findings.own_time import self_ns
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Mask, distinct, pick, rows_of
from backspan.model.observed.compiler import BreakCause, GraphBreak
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.recording import Kind
from backspan.model.schedule import Cause
from backspan.model.units import duration

ADVICE = Advice(
    "graph_break",
    "A graph break splits the compiled code",
    "The compiler cannot trace this line. Move it out of the compiled function, or rewrite it with torch's ops. With "
    "`fullgraph=True` every graph break is an error that explains itself.",
    "model = torch.compile(model)",
    "model = torch.compile(model, fullgraph=True)",
    ("What the compiler could fuse across the break is not in the estimate.",),
)
_CURES: dict[BreakCause, tuple[str, str, str]] = {
    "value": (
        "This line reads a tensor's value into Python, which causes a graph break. Keep the value as a tensor, return "
        "it, and read it once, outside the compiled function.",
        "def forward(x):\n    peak = x.abs().max().item()",
        "def forward(x):\n    return x, x.detach().abs().max()\n\nx, peak = compiled(x)\npeak = peak.item()",
    ),
    "branch": (
        "This line branches on a tensor's value, which causes a graph break. Select with `torch.where`. If it is only "
        "a check, make it once, outside the compiled function.",
        "if x.norm() > limit:\n    x = x / 2",
        "x = torch.where(x.norm() > limit, x / 2, x)",
    ),
    "shape": (
        "The shape of this line's result depends on a tensor's values, which causes a graph break. Keep the shape "
        "fixed, and mask the elements that do not count.",
        "total = x[mask].sum()",
        "total = torch.where(mask, x, 0).sum()",
    ),
    "output": (
        "This line prints or logs, which causes a graph break. Remove it, or return the value and log it outside the "
        "compiled function.",
        "def forward(x):\n    print(x.mean())",
        "def forward(x):\n    return x, x.detach().mean()\n\nx, mean = compiled(x)\nprint(mean)",
    ),
    "disabled": (
        "This line calls code that is excluded from compilation, which causes a graph break. If that must stay, call "
        "it once, before or after the compiled function.",
        "def forward(x):\n    return layers(excluded(x))",
        "compiled = torch.compile(layers)\ncompiled(excluded(x))",
    ),
}
# A compiled call's own time may include kernels that are not recorded as ops. Its wrappers take no more than this.
_MOST_WRAPPER_NS = 300_000
# Each break takes a pass over the detail steps.
_MOST_BREAKS = 200


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    # The compiler's records cover the whole process, so keep the breaks whose lines ran in the steps.
    counts = [
        (one, *_counts(evidence.detailed, one)) for one in evidence.recording.observed.compiler.breaks[-_MOST_BREAKS:]
    ]
    counts = [(one, runs, own_calls) for one, runs, own_calls in counts if runs]
    if not counts:
        return
    regions = evidence.recording.of_kind(FrameworkKind.COMPILED_REGION)
    regions = regions & (evidence.recording.steps.containing(evidence.events.start_ns) != NONE)
    calls = evidence.count(regions)
    overhead_us, true_us = _call_overhead(evidence, regions)
    # One call would remain with no break.
    share_per_call = max(calls - 1, 0) / max(calls, 1) / max(sum(own for _, _, own in counts), calls - 1)
    for one, runs, own_calls in counts:
        facts = [f"The compiler's reason is: {one.title}."] if one.title else []
        share = share_per_call * own_calls
        if share:
            facts += [
                f"The line runs {'once' if runs == 1 else f'{runs:,.0f} times'} a step, and the step calls compiled "
                f"code {calls:,.0f} times. The guards and wrappers of those calls take {duration(overhead_us)} of a "
                f"profiled step on the host, of which {share:.0%} is due to this break."
            ]
        if one.skipped_function:
            facts += [f"The compiler could not resume after it, so `{one.skipped_function}` itself runs uncompiled."]
            facts += _unfused(evidence, one)
        cure, before, after = _CURES.get(one.cause, (ADVICE.cure, ADVICE.before, ADVICE.after))
        advice = replace(ADVICE, cure=cure, before=before, after=after)
        if share * true_us >= 0.03 * evidence.step_us:
            yield Candidate(advice, share * true_us, facts, at=one.site, fix=Fix(cause=Cause.HOST))
        else:
            yield Candidate(advice, None, facts, alarm_share=NEVER, at=one.site)


def _counts(detailed: Evidence, one: GraphBreak) -> tuple[float, float]:
    """Return how often a step runs the break's line, and how many compiled calls end or begin there."""
    if not (marks := detailed.recording.marks):
        return 0, 0
    is_line = np.array([(site.file, site.line) == (one.site.file, one.site.line) for site in marks.sites], np.bool_)
    here = pick(is_line, marks.site, False) & (detailed.recording.steps.containing(marks.time_ns) != NONE)
    if not here.any():
        return 0, 0
    ops = detailed.links.ops
    region = ops.nearest(detailed.recording.of_kind(FrameworkKind.COMPILED_REGION))
    calls = distinct(pick(region, ops.at(detailed.recording.steps.lane, marks.time_ns[here])))
    calls = calls[calls != NONE]
    # The code after a break is a call of its own, inside the call that reached the break.
    runs = np.count_nonzero(~np.isin(pick(region, ops.parent[calls]), calls))
    return max(runs / detailed.step_count, 1), max(len(calls) / detailed.step_count, 1)


def _call_overhead(evidence: Evidence, regions: Mask) -> tuple[float, float]:
    """Return the mean host time around the compiled graphs' ops, and what that adds to an unprofiled step."""
    recording, events = evidence.recording, evidence.events
    wrappers = recording.of_kind(FrameworkKind.COMPILED, FrameworkKind.GUARD)
    wrappers |= pick(regions, evidence.links.ops.parent, False) & ~recording.of_kind(
        OpKind.BUILT_IN, FrameworkKind.COMPILED_GRAPH, FrameworkKind.COMPILATION
    )
    rows = rows_of(wrappers & (events.kind == Kind.OP))
    own_ns = np.minimum(self_ns(evidence)[rows], _MOST_WRAPPER_NS)
    each_us: Floats = device_waits.by_step(evidence, events.start_ns[rows], own_ns)
    true_us = each_us
    if evidence.on_device:
        true_us = np.minimum(each_us, device_waits.idle_during_us(evidence, Intervals.of(events, wrappers)))
    return float(each_us.mean()), evidence.overhead.typical_us(true_us)


def _unfused(evidence: Evidence, one: GraphBreak) -> list[str]:
    place = one.site.file, one.skipped_function
    is_own = np.array([(site.file, site.function) == place for site in evidence.labels.sites], np.bool_)
    is_eager = ~evidence.links.ops.inside(evidence.recording.of_kind(FrameworkKind.COMPILED))
    is_fusable = pick(evidence.recording.of_kind(OpKind.ELEMENTWISE) & is_eager, evidence.charges.op, False)
    us = evidence.mean_us(pick(is_own, evidence.site_of, False) & is_fusable)
    return [f"Its elementwise ops, which the compiler could fuse, take {evidence.part(us)}."] if us else []
