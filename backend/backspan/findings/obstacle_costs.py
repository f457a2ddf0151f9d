"""Divides a sampled gradient's dispatch among the obstacles to inference that can have caused it."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from backspan.findings.sampled_evidence import SampledEvidence
from backspan.model.columns import NONE, Mask
from backspan.model.obstacles import Obstacle
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.samples import Samples, Work

# A pullback of unknown type costs a few microseconds. So a branch in a function that runs once explains nothing.
_MOST_US_A_PULLBACK = 10
# Fewer pullbacks than this are blamed only in a gradient that is mostly dispatch, as a very short one can be.
_FEW_PULLBACKS, _MOSTLY = 100, 0.4
# Boxing makes garbage, but so does work on arrays. This many times the dispatch is taken for that of boxing.
_MOST_MEMORY = 3
_MOST_OBSTACLES = 20


@dataclass
class ObstacleCost:
    obstacle: Obstacle
    # The shares of the step that are charged to it: dispatch, and allocation and GC.
    dispatch: float
    memory: float
    # The other obstacles in the same function, which each hide the types by themselves.
    beside: list["ObstacleCost"] = field(default_factory=list)

    @property
    def share(self) -> float:
        return self.dispatch + self.memory


def obstacle_costs(evidence: SampledEvidence) -> list[ObstacleCost]:
    """Return the cost of each line to change, largest first."""
    least = 1 if evidence.share(evidence.doing(Work.DISPATCH)) >= _MOSTLY else _FEW_PULLBACKS
    obstacles = [one for one in evidence.samples.obstacles or [] if one.pullbacks >= least]
    obstacles = sorted(obstacles, key=lambda one: -one.pullbacks)[:_MOST_OBSTACLES]
    if not obstacles:
        return []
    pullbacks = np.array([one.pullbacks for one in obstacles], np.float64)
    weights = _suspects(evidence.samples, obstacles) * pullbacks
    weights /= np.maximum(weights.sum(1, keepdims=True), 1)

    def charged(pieces: Mask) -> NDArray[np.float64]:
        # The gradients of indexing remain once the types are known.
        return evidence.share_by_call(pieces & ~evidence.is_indexing) @ weights

    dispatching, in_rule = evidence.doing(Work.DISPATCH), evidence.of_kind(FrameworkKind.RULE)
    allocating = evidence.doing(Work.ALLOCATION, Work.GC) & ~evidence.of_kind(OpKind.ADD)
    dispatch = charged(dispatching)
    # A rule that dispatches little allocates for its own work, as does the summing of gradients.
    memory = charged(allocating & ~in_rule) + np.minimum(charged(allocating & in_rule), charged(dispatching & in_rule))
    memory = np.minimum(memory, _MOST_MEMORY * dispatch)
    scale = np.minimum(pullbacks * _MOST_US_A_PULLBACK / evidence.step_us / np.maximum(dispatch + memory, 1e-9), 1)
    return _by_line(list(map(ObstacleCost, obstacles, (dispatch * scale).tolist(), (memory * scale).tolist())))


def _suspects(samples: Samples, obstacles: list[Obstacle]) -> NDArray[np.bool_]:
    """Return, for each call path and obstacle, whether the path runs through the obstacle's code or leads to it.

    A pullback of unknown type is dispatched on in its callers too, as on the line that broadcasts its function.
    """
    in_reach = np.array([_sites_in_reach(samples, one) for one in obstacles]).T
    through = np.zeros((len(samples.calls), len(obstacles)), np.bool_)
    leads_to = through.copy()
    for call, (caller, site) in enumerate(samples.calls):
        through[call] = in_reach[site] if caller == NONE else in_reach[site] | through[caller]
    for call, (caller, site) in reversed(list(enumerate(samples.calls))):
        if caller != NONE:
            leads_to[caller] |= leads_to[call] | in_reach[site]
    return through | leads_to


def _sites_in_reach(samples: Samples, obstacle: Obstacle) -> Mask:
    spans = defaultdict(list)
    for span in obstacle.reach:
        spans[span.file].append(span)
    return np.array(
        [
            any(at.line == one.function_line or one.first <= at.line <= one.last for one in spans[at.file])
            for at in samples.sites
        ],
        np.bool_,
    )


def _by_line(costs: list[ObstacleCost]) -> list[ObstacleCost]:
    """Add up the costs of one thing that several functions meet, and note which things lie in the same code."""
    merged: dict[object, ObstacleCost] = {}
    for cost in sorted(costs, key=lambda one: -one.share):
        obstacle = cost.obstacle
        first = merged.setdefault((obstacle.kind, obstacle.name, obstacle.file, obstacle.line), cost)
        if first is not cost:
            first.dispatch, first.memory = first.dispatch + cost.dispatch, first.memory + cost.memory
    found = sorted((one for one in merged.values() if one.share), key=lambda one: -one.share)
    for cost in found:
        cost.beside = [other for other in found if other is not cost and _are_together(cost.obstacle, other.obstacle)]
    return found


def _are_together(one: Obstacle, other: Obstacle) -> bool:
    ours, theirs = one.reach[0], other.reach[0]
    is_same_function = (ours.file, ours.function_line) == (theirs.file, theirs.function_line)
    return is_same_function and ours.first <= theirs.last and theirs.first <= ours.last
