"""Finds a loop that runs the forward and the backward pass for one sample at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.attribution.charges import Rest
from backspan.analysis.intervals import Intervals
from backspan.findings import calls
from backspan.findings.candidate import GENERAL, Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.host_gaps import LONG_NS
from backspan.findings.passes import alike, caller, find_passes, has_passes, idle_us, may_add_on
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Ints, Mask, distinct, pick
from backspan.model.op_kinds import OpKind
from backspan.model.shapes import Dims

_SUMMED = Advice(
    "backward_per_sample",
    "Each sample has a backward pass of its own",
    "",
    "",
    "loss_of(x).sum().backward()",
    ("The samples must not depend on each other. Batch normalisation gives other results on a batch.",),
    explains=(GENERAL, "above_bound", "scalar_graph", "slice_in_loop", "launch_bound"),
)
_LEAST_SAMPLES = 8
# One large image or one long sequence keeps the hardware busy. Accumulating over those is a way to save memory.
_MOST_ELEMENTS = 1 << 15
_ALARM_SHARE = 0.2


@rule(Evidence, wins_ties=True, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if not has_passes(evidence, _LEAST_SAMPLES) or not evidence.detailed.recording.shapes:
        return
    detailed = evidence.detailed
    traced = find_passes(detailed)
    repeats = _repeats(detailed)
    single = (repeats >= _LEAST_SAMPLES) & _has_one_sample(detailed) & ~may_add_on(detailed)
    if not single.any():
        return
    count, is_summed = int(np.bincount(repeats[single]).argmax()), traced.adds_on[single].mean() > 0.5
    # The rounds of a rollout or of an attack look the same, but each needs the one before. They cut up no batch.
    if not (is_summed or _cuts_a_batch(detailed, count)):
        return
    passes = find_passes(evidence)
    these = np.isin(_repeats(evidence), repeats[single])
    these &= np.isin(passes.sizes, traced.sizes[single])
    if not these.any():
        return
    nodes, spans = passes.nodes_of(these), passes.spans(these)
    made = spans.cover(pick(evidence.events.start_ns, evidence.nodes.op)) & (evidence.nodes.op != NONE)
    # The loss's pass runs the samples' forward nodes again, as well as those that their passes made.
    later = made | (np.isin(evidence.nodes.op, evidence.nodes.op[nodes]) & (evidence.nodes.op != NONE))
    pieces = spans.cover(evidence.pieces.time_ns) | evidence.in_forward_ops(nodes) | evidence.in_nodes(later)
    loops = _from_first_to_last(spans, passes.step[these])
    between = (evidence.charges.rest == Rest.PYTHON) & (evidence.pieces.duration_ns < LONG_NS)
    us = evidence.true_us(pieces | between & loops.cover(evidence.pieces.time_ns)) + idle_us(evidence, loops)
    facts = [
        f"{evidence.count(these):,.0f} backward passes a step each go through the layers with a batch of one.",
        f"With their forward ops they take {evidence.part(evidence.mean_us(pieces))}, not counting the time "
        "between them.",
    ]
    advice = _advice(count, is_summed, bool(made.any()))
    # Separate gradients must still all be written, and a convolution does fair work on one image.
    has_convolution = pick(evidence.recording.of_kind(OpKind.CONVOLUTION), evidence.nodes.op[nodes], False).any()
    share = 0.5 if has_convolution or not (is_summed or made.any()) else 1 - 2 / count
    site = caller(detailed, traced, single)
    name = evidence.commonest_name(evidence.nodes.event[nodes]) if site == NONE else None
    yield Candidate(advice, us * share, facts, site, name, _ALARM_SHARE, fix=Fix(pieces, host=loops, share=share))


def _repeats(evidence: Evidence) -> Ints:
    """Return, for each pass over a graph that few passes share, how many passes of its step have as many nodes."""
    passes = find_passes(evidence)
    return np.where(passes.with_any(passes.runs >= _LEAST_SAMPLES), 0, alike(passes, passes.sizes))


def _has_one_sample(detailed: Evidence) -> Mask:
    """Return the passes that have layers, all of which get the gradient of one row or of one small image."""
    passes, nodes = find_passes(detailed), detailed.nodes
    is_product, is_convolution = (
        pick(detailed.recording.of_kind(kind), nodes.op, False) & (detailed.links.node[nodes.op] == NONE)
        for kind in (OpKind.PRODUCT, OpKind.CONVOLUTION)
    )
    firsts: list[Dims] = [tensors[0] if tensors else () for tensors in detailed.shapes.tensors]
    is_row = np.array([sum(size > 1 for size in dims[:-1]) == 0 for dims in firsts])[nodes.gradient_shape]
    is_image = np.array([dims[:1] == (1,) for dims in firsts])[nodes.gradient_shape]
    is_small = detailed.shapes.first[nodes.gradient_shape] <= _MOST_ELEMENTS
    is_layer, is_single = is_product | is_convolution, np.where(is_product, is_row, is_image) & is_small
    return passes.with_any(is_layer) & ~passes.with_any(is_layer & ~is_single)


def _cuts_a_batch(detailed: Evidence, count: int) -> bool:
    """Tell whether the step indexes or unbinds a tensor with a row for each round, or fetches as many batches."""
    if len(detailed.attribution.structure.activities.data.start_ns) >= count * detailed.step_count:
        return True
    views = calls.is_called(detailed) & detailed.recording.of_kind(OpKind.VIEW)
    firsts = [detailed.shapes.tensors[shape][:1] for shape in distinct(detailed.labels.shape[views]).tolist()]
    return any(dims[0] == count for first in firsts for dims in first)


def _from_first_to_last(spans: Intervals, step: Ints) -> Intervals:
    is_edge = np.diff(step) != 0
    return Intervals(spans.start_ns[np.append(True, is_edge)], spans.end_ns[np.append(is_edge, True)])


def _advice(count: int, is_summed: bool, makes_graph: bool) -> Advice:
    if is_summed:
        return replace(
            _SUMMED,
            cure=f"The passes only add up their gradients. Put the {count:,} samples into one batch, and call "
            "`backward` once on the sum of their losses.",
            before=f"for i in range({count}):\n    loss_of(x[i]).backward()",
        )
    if makes_graph:
        return replace(
            _SUMMED,
            cure=f"Each output depends only on its own input, so the gradient of their sum holds all {count:,} "
            "derivatives. Run the whole batch at once, and call `torch.autograd.grad` once on that sum.",
            before=f"points = x.unbind()  # {count} samples\n"
            "slopes = torch.stack([torch.autograd.grad(f(p).sum(), p, create_graph=True)[0] for p in points])",
            after="slopes = torch.autograd.grad(f(x).sum(), x, create_graph=True)[0]",
        )
    return replace(
        _SUMMED,
        cure=f"Compute the {count:,} gradients together, with `torch.vmap` over `torch.func.grad`.",
        before="gradients = torch.stack([torch.autograd.grad(loss_of(weights, x[i]), weights)[0] for i in "
        f"range({count})])",
        after="gradients = torch.vmap(torch.func.grad(loss_of), in_dims=(None, 0))(weights, x)",
        caveats=(
            "`torch.func.functional_call` makes a module a function of its weights.",
            f"All {count:,} gradients are then in memory together.",
            *_SUMMED.caveats,
        ),
    )
