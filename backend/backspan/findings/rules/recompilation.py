from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.intervals import Intervals
from backspan.findings import device_waits
from backspan.findings.candidate import NEVER, Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.registry import rule
from backspan.model.columns import Mask
from backspan.model.observed.compiler import GuardCause, Recompiled
from backspan.model.op_kinds import FrameworkKind
from backspan.model.schedule import Cause
from backspan.model.units import duration

ADVICE = Advice(
    "recompilation",
    "torch.compile compiles inside the measured steps",
    "A guard fails, often on a new shape or Python value. `TORCH_LOGS=recompiles` names it. Mark sizes that vary as "
    "dynamic, pad to a few fixed sizes, and pass numbers that change as tensors.",
    "model = torch.compile(model)",
    "model = torch.compile(model, dynamic=True)",
    ("Compiling ends once each variant has been seen. After too many, torch stops compiling that function at all.",),
    explains=("python_time", "launch_bound", "warm_up"),
)
_CURES: dict[GuardCause, tuple[str, str, str]] = {
    "shape": (
        "Each new size of {variable} causes a recompilation. Compile for dynamic sizes, or pad dimension {dimension} "
        "to a few fixed ones.",
        "model = torch.compile(model, dynamic=False)",
        "model = torch.compile(model, dynamic=True)",
    ),
    "value": (
        "The compiler takes {variable} for a constant, so each new value causes a recompilation. Hold it in a tensor, "
        "or use it only outside the compiled function.",
        "self.count = 0\n...\nself.count += 1",
        'self.register_buffer("count", torch.zeros(()))\n...\nself.count += 1',
    ),
    "tensor": (
        "The type, device, layout or `requires_grad` of {variable} differs between calls, and each combination causes "
        "a recompilation. Convert it before the call.",
        "output = compiled(x)",
        "output = compiled(x.to(torch.float32).contiguous())",
    ),
    "identity": (
        "Each call gets a new object as {variable}, which causes a recompilation. Create it once, before the loop.",
        "for x in batches:\n    compiled(x, make_activation())",
        "activation = make_activation()\nfor x in batches:\n    compiled(x, activation)",
    ),
}
# A second compilation for dynamic sizes and a third for evaluation are usual.
_MANY = 5
# Shorter events with a compiler's name are wrappers that run on every call, not compilations.
_LEAST_NS = 5_000_000


def _is_compiling(evidence: Evidence) -> Mask:
    named = evidence.recording.of_kind(FrameworkKind.COMPILATION)
    return named & (evidence.events.duration_ns >= _LEAST_NS) if named.any() else named


def compilations(evidence: Evidence) -> Intervals:
    return Intervals.of(evidence.events, _is_compiling(evidence))


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    found = compilations(evidence)
    each_us = device_waits.by_step(evidence, found.start_ns, found.end_ns - found.start_ns)
    steps = int(np.count_nonzero(each_us))
    recompiled = _recompiled(evidence)
    if not steps:
        yield from (_in_warm_up(one) for one in recompiled if one.gave_up or one.compilations >= _MANY)
        return
    facts = [f"The compiler ran in {steps} of the {evidence.step_count} profiled steps, for {duration(each_us.sum())}."]
    rows = np.flatnonzero(_is_compiling(evidence))
    name = evidence.recording.names[commonest(evidence.events.name[rows], evidence.events.duration_ns[rows])]
    site = commonest(evidence.detailed.site_at(compilations(evidence.detailed).start_ns))
    advice, at, is_repeated = ADVICE, None, steps > 1
    if recompiled:
        worst = max(recompiled, key=lambda one: one.compilations)
        advice, at, facts = _advice(worst), worst.site, facts + _history(worst)
        is_repeated |= worst.gave_up
    if is_repeated:
        share = float(each_us.mean()) / evidence.report.steps.mean_us
        yield Candidate(advice, share * evidence.step_us, facts, site, name, at=at, fix=Fix(cause=Cause.HOST))
    else:
        caveats = ("Once may be warm-up: then profile later steps. Until then the means include it.",)
        yield Candidate(advice, None, facts, site, name, NEVER, caveats, at=at)


def _recompiled(evidence: Evidence) -> list[Recompiled]:
    """The compiler's records cover the whole process. An earlier one counts if its function still runs uncompiled."""
    if not (records := evidence.recording.observed.compiler.recompiled):
        return []
    running = {(site.file, site.function) for site in evidence.detailed.labels.sites}
    return [
        one
        for one in records
        if one.is_recent or (one.gave_up and one.site and (one.site.file, one.function) in running)
    ]


def _in_warm_up(one: Recompiled) -> Candidate:
    """The compiling is over, so what is left to lose is the gain of compiled code."""
    title = "torch.compile gave up on a function" if one.gave_up else "torch.compile compiled a function many times"
    advice = replace(_advice(one), title=title, caveats=(), explains=())
    caveats = ("The profiled steps do not show this cost, so no estimate is given.",)
    return Candidate(advice, None, _history(one), alarm_share=0 if one.gave_up else NEVER, caveats=caveats, at=one.site)


def _history(one: Recompiled) -> list[str]:
    took = f", which took {duration(one.compile_us)}" if one.compile_us else ""
    function = f"`{one.function}`" if one.function else "A module or function of torch's own"
    facts = [f"{function} was compiled {one.compilations} times{took}."]
    if one.cause == "shape" and one.variable:
        sizes = f" from {one.sizes[0]:,} to {one.sizes[1]:,}" if one.sizes else ""
        facts += [f"The last reason was that dimension {one.dimension} of `{one.variable}` changed{sizes}."]
    elif one.variable:
        facts += [f"The last reason was that `{one.variable}` changed."]
    return facts + ["The compiler then reached its limit, and now runs each new variant uncompiled."] * one.gave_up


def _advice(one: Recompiled) -> Advice:
    if one.cause not in _CURES:
        return ADVICE
    variable = f"`{one.variable}`" if one.variable else "an input"
    cure, before, after = (text.format(variable=variable, dimension=one.dimension) for text in _CURES[one.cause])
    return replace(ADVICE, cure=cure, before=before, after=after)
