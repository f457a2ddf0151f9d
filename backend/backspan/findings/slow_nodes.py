"""Finds nodes that take far longer than the ops which made them."""

from collections.abc import Callable, Iterator

import numpy as np

from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.overhead import Floats
from backspan.model.columns import NONE, Mask, distinct, pick
from backspan.model.op_kinds import OpKind
from backspan.model.recording import Kind
from backspan.model.shapes import Dims
from backspan.model.units import duration

# A healthy backward pass takes at most about this many times its forward pass.
USUAL_RATIO = 3
_QUICK_NS = 500_000
# Counts alone show that a backward pass does more work if it has this many times the forward's ops or largest tensor.
_CLEARLY_MORE, _USUAL_OPS = 8, 25


def find_slow_nodes(
    evidence: Evidence, suspects: Mask, least_ratio: float, advise: Callable[[Evidence, Mask], Advice]
) -> Iterator[Candidate]:
    """Yield a candidate for each node name whose backward time is at least `least_ratio` times its forward time.

    `advise` gets the nodes of that name.
    """
    suspects, is_disturbed = suspects & (evidence.nodes.op != NONE), evidence.report.steps.disturbed
    for kind in distinct(evidence.nodes.name[suspects]).tolist():
        nodes = suspects & (evidence.nodes.name == kind)
        backward, forward = evidence.in_nodes(nodes), evidence.in_forward_ops(nodes)
        backward_us, forward_us = evidence.mean_us(backward), evidence.mean_us(forward)
        true_backward_us, true_forward_us = evidence.true_us(backward), evidence.true_us(forward)
        work_ratio = _work_ratio(evidence.detailed, evidence.recording.names[kind]) if is_disturbed else 0
        if is_counted := work_ratio >= _CLEARLY_MORE:
            # A short forward op that was stalled in every step must not hide its backward pass.
            true_forward_us = min(true_forward_us, true_backward_us / work_ratio)
        if not forward_us or true_backward_us < least_ratio * true_forward_us:
            continue
        if _only_views(evidence, nodes) and true_backward_us < evidence.step_us / 2:
            continue
        name, site = evidence.commonest_name(evidence.nodes.event[nodes]), evidence.costliest_site(backward)
        facts = [
            f"`{name}` takes {evidence.part(backward_us)}, {backward_us / forward_us:,.0f} times the "
            f"{duration(forward_us)} of its forward op. Two or three times is usual.",
            *_costliest_inside(evidence, nodes),
            *evidence.other_sites(backward),
        ]
        us = true_backward_us - USUAL_RATIO * true_forward_us
        timed_by = None if is_counted else evidence.attribution.clock
        yield Candidate(
            advise(evidence, nodes),
            us,
            facts,
            site,
            name if site == NONE else None,
            timed_by=timed_by,
            fix=Fix(backward),
        )


def _work_ratio(detailed: Evidence, node_name: str) -> float:
    """Compare the nodes of this name with their forward ops, by their largest tensor and by a loop's many ops."""
    nodes, links = detailed.nodes, detailed.links
    these = pick(detailed.recording.names_that(node_name.__eq__), nodes.name, False) & (nodes.op != NONE)
    if not these.any():
        return 0
    backward, forward = np.isin(links.node, nodes.event[these]), np.isin(links.owner, nodes.op[these])
    made, taken = (
        np.nanmax(detailed.shapes.largest[detailed.events.shape[it]], initial=0) for it in (backward, forward)
    )
    # An ordinary backward pass may run a few dozen ops for a forward pass of one.
    forward_ops = max(np.count_nonzero(forward), _USUAL_OPS * np.count_nonzero(these))
    return float(max(made / taken if taken else 0, np.count_nonzero(backward) / forward_ops))


def input_of(evidence: Evidence, nodes: Mask) -> Dims | None:
    """Return the commonest first input of the ops that made these nodes."""
    tensors = evidence.shapes.tensors[commonest(evidence.nodes.op_shape[nodes])]
    return tensors[0] if tensors else None


def _only_views(evidence: Evidence, nodes: Mask) -> bool:
    """Tell whether the forward ops are quick and only take views.

    Such a Function, like one that clips or reverses a gradient, exists for its backward pass, so a high ratio is
    expected.
    """
    # A slice is a view too, but a Function that takes one does compute something.
    is_whole_view = evidence.recording.of_kind(OpKind.VIEW) & ~evidence.recording.of_kind(OpKind.SLICE)
    is_work = evidence.recording.of_kind(OpKind.BUILT_IN) & ~is_whole_view
    inside = np.isin(evidence.links.owner, evidence.nodes.op[nodes]) & (evidence.events.kind == Kind.OP)
    is_quick = np.median(evidence.events.duration_ns[evidence.nodes.op[nodes]]) < _QUICK_NS
    return bool(is_quick and not (inside & is_work).any())


def time_by_op_us(evidence: Evidence, nodes: Mask) -> Floats:
    """Return, for each name, the mean time that ops of that name take inside these nodes."""
    events, links = evidence.events, evidence.links
    is_built_in = evidence.recording.of_kind(OpKind.BUILT_IN) & np.isin(links.node, evidence.nodes.event[nodes])
    outermost = links.ops.outermost(is_built_in)
    if evidence.on_device:
        pieces = evidence.in_nodes(nodes)
        rows, time_ns = outermost[evidence.pieces.event[pieces]], evidence.pieces.duration_ns[pieces]
    else:
        rows = distinct(outermost[is_built_in])
        time_ns = events.duration_ns[rows]
    return np.bincount(events.name[rows[rows != NONE]], time_ns[rows != NONE]) / evidence.step_count / 1e3


def _costliest_inside(evidence: Evidence, nodes: Mask) -> list[str]:
    each_us = time_by_op_us(evidence, nodes)
    if each_us.sum() < evidence.mean_us(evidence.in_nodes(nodes)) / 2:
        return ["Most of that is outside any op, in Python or another library."]
    listed = [
        f"`{evidence.recording.names[name]}` ({duration(each_us[name])})"
        for name in np.argsort(-each_us)[:3].tolist()
        if each_us[name] > each_us.sum() / 20
    ]
    return [f"Its costliest ops are {', '.join(listed)}."] if listed else []
