"""Describes a step's backward passes: which nodes they share, and whether their gradients add up."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.intervals import Intervals
from backspan.analysis.sums import group_by
from backspan.findings import device_waits
from backspan.findings.evidence import Evidence, cached, commonest
from backspan.model.columns import NONE, Ints, Mask, pick, rows_of
from backspan.model.op_kinds import FrameworkKind, OpKind


@dataclass
class BackwardPasses:
    start_ns: Ints
    end_ns: Ints
    step: Ints
    # Whether the pass makes nodes that a later one can differentiate.
    makes_graph: Mask
    # Whether it stores gradients in leaves, as `backward` does and `autograd.grad` does not.
    stores: Mask
    # Whether it adds to the gradients of the pass before it, with no update or reset between them.
    adds_on: Mask
    # The other columns have an entry for each of `Evidence.nodes`: its pass, and how many earlier passes of its step
    # ran it too, and how many ran it in all.
    of_node: Ints
    earlier_runs: Ints
    runs: Ints

    def __len__(self) -> int:
        return len(self.start_ns)

    def with_any(self, nodes: Mask) -> Mask:
        """Return the passes that ran any of these nodes."""
        return _with_any(self.of_node, nodes, len(self))

    def nodes_of(self, passes: Mask) -> Mask:
        return pick(passes, self.of_node, False)

    @property
    def sizes(self) -> Ints:
        """The number of nodes that each pass ran."""
        return np.bincount(self.of_node[self.of_node != NONE], minlength=len(self))

    def spans(self, passes: Mask) -> Intervals:
        return Intervals(self.start_ns[passes], self.end_ns[passes])


def has_passes(evidence: Evidence, least: int) -> bool:
    """Tell cheaply whether a step can have this many passes."""
    return len(evidence.attribution.structure.activities.backward.start_ns) >= least * evidence.step_count


@cached
def find_passes(evidence: Evidence) -> BackwardPasses:
    events, nodes, links = evidence.events, evidence.nodes, evidence.links
    activities = evidence.attribution.structure.activities
    start_ns, end_ns = activities.backward.start_ns, activities.backward.end_ns
    count, step = len(start_ns), evidence.recording.steps.containing(start_ns)
    of_node = np.searchsorted(start_ns, events.start_ns[nodes.event], "right") - 1
    earlier_runs, runs = _runs(evidence)

    # `autograd.grad` visits a leaf's node too, but runs no op in it.
    is_op = evidence.recording.of_kind(OpKind.BUILT_IN)
    stores = evidence.nodes_of_kind(FrameworkKind.GRADIENT_ACCUMULATION)
    if not evidence.recording.light:
        stores &= np.isin(nodes.event, links.node[is_op])
    adds = np.isin(nodes.event, links.node[evidence.recording.of_kind(OpKind.ADD)])
    # The engine stores a gradient right after the node that made it. A head that only this pass uses has none yet.
    feeder = np.maximum.accumulate(np.where(stores, NONE, np.arange(len(nodes))))
    is_shared = pick(earlier_runs, feeder, 0) > 0
    shares = _with_any(of_node, stores & is_shared, count)
    starts_anew = _with_any(of_node, stores & ~adds & (is_shared | ~pick(shares, of_node, False)), count)
    is_reset = evidence.recording.of_kind(FrameworkKind.OPTIMIZER_STEP, FrameworkKind.ZERO_GRAD)
    is_reset |= (
        evidence.recording.of_kind(OpKind.ZERO_FILL)
        & evidence.recording.of_kind(OpKind.IN_PLACE)
        & (links.ops.parent == NONE)
    )
    resets = np.searchsorted(np.sort(events.start_ns[is_reset]), start_ns)
    has_stores = _with_any(of_node, stores, count)
    follows = np.append(False, (np.diff(resets) == 0) & (np.diff(step) == 0) & has_stores[:-1])[:count]

    makers = links.node[links.is_maker & ~links.is_recomputed & (links.node != NONE)]
    makes_graph = _with_any(of_node, np.isin(nodes.event, makers), count)
    adds_on = follows & has_stores & ~starts_anew
    return BackwardPasses(start_ns, end_ns, step, makes_graph, has_stores, adds_on, of_node, earlier_runs, runs)


def may_add_on(evidence: Evidence) -> Mask:
    """Return the passes of a light recording that store gradients, since it does not show if they add to others."""
    return find_passes(evidence).stores & (evidence.recording.light is not None)


def _with_any(of_node: Ints, nodes: Mask, count: int) -> Mask:
    return np.bincount(of_node[nodes & (of_node != NONE)], minlength=count) > 0


def _runs(evidence: Evidence) -> tuple[Ints, Ints]:
    """Count each node's runs in its step. A node is known by the op that made it, and by its sequence number."""
    nodes = evidence.nodes
    sequence = evidence.events.sequence[nodes.event]
    rows = rows_of((nodes.op != NONE) & (sequence != NONE))
    keys = np.stack([sequence[rows], nodes.op[rows], nodes.step[rows]])
    order = np.lexsort((evidence.events.start_ns[nodes.event[rows]], *keys))
    is_first = np.append(True, np.diff(keys[:, order]).any(0))[: len(rows)]
    node = np.cumsum(is_first) - 1
    earlier_runs, runs = np.zeros(len(nodes), np.int64), np.ones(len(nodes), np.int64)
    earlier_runs[rows[order]] = np.arange(len(rows)) - rows_of(is_first)[node]
    runs[rows[order]] = np.bincount(node)[node]
    return earlier_runs, runs


def alike(passes: BackwardPasses, *keys: Ints) -> Ints:
    """Return, for each pass, how many passes of its step have the same values of `keys`."""
    ranks = [np.searchsorted(np.sort(key), key) for key in (passes.step, *keys)]
    group = group_by(ranks)[0]
    return np.where(passes.step == NONE, 0, np.bincount(group)[group])


def caller(detailed: Evidence, passes: BackwardPasses, these: Mask) -> int:
    """Return the line that started most of these passes, or NONE if lines were not traced."""
    return commonest(detailed.site_at(passes.start_ns[these]))


def idle_us(evidence: Evidence, spans: Intervals) -> float:
    """Return how long the device waits for the host during these spans. It is 0 with no device."""
    return evidence.overhead.typical_us(device_waits.idle_during_us(evidence, spans)) if evidence.on_device else 0
