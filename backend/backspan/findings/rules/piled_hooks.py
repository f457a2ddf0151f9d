from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.findings.candidate import GENERAL, Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.columns import NONE, pick
from backspan.model.observed.script_state import PiledHooks
from backspan.model.schedule import Cause

ADVICE = Advice(
    "piled_hooks",
    "Hooks pile up from step to step",
    "This line registers a hook in every step, and nothing removes it, so each step runs the hooks of all earlier "
    "steps too. Register it once, before the loop, or remove it through its handle when the step ends.",
    "for batch in loader:\n    layer.{method}(hook)\n    train(batch)",
    "handle = layer.{method}(hook)\nfor batch in loader:\n    train(batch)\nhandle.remove()",
    ("A hook that changes a value or a gradient has been applied many times over, so results change.",),
    explains=(GENERAL, "growing_work"),
)
# Each line takes a pass over the detail steps.
_MOST_LINES = 20
_TENSOR_METHODS = ("register_hook", "register_post_accumulate_grad_hook")


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    for hooks in evidence.recording.observed.state.hooks[:_MOST_LINES]:
        if not 0 < hooks.added_per_step <= hooks.count:
            continue
        facts = [
            f"Each step adds {hooks.added_per_step:,} here. By the last traced step there were {hooks.count:,}, "
            f"and in 1,000 steps there will be {1000 * hooks.added_per_step:,}."
        ]
        share = _share(evidence.detailed, hooks)
        if hooks.function and share >= 0.01:
            facts += [f"The ops of `{hooks.function.function}` take {share:.0%} of the traced steps, which come last."]
        # The cost keeps growing, so this is an alarm even while it is too small to estimate.
        recoverable_us = _recoverable_us(evidence, hooks, share) if share >= 0.1 else None
        caveats = ("The estimate is for the measured steps. Later steps lose more.",) if recoverable_us else ()
        yield Candidate(
            _advice(hooks.method),
            recoverable_us,
            facts,
            alarm_share=0,
            caveats=caveats,
            at=hooks.site,
            fix=Fix(cause=Cause.HOST),
        )


def _advice(method: str) -> Advice:
    owner = "parameter" if method in _TENSOR_METHODS else "optimizer" if "_step_" in method else "layer"
    call = f"torch.nn.modules.module.{method}" if method.startswith("register_module_") else f"{owner}.{method}"
    before, after = (code.replace("layer.{method}", call) for code in (ADVICE.before, ADVICE.after))
    return replace(ADVICE, before=before, after=after)


def _share(detailed: Evidence, hooks: PiledHooks) -> float:
    """Return the share of the detail steps that ops on the hook's own lines take."""
    marks, function = detailed.recording.marks, hooks.function
    if not (marks and function):
        return 0
    is_own = np.array(
        [
            (site.file, site.function) == (function.file, function.function)
            and function.line <= site.line <= hooks.last_line
            for site in marks.sites
        ],
        np.bool_,
    )
    pieces = pick(is_own, detailed.site_at(detailed.pieces.time_ns), False) & (detailed.pieces.event != NONE)
    return float(detailed.pieces.duration_ns[pieces].sum() / max(detailed.pieces.duration_ns.sum(), 1))


def _recoverable_us(evidence: Evidence, hooks: PiledHooks, share: float) -> float | None:
    """The unprofiled steps came earlier and ran fewer copies, so take their count from the number of steps between."""
    copies = hooks.count / hooks.added_per_step
    steps_since = len(evidence.recording.unprofiled_us or ()) / 2 + evidence.step_count + evidence.detailed.step_count
    earlier = max(copies - steps_since, 1) if evidence.overhead.has_baseline else copies
    each = share / copies
    recoverable = each * (earlier - 1) / (1 - share + each * earlier)
    return recoverable * evidence.step_us if recoverable >= 0.05 else None
