"""Finds many backward passes over one graph: a loss at a time, or a row of a Jacobian at a time."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from backspan.findings import calls
from backspan.findings.candidate import GENERAL, Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.passes import BackwardPasses, alike, caller, find_passes, has_passes, idle_us, may_add_on
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Mask, distinct, pick, rows_of
from backspan.model.op_kinds import OpKind
from backspan.model.shapes import Dims

_SUM = Advice(
    "repeated_backward",
    "Each loss has its own backward pass over one graph",
    "",
    "for loss in losses:\n    loss.backward(retain_graph=True)",
    "sum(losses).backward()",
    ("If you read the gradients between the passes, as to balance tasks, you need them apart.",),
)
_ROWS = Advice(
    "repeated_backward",
    "A Jacobian takes one backward pass for each row",
    "",
    "",
    "",
    explains=(GENERAL, "above_bound", "scalar_graph", "slice_in_loop", "launch_bound"),
)
# The equations of a flow or a solid differentiate up to about six outputs of one network, each in a pass of its own.
_LEAST_ROWS = 8
# A node on fewer elements is mostly bookkeeping, which one batched pass pays only once.
_SMALL_ELEMENTS = 4096
# A forward-mode pass computes the values too, so it costs about this many backward passes for an input.
_FORWARD_COST = 2
_ALARM_SHARE = 0.2


@rule(Evidence, wins_ties=True, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if not has_passes(evidence, 2) or not (find_passes(evidence).runs > 1).any():
        return
    passes = find_passes(evidence)
    if _summable(passes).any():
        yield _by_losses(evidence, passes)
    if _rows(evidence).any():
        yield _by_rows(evidence, passes)


def _summable(passes: BackwardPasses) -> Mask:
    """Return the passes that go over an earlier one's nodes only to add to its gradients."""
    return passes.adds_on & passes.with_any(passes.earlier_runs > 0)


def _rows(evidence: Evidence) -> Mask:
    """Return the passes of which many go over just the same shared nodes, and keep their results apart."""
    passes = find_passes(evidence)
    # The loss's pass may run a node again that only one row has. Second derivatives of different outputs have more.
    shared = (passes.runs > 2) & (passes.of_node != NONE)
    # Equal sums of the ops that made the nodes stand for equal sets of nodes.
    ops = np.bincount(passes.of_node[shared], evidence.nodes.op[shared] + 1, len(passes)).astype(np.int64)
    ops[passes.adds_on | may_add_on(evidence) | ~passes.with_any(passes.runs >= _LEAST_ROWS)] = 0
    return (ops > 0) & (alike(passes, ops, passes.sizes) >= _LEAST_ROWS)


def _by_losses(evidence: Evidence, passes: BackwardPasses) -> Candidate:
    later = _summable(passes)
    again = passes.nodes_of(later) & (passes.earlier_runs > 0)
    pieces, count = evidence.in_nodes(again), evidence.count(later | np.roll(later, -1))
    facts = [
        f"{count:,.0f} backward passes a step go over one graph, and add to the same gradients.",
        f"{evidence.count(again):,.0f} nodes run again, for {evidence.part(evidence.mean_us(pieces))}.",
    ]
    cure = f"The gradient of a sum is the sum of the gradients. Add the {count:,.0f} losses, and call `backward` once."
    traced = find_passes(evidence.detailed)
    # The first of the passes has the `retain_graph` to remove.
    site = caller(evidence.detailed, traced, np.roll(_summable(traced), -1))
    return replace(
        _candidate(evidence, replace(_SUM, cure=cure), evidence.true_us(pieces), facts, site, again), fix=Fix(pieces)
    )


def _by_rows(evidence: Evidence, passes: BackwardPasses) -> Candidate:
    rows, detailed = _rows(evidence), evidence.detailed
    spans, nodes = passes.spans(rows), passes.nodes_of(rows)
    # With create_graph, the loss's backward pass goes through all that these passes made.
    made = spans.cover(pick(evidence.events.start_ns, evidence.nodes.op)) & (evidence.nodes.op != NONE)
    within = spans.cover(evidence.pieces.time_ns)
    pieces, shared = within | evidence.in_nodes(made), nodes & (passes.runs >= _LEAST_ROWS)
    count = int(np.bincount(passes.runs[nodes & shared]).argmax())
    # Other passes, such as the loss's, may run the shared nodes too.
    count = min(count, round(evidence.count(rows)))
    facts = [
        f"{evidence.count(rows):,.0f} backward passes a step go over the same "
        f"{np.count_nonzero(shared) / np.count_nonzero(rows):,.0f} nodes, and take "
        f"{evidence.part(evidence.mean_us(within))}."
    ]
    if made.any():
        facts.append(f"Differentiating their results takes {evidence.part(evidence.mean_us(pieces & ~within))}.")
    traced = _rows(detailed)
    site = caller(detailed, find_passes(detailed), traced)
    batch, width = _input_of(detailed, traced)
    us = whole_us = evidence.true_us(pieces) + idle_us(evidence, spans)
    if batch == count:
        advice, us = _per_sample(count), us / 2
    elif width and _FORWARD_COST * width < count:
        advice, us = _forward_mode(count, width, batch), us * (1 - _FORWARD_COST * width / count)
    else:
        bookkeeping_us = idle_us(evidence, spans) if evidence.on_device else us * _small_share(detailed, traced)
        advice, us = _batched(count, bool(made.any())), bookkeeping_us * (1 - 1 / count)
    fix = Fix(pieces, host=spans, share=us / max(whole_us, 1e-3))
    return replace(_candidate(evidence, advice, us, facts, site, shared), fix=fix)


