"""Combines the changes that lower the peak, and keeps the plans that are worth their time."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.memory import changes, plan_text
from backspan.analysis.memory.changes import Change
from backspan.analysis.memory.checkpoints import candidate_sets, checkpointed
from backspan.analysis.memory.replay import Replay
from backspan.model.blocks import Blocks, Census
from backspan.model.memory import MemoryPlan, PlanMethod
from backspan.model.report import Report

# Each change of a plan must take this share off the peak.
_LEAST_GAIN = 0.01
# The most plans of checkpointing alone, of it in a combination, and of each other set of methods.
_MOST_CHECKPOINTS, _MOST_COMBINED, _MOST_OF_A_SET = 16, 5, 6
_MOST_BLOCKS = 200_000


@dataclass(frozen=True)
class _Plan:
    changes: tuple[Change, ...]
    peak_bytes: float
    extra_us: float

    @property
    def methods(self) -> tuple[PlanMethod, ...]:
        return tuple(one.text.method for one in self.changes)

    @property
    def changes_training(self) -> bool:
        return "lean_optimizer" in self.methods


def find_plans(
    attribution: Attribution, report: Report, blocks: Blocks, step: int, peak_bytes: int
) -> list[MemoryPlan]:
    """Replay the step that has the peak."""
    census, step_us = (
        attribution.structure.recording.census,
        report.steps.unprofiled_median_us or report.steps.median_us,
    )
    if census is None or len(blocks) > _MOST_BLOCKS:
        return []
    replay = Replay(attribution, blocks, step, step_us)
    if not len(replay.nodes[0]):
        return []
    # A device's allocator counts more than the tensors, and that stays as it is.
    other_bytes = peak_bytes - (replay.measured.batch + replay.measured.fixed).max()

    def plan_of(*made: Change) -> _Plan:
        curve, share = (
            sum((one.curve for one in made), replay.measured),
            min((it.batch_share for it in made), default=1),
        )
        return _Plan(made, (share * curve.batch + curve.fixed).max() + other_bytes, sum(one.extra_us for one in made))

    alone = _best([plan_of(one) for one in _checkpoints(replay, census, report, peak_bytes)], peak_bytes)
    choices = [
        list(changes.zero_grad_early(replay)),
        [plan.changes[0] for plan in _thinned(alone, _MOST_COMBINED)],
        list(changes.chunked_losses(replay, report, peak_bytes)),
        list(changes.accumulations(replay, census, report)),
        list(changes.leaner_optimizers(replay, census)),
    ]
    combined = {
        tuple(map(id, made)): plan_of(*made)
        for made in (tuple(filter(None, chosen)) for chosen in product(*([None, *own] for own in choices)))
    }
    needed = [
        plan
        for key, plan in combined.items()
        if key and all(_gains(plan, combined[key[:at] + key[at + 1 :]], peak_bytes) for at in range(len(key)))
    ]
    kept = _offered(
        _thinned(alone, _MOST_CHECKPOINTS) + [one for one in needed if one.methods != ("checkpoint",)], peak_bytes
    )
    return [
        MemoryPlan(
            [it.text for it in one.changes],
            round(one.peak_bytes),
            round(step_us + one.extra_us, 3),
            one.changes_training,
        )
        for one in sorted(kept, key=lambda one: (one.extra_us, one.peak_bytes))
    ]


def _checkpoints(replay: Replay, census: Census, report: Report, peak_bytes: int) -> list[Change]:
    modules = [(f"{one.title}.", one.type) for one in replay.attribution.labels.modules if "Norm" in one.type]
    has_cache = any(name.startswith("transformers/") for name in report.provenance.installed_sources)
    found = {tuple(one.name for one in chosen): chosen for chosen in candidate_sets(replay, census, peak_bytes)}
    made = []
    for names, chosen in found.items():
        inside = tuple(f"{name.partition('[')[0]}." for name in names)
        types = [kind for name, kind in modules if name.startswith(inside)]
        text = plan_text.checkpoint(list(names), types, has_cache=has_cache)
        made.append(Change(text, checkpointed(replay, chosen), sum(one.cost_us for one in chosen)))
    return made


def _gains(plan: _Plan, other: _Plan, peak_bytes: int) -> bool:
    return plan.peak_bytes <= other.peak_bytes - _LEAST_GAIN * peak_bytes


def _best(plans: list[_Plan], peak_bytes: int) -> list[_Plan]:
    """Return, quickest first, the plans that have a lower peak than all quicker ones."""
    kept, lowest = [], _Plan((), peak_bytes, 0)
    for plan in sorted(plans, key=lambda one: (one.extra_us, len(one.changes), one.peak_bytes)):
        if _gains(plan, lowest, peak_bytes):
            kept.append(lowest := plan)
    return kept


def _thinned(plans: list[_Plan], most: int) -> list[_Plan]:
    """Keep evenly spaced ones, with the last."""
    return plans if len(plans) <= most else [plans[(len(plans) * part - 1) // most] for part in range(1, most + 1)]


def _offered(plans: list[_Plan], peak_bytes: int) -> list[_Plan]:
    """Keep the best of all, the best that leave the training as it is, and the best of each single method."""
    alone = defaultdict(list)
    for plan in (plan for plan in plans if len(plan.changes) == 1):
        alone[plan.methods].append(plan)
    exact = [plan for plan in plans if not plan.changes_training]
    unsplit = [plan for plan in exact if "accumulation" not in plan.methods]
    kept = [plan for own in alone.values() for plan in own]
    kept += [plan for own in (plans, exact, unsplit) for plan in _thinned(_best(own, peak_bytes), 2 * _MOST_OF_A_SET)]
    return list({id(plan): plan for plan in kept}.values())
