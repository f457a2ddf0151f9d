from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from backspan.analysis.attribution.charges import Rest
from backspan.findings import calls
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.findings.slow_nodes import USUAL_RATIO, find_slow_nodes, time_by_op_us
from backspan.model.columns import NONE, Mask, distinct, pick
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.shapes import dims_text
from backspan.model.units import duration

_JACOBIAN = Advice(
    "slow_custom_backward",
    "A custom backward is far slower than its forward",
    "",
    "def backward(ctx, grad):\n    (p,) = ctx.saved_tensors\n"
    "    jacobian = p.diag_embed() - p[..., None] * p[..., None, :]\n    return (jacobian @ grad[..., None])[..., 0]",
    "def backward(ctx, grad):\n    (p,) = ctx.saved_tensors\n    return p * (grad - (grad * p).sum(-1, keepdim=True))",
    (
        "Some gradients do cost more than their function, such as one that solves a linear system.",
        "Check the rewrite: a comparison of the two runs says whether their gradients match.",
    ),
    explains=("elementwise_chain",),
)
_LEAST_RATIO = 6
# A backward pass with this many ops has a loop, and one with a tensor this much larger than its inputs a Jacobian.
_LOOP_OPS, _JACOBIAN_SIZE = 100, 8


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    is_custom = ~evidence.recording.of_kind(OpKind.BUILT_IN)
    nodes = pick(is_custom, evidence.nodes.op, False) & ~evidence.nodes_of_kind(FrameworkKind.INTERNAL_FUNCTION)
    if evidence.recording.light:
        yield from _beside_the_forward_pass(evidence, nodes)
    elif nodes.any():
        communicates = evidence.attribution.structure.roles.communicates & (evidence.links.node != NONE)
        nodes &= ~np.isin(evidence.nodes.event, evidence.links.node[communicates])
        yield from find_slow_nodes(evidence, nodes, _LEAST_RATIO, _advice)


def _beside_the_forward_pass(evidence: Evidence, suspects: Mask) -> Iterator[Candidate]:
    """A light recording does not time a Function's forward, which cannot take longer than all the forward work."""
    forward = ~evidence.charges.is_backward & ~np.isin(evidence.charges.rest, (Rest.DATA, Rest.OPTIMIZER))
    forward_us = evidence.true_us(forward) if suspects.any() else 0
    for kind in distinct(evidence.nodes.name[suspects]).tolist():
        nodes = suspects & (evidence.nodes.name == kind)
        backward = evidence.in_nodes(nodes)
        if (backward_us := evidence.true_us(backward)) >= _LEAST_RATIO * forward_us:
            name, site = evidence.commonest_name(evidence.nodes.event[nodes]), evidence.costliest_site(backward)
            facts = [
                f"`{name}` takes {evidence.part(evidence.mean_us(backward))}, and the whole forward pass "
                f"{duration(evidence.mean_us(forward))}."
            ]
            cure = (
                "Look for a Jacobian that it builds, a loop, or work that the forward pass could save for it. "
                "`--recording full` shows its ops."
            )
            us = backward_us - USUAL_RATIO * forward_us
            yield Candidate(
                replace(_JACOBIAN, cure=cure), us, facts, site, name if site == NONE else None, fix=Fix(backward)
            )


def _advice(evidence: Evidence, nodes: Mask) -> Advice:
    function = evidence.commonest_name(evidence.nodes.op[nodes])
    in_nodes = np.isin(evidence.links.node, evidence.nodes.event[nodes])
    ops = len(distinct(calls.called_op(evidence)[in_nodes])) / np.count_nonzero(nodes)
    if sizes := _far_larger(
        evidence.detailed, evidence.recording.names[evidence.events.name[evidence.nodes.event[nodes][0]]]
    ):
        return replace(
            _JACOBIAN,
            cure=f"The backward pass of {function} builds a {sizes[0]} tensor from inputs of {sizes[1]}. It needs only "
            "the product of the gradient with the Jacobian, never the Jacobian itself. Write that product directly.",
        )
    if ops >= _LOOP_OPS:
        return replace(
            _JACOBIAN,
            cure=f"Each backward pass of {function} runs {ops:,.0f} ops, which points to a loop. Compute all "
            "its rounds "
            "at once, with ops on whole tensors.",
            before="def backward(ctx, grad):\n    (p,) = ctx.saved_tensors\n"
            "    return torch.stack([g * row for g, row in zip(grad, p)])",
            after="def backward(ctx, grad):\n    (p,) = ctx.saved_tensors\n    return grad * p",
        )
    if time_by_op_us(evidence, nodes).sum() < evidence.mean_us(evidence.in_nodes(nodes)) / 2:
        return replace(
            _JACOBIAN,
            cure=f"The backward pass of {function} spends most of its time outside torch. Write it with torch ops on "
            "whole tensors, so that no number passes through Python.",
            before="def backward(ctx, grad):\n    (p,) = ctx.saved_tensors\n"
            "    return torch.tensor([g * q for g, q in zip(grad.tolist(), p.tolist())])",
            after="def backward(ctx, grad):\n    (p,) = ctx.saved_tensors\n    return grad * p",
        )
    return replace(
        _JACOBIAN,
        cure=f"Start with the costliest ops in the backward pass of {function}. Keep with `save_for_backward` what it "
        "computes again, and skip the gradients that `needs_input_grad` says no one wants.",
        before="def backward(ctx, grad):\n    (x,) = ctx.saved_tensors\n    return grad * x.exp()",
        after="def backward(ctx, grad):\n    (out,) = ctx.saved_tensors  # the forward pass saved x.exp()\n"
        "    return grad * out",
    )


def _far_larger(detailed: Evidence, node_name: str) -> tuple[str, str] | None:
    """Return the largest tensor inside the nodes of this name and their largest input, if it is far larger."""
    nodes = detailed.nodes
    these = pick(detailed.recording.names_that(node_name.__eq__), nodes.name, False)
    inside = detailed.events.shape[np.isin(detailed.links.node, nodes.event[these])]
    given = np.append(nodes.op_shape[these], nodes.gradient_shape[these])
    made, taken = (
        max(
            (dims for shape in distinct(shapes).tolist() for dims in detailed.shapes.tensors[shape]),
            key=prod,
            default=(),
        )
        for shapes in (inside, given)
    )
    return (dims_text(made), dims_text(taken)) if taken and prod(made) >= _JACOBIAN_SIZE * prod(taken) else None
