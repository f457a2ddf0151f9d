"""`--fit`: chooses a report's plans for a limit, and tries one of checkpointing on the unmodified script."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from backspan.capture.options import Target
from backspan.cli.capture_status import say
from backspan.errors import InputError
from backspan.launch.forking import ForkingGroups
from backspan.launch.groups import RunGroup
from backspan.model.fit import Fit, MemoryLimit, Trial, fit_to, modules_to_try
from backspan.model.report import Report
from backspan.render.terminal.fit import print_fit

if TYPE_CHECKING:
    from backspan.gate.pairs import PairSettings

# A trial ends when the ends of its interval are this near, or after this many pairs.
_NARROW, _MOST_PAIRS = 1.1, 6


def plan_and_try(
    report: Report, limit: str, target: Target, settings: "PairSettings", run_group: ForkingGroups, *, as_json: bool
) -> None:
    fit = fit_of(report, limit)
    with run_group:
        _try_checkpointing(fit, target, settings, run_group)
    print_fit(report, fit, as_json)


def fit_of(report: Report, limit: str) -> Fit:
    """Raises InputError, with the way to get them, if the report cannot have plans."""
    pool = report.memory[0] if report.memory else None
    if pool and pool.failure and not pool.plans:
        raise InputError("--fit replays a whole step, and this run ran out of memory. Profile a batch that fits.")
    if report.provenance.recorder != "torch_capture":
        raise InputError("--fit needs to know what each module saves, which only `backspan run` records for PyTorch.")
    if pool is None or not pool.includes_earlier:
        raise InputError(
            "--fit needs the whole peak, which this run lacks. Record it again, for long enough to reach its detail "
            "steps, and with `--recording full` if its graph is huge."
        )
    return fit_to(MemoryLimit.parse(limit), pool, report.steps.unprofiled_median_us or report.steps.median_us)


def _try_checkpointing(fit: Fit, target: Target, settings: "PairSettings", run_group: RunGroup) -> None:
    """Add a trial of the best plan that only checkpoints, if one meets the limit."""
    from backspan.gate.pairs import Pairs
    from backspan.launch.variants import Variant

    if (plan := next(filter(modules_to_try, fit.plans), None)) is None:
        return
    say("trying the plan of checkpointing, in turns with the script as it is")
    base = Variant(target, Path.cwd())
    with tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
        pairs = Pairs((base, replace(base, checkpoint=modules_to_try(plan))), settings, run_group, Path(scratch), say)
        stop = pairs.run(lambda found: found.high / found.low <= _NARROW or pairs.count >= _MOST_PAIRS)
        if stop and stop.is_interrupt:
            raise KeyboardInterrupt
        if stop:
            if stop.side:
                fit.plans = [one for one in fit.plans if not any(change.modules for change in one.changes)]
            what = "Checkpointing failed, so its plans are left out" if stop.side else "The plan could not be tried"
            fit.failed_trial = f"{what}. {stop.outcome.message}"
            return
        found = pairs.comparison("as it is", "checkpointed")
    interval_us = [fit.step_us * end for end in found.interval]
    step_us = fit.step_us * found.ratio
    fit.trial = Trial(plan, found.new.peak_bytes, step_us, interval_us, found.gradients, found.gradients_reason)
