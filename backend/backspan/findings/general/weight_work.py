"""Finds work whose inputs all have the shapes of weights, and which therefore does not depend on the batch."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from backspan.analysis.sums import group_by
from backspan.findings import calls
from backspan.findings.candidate import Advice
from backspan.findings.evidence import Evidence
from backspan.findings.general.step_work import StepWork, costliest_site, op_names, total_us
from backspan.findings.general.suspect import Suspect
from backspan.model.columns import NONE, Ints, Mask, distinct, pick, rows_of
from backspan.model.op_kinds import FrameworkKind
from backspan.model.shapes import Dims

_ADVICE = Advice(
    "weight_only_work",
    "Work on the weights alone takes much of the step",
    "If it is a penalty, apply it in one step of several, or compute it from smaller factors. Leave an L2 penalty to "
    "the optimizer's `weight_decay`. If it builds a weight from factors, apply those to the batch one after another.",
    "out = x @ (w + a @ b)",
    "out = x @ w + (x @ a) @ b",
    ("A tensor is taken to be a weight if it has a weight's shape, and no op on the batch gives that shape.",),
)
_REPEATED = replace(
    _ADVICE,
    cure="Compute it once in each step, and reuse it. A parametrization, such as an orthogonal or normalised weight, "
    "is computed at every call of its layer unless the calls are inside `torch.nn.utils.parametrize.cached`.",
    before="for frame in frames:\n    h = layer(h + frame)",
    after="with torch.nn.utils.parametrize.cached():\n    for frame in frames:\n        h = layer(h + frame)",
)
_LISTED, _ALARM = 0.35, 0.3
_KEPT = 0.25
# A module that runs such an op this often in a step computes the same weight again.
_REPEATS = 4


def find(work: StepWork) -> Iterator[Suspect]:
    if not (work.has_lines and work.has_model):
        return
    detailed = work.evidence.detailed
    called = rows_of(calls.is_called(detailed))
    shapes = detailed.labels.shape[called]
    layers = distinct(shapes[detailed.recording.named(_takes_a_batch)[called]]).tolist()
    batch_sizes = {tensors[0][0] for shape in layers if (tensors := detailed.shapes.tensors[shape])}
    on_weights = called[_takes_only_weights(detailed, batch_sizes)[shapes]]
    if not (batch_sizes and len(on_weights)):
        return
    is_on_weights = np.zeros(len(detailed.events), np.bool_)
    is_on_weights[on_weights] = True
    keys = work.mostly(pick(is_on_weights, calls.called_op(detailed), False))
    groups = [one for one in work.groups if (one.site, one.op) in keys]
    if work.share(groups) < _LISTED:
        return
    site, repeats = costliest_site(groups), _repeats(detailed, on_weights)
    advice, time_us = _REPEATED if repeats >= _REPEATS else _ADVICE, total_us(groups)
    facts = [f"Ops on tensors of the weights' shapes, mostly {op_names(groups)}, take {work.evidence.part(time_us)}."]
    often = f" {repeats:.0f} times a step in one module," if advice is _REPEATED else ""
    cure = f"{groups[0].op_text} runs{often} on nothing from the batch. {advice.cure}"
    saved_us = work.unprofiled_us(time_us * (1 - _KEPT))
    yield Suspect(replace(advice, cure=cure), groups, site, saved_us, facts, _ALARM, is_counted=True)


def _takes_a_batch(name: str) -> bool:
    """Tell whether an op is one of torch's layers whose first input has the batch as its first dimension."""
    return name.startswith(("aten::linear", "aten::conv"))


def _takes_only_weights(detailed: Evidence, batch_sizes: set[int]) -> Mask:
    """Return, for each set of input shapes and then for none, whether it has a matrix and only weights' shapes."""
    accumulated = detailed.nodes.gradient_shape[detailed.nodes_of_kind(FrameworkKind.GRADIENT_ACCUMULATION)]
    weights = {dims for shape in distinct(accumulated).tolist() for dims in detailed.shapes.tensors[shape]}
    # A weight may be transposed, or multiplied by its own transpose.
    matrices = [dims for dims in weights if len(dims) == 2]
    weights |= {dims[::-1] for dims in matrices} | {(size, size) for dims in matrices for size in dims}
    # An activation can have the shape of any weight that is as long or as wide as the batch.
    weights = {dims for dims in weights if len(dims) == 1 or not batch_sizes & {dims[0], dims[-1]}}
    # So can one that is a view of a tensor with as many elements.
    shapes = distinct(detailed.labels.shape[calls.is_called(detailed)]).tolist()
    others = {dims for shape in shapes for dims in detailed.shapes.tensors[shape]} - weights
    sizes = {prod(dims) for dims in others if len(dims) > 1 and dims[0] != 1}
    weights = {dims for dims in weights if len(dims) == 1 or prod(dims) not in sizes}
    weights -= _made_from_batch(detailed, weights, batch_sizes)

    def is_weight(dims: Dims) -> bool:
        return dims in weights or (dims[0] == 1 and dims[1:] in weights)

    return np.array(
        [any(len(dims) > 1 for dims in tensors) and all(map(is_weight, tensors)) for tensors in detailed.shapes.tensors]
    )


def _made_from_batch(detailed: Evidence, weights: set[Dims], batch_sizes: set[int]) -> set[Dims]:
    """Return the shapes of the results of ops on the batch, such as its covariance, and of ops on those results.

    An op's result has the shape of the gradient that its node receives.
    """
    nodes, tensors = detailed.nodes, detailed.shapes.tensors
    ops = [(tensors[inputs], tensors[result]) for inputs, result in group_by([nodes.op_shape, nodes.gradient_shape])[1]]
    made = {dims for inputs, _ in ops for dims in inputs if dims not in weights and batch_sizes.intersection(dims)}
    # A vector is left out, since a bias has the shape of any mean over the batch.
    while more := {dims for inputs, result in ops if made.intersection(inputs) for dims in result if dims[1:]} - made:
        made |= more
    return made


def _repeats(detailed: Evidence, ops: Ints) -> float:
    """Return how often the costliest of these ops runs in one module in a step."""
    costliest = ops[detailed.events.duration_ns[ops].argmax()]
    module = detailed.labels.module[costliest]
    is_same = (detailed.events.name[ops] == detailed.events.name[costliest]) & (detailed.labels.module[ops] == module)
    is_same &= detailed.labels.shape[ops] == detailed.labels.shape[costliest]
    return detailed.count(is_same) / (detailed.report.gradient.micro_batches or 1) if module != NONE else 1