def _candidate(evidence: Evidence, advice: Advice, us: float, facts: list[str], site: int, nodes: Mask) -> Candidate:
    name = evidence.commonest_name(evidence.nodes.event[nodes]) if site == NONE else None
    return Candidate(advice, us, facts, site, name, _ALARM_SHARE)


def _input_of(detailed: Evidence, rows: Mask) -> tuple[int | None, int | None]:
    """Return the batch size of the graph's first op, and the numbers in a sample if the passes end at that input."""
    passes, nodes = find_passes(detailed), detailed.nodes
    shared = rows_of((passes.of_node == rows.argmax()) & (passes.runs >= _LEAST_ROWS) & rows.any())
    if not len(shared):
        return None, None
    first = int(nodes.op[shared].min())
    called = int(calls.called_op(detailed)[first])
    dims: Dims | None = calls.first_input(detailed, called)
    if not dims:
        return None, None
    gradients = [detailed.shapes.tensors[shape] for shape in distinct(nodes.gradient_shape[shared]).tolist()]
    is_batch = len(dims) > 1 and sum(one[0][0] == dims[0] for one in gradients if one) * 2 >= len(gradients)
    # A linear layer transposes its weight in a node, which runs only if the pass is for the parameters.
    is_weight = detailed.nodes_of_kind(OpKind.VIEW) | pick(detailed.recording.of_kind(OpKind.VIEW), nodes.op, False)
    is_weight = is_weight[shared] & (nodes.op[shared] == first) & (calls.first_input(detailed, first) != dims)
    return dims[0] if is_batch else None, None if is_weight.any() else prod(dims[is_batch:])


def _small_share(detailed: Evidence, rows: Mask) -> float:
    """Return the share of these passes' time that is not in nodes on large tensors. Without shapes it is taken as 0."""
    passes = find_passes(detailed)
    within = passes.spans(rows).cover(detailed.pieces.time_ns)
    sizes = np.fmax(
        *(detailed.shapes.largest[shape] for shape in (detailed.nodes.gradient_shape, detailed.nodes.op_shape))
    )
    large = detailed.in_nodes(~(sizes <= _SMALL_ELEMENTS)) & within
    return 1 - detailed.mean_us(large) / detailed.mean_us(within) if detailed.mean_us(within) else 0


def _loop(count: int, options: str) -> str:
    return f"u = f(x)\nrows = [torch.autograd.grad(u, x, e.expand_as(u), {options})[0] for e in torch.eye({count})]\n"


def _forward_mode(count: int, width: int, batch: int | None) -> Advice:
    return replace(
        _ROWS,
        cure=f"Reverse mode takes a pass for each of the {count:,} outputs, and forward mode one for each input. The "
        f"graph starts from {width:,} numbers{' a sample' if batch else ''}, so use `torch.func.jacfwd`"
        f"{', under `torch.vmap` for the batch' if batch else ''}.",
        before=_loop(count, "create_graph=True") + f"jacobian = torch.stack(rows, {1 if batch else 0})",
        after="jacobian = torch.vmap(torch.func.jacfwd(f))(x)" if batch else "jacobian = torch.func.jacfwd(f)(x)",
        caveats=(
            "The input's size is inferred from the graph's first op.",
            "The samples must not depend on each other, as they do under batch normalisation.",
        )[: 2 if batch else 1],
    )


def _batched(count: int, makes_graph: bool) -> Advice:
    option = "create_graph=True" if makes_graph else "retain_graph=True"
    return replace(
        _ROWS,
        cure=f"Each of the {count:,} passes pays for all the nodes again. Run them as one with `is_grads_batched=True`"
        ", which maps the pass over its seeds as `torch.vmap` does. `torch.func.jacrev` does the same, and so does "
        "`vectorize=True` in `torch.autograd.functional.jacobian`.",
        before=_loop(count, option) + "jacobian = torch.stack(rows)",
        after=f"u = f(x)\nseeds = torch.stack([e.expand_as(u) for e in torch.eye({count})])\n"
        f"jacobian = torch.autograd.grad(u, x, seeds, {option}, is_grads_batched=True)[0]",
        caveats=(f"The arithmetic stays, and the gradients of all {count:,} passes are in memory together.",),
    )


def _per_sample(count: int) -> Advice:
    return replace(
        _ROWS,
        title="Each sample's gradient takes a pass over the whole batch",
        cure=f"There are as many passes as samples, and each goes over all {count:,} samples to get the gradient of "
        "one. Map the gradient over the samples with `torch.vmap` and `torch.func.grad`.",
        before="losses = loss_of(weights, x)\n"
        "gradients = torch.stack([torch.autograd.grad(losses[i], weights, retain_graph=True)[0] for i in "
        f"range({count})])",
        after="gradients = torch.vmap(torch.func.grad(loss_of), in_dims=(None, 0))(weights, x)",
        caveats=(
            "`torch.func.functional_call` makes a module a function of its weights.",
            "The estimate takes these passes to become twice as fast.",
        ),
    )
