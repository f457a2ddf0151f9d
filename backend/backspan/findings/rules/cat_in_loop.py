"""Finds a tensor that is joined again in every round of a loop, each time a little longer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from backspan.findings import calls
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.overhead import Floats
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Ints, Mask, distinct, pick, rows_of
from backspan.model.op_kinds import OpKind
from backspan.model.shapes import Dims, Shape, TensorList, dims_text
from backspan.model.units import duration

_APPENDED = Advice(
    "cat_in_loop",
    "A tensor is grown in a loop",
    "Each round copies all that came before it, so the time grows with the square of the rounds.",
    "",
    "",
    ("Until they are joined, the parts and the result are both in memory.",),
)
# This rule is about the torch ops that join tensors.
_JOINS = {"cat", "concat", "concatenate", "stack", "vstack", "hstack", "dstack", "row_stack", "column_stack"}
# A dense block or a feature pyramid joins fewer sizes than this.
_LEAST_ROUNDS = 12
# The share of a loop's rounds that must make the tensor larger, or keep its size for another layer's tensor.
_LEAST_GROWING = 0.9
# A tensor of fewer elements is copied in the time of the call itself.
_LEAST_ELEMENTS = 4096


@dataclass(frozen=True)
class _Growth:
    rounds: int
    # The elements that all rounds copy, for each element of the final tensor.
    copies: float
    first: Dims
    last: Dims
    # Whether the loop joins a list that gets longer, and not its earlier result.
    is_list: bool
    # Whether other ops compute with the whole tensor while it grows.
    is_read: bool


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if evidence.count(_named_joins(evidence)) < _LEAST_ROUNDS or not evidence.detailed.recording.shapes:
        return
    detailed = evidence.detailed
    joins, profiled = rows_of(_joins(detailed)), _joins(evidence)
    elements = np.array([*map(_joined_elements, detailed.labels.shapes), 0.0])
    sites = detailed.labels.site[joins]
    for site in (np.flatnonzero(np.bincount(sites + 1) >= _LEAST_ROUNDS) - 1).tolist():
        here = joins[sites == site]
        if site == NONE:
            here = _appends(detailed, here)
        if not (growth := _growth(detailed, here, elements)):
            continue
        ops = np.isin(np.arange(len(profiled)), here) if detailed is evidence else evidence.labels.site == site
        pieces = pick(pick(ops & profiled, calls.called_op(evidence), False), evidence.charges.op, False)
        has_graph = bool((pieces & evidence.charges.is_backward).any())
        # Autograd saves what each round read, so such a tensor cannot be filled in place either.
        if growth.is_read and has_graph:
            continue
        name = calls.op_name(detailed, here)
        facts = [
            f"`{name}` runs {evidence.how_often(ops & profiled)}, on a tensor that grows in {growth.rounds:,} rounds. "
            f"It copies {growth.copies:,.0f} times as many elements as the last round needs.",
            f"That takes {evidence.part(evidence.mean_us(pieces))}"
            + f", of which {duration(evidence.mean_us(pieces & evidence.charges.is_backward))} are backward" * has_graph
            + ".",
        ]
        us = evidence.true_us(pieces) * (1 - 1 / growth.copies)
        yield Candidate(
            _advice(growth, name),
            us,
            facts,
            site,
            evidence.commonest_name(rows_of(ops & profiled)) if site == NONE else None,
            0.15,
            fix=Fix(pieces),
        )


def _named_joins(evidence: Evidence) -> Mask:
    return evidence.recording.named(lambda name: name.rpartition("::")[2] in _JOINS)


def _joins(evidence: Evidence) -> Mask:
    return _named_joins(evidence) & calls.is_called(evidence)


def _listed(shape: Shape) -> TensorList:
    first = shape.inputs[0] if shape.inputs else None
    return first if isinstance(first, TensorList) else TensorList((), 0)


def _joined_elements(shape: Shape) -> float:
    """Return the size of a join's result. Of a long list only the first tensor is known, and stands for the others."""
    listed = _listed(shape)
    sizes = [float(prod(dims)) for dims in Shape((listed,)).tensors]
    return sum(sizes) if len(listed.items) == listed.length else sum(sizes) * listed.length


def _appends(detailed: Evidence, joins: Ints) -> Ints:
    """Without lines, single out a loop by its shapes: other joins repeat theirs more often than those of a loop do."""
    shape = detailed.labels.shape[joins]
    counts = np.bincount(shape + 1)
    return joins[counts[shape + 1] <= 2 * np.median(counts[counts > 0])]


def _growth(detailed: Evidence, joins: Ints, elements: Floats) -> _Growth | None:
    step = detailed.recording.steps.containing(detailed.events.start_ns[joins])
    joins = joins[step == step.max(initial=0)]
    shape = detailed.labels.shape[joins]
    sizes = elements[shape]
    rounds = len(distinct(shape))
    if rounds < _LEAST_ROUNDS or sizes.max() < _LEAST_ELEMENTS or (np.diff(sizes) >= 0).mean() < _LEAST_GROWING:
        return None
    if calls.calls_a_step(detailed, joins) * detailed.step_count < _LEAST_ROUNDS:
        return None
    before, after = (
        detailed.labels.shapes[at] for at in shape[np.argsort(sizes, kind="stable")[[len(sizes) // 2, -1]]]
    )
    if not (before.tensors and after.tensors):
        return None
    is_list = _listed(after).length > _listed(before).length
    grown = np.maximum(detailed.shapes.largest[shape], 0)
    # Each round's largest input is an earlier round's result. Joins of unrelated tensors that get larger are not.
    if not is_list and np.isin(grown, sizes).mean() < _LEAST_GROWING - 1 / rounds and _listed(after).length <= 3:
        return None
    first, last = (max(one.tensors, key=prod) for one in (before, after))
    copies = float(elements[distinct(shape)].sum() / sizes.max())
    # The size of a long list is only an estimate, but its join is larger than its first tensor.
    least = float(grown.min()) if is_list else float(np.sort(grown)[len(grown) // 4])
    return _Growth(rounds, copies, first, last, is_list, _is_read(detailed, least, rounds)) if copies > 2 else None


def _is_read(detailed: Evidence, least: float, rounds: int) -> bool:
    """Tell whether the ops that compute get large tensors of many sizes too. Taking the last row is not that.

    The sizes need not be those of the joins, since attention may repeat a cache for several heads.
    """
    computes = calls.is_called(detailed) & ~_named_joins(detailed) & ~detailed.recording.of_kind(OpKind.VIEW)
    shapes = distinct(detailed.labels.shape[computes]).tolist()
    read = {prod(dims) for shape in shapes for dims in detailed.shapes.tensors[shape]}
    return sum(size > least for size in read) >= rounds / 3


def _advice(growth: _Growth, name: str) -> Advice:
    why, rounds = _APPENDED.cure, growth.rounds
    differing = [at for at, (a, b) in enumerate(zip(growth.first, growth.last, strict=False)) if a != b]
    dim = differing[0] if differing else 0
    if growth.is_read:
        index = ":, " * dim
        return replace(
            _APPENDED,
            cure=f"{why} Each of the {rounds:,} rounds reads the tensor, so allocate it once at its full length, "
            "write each new part into it, and read a slice.",
            before=f"for part in parts:\n    cache = torch.cat([cache, part], {dim})\n    out = use(cache)",
            after=f"cache, end = torch.empty(full_shape), 0\nfor part in parts:\n"
            f"    start, end = end, end + part.shape[{dim}]\n    cache[{index}start:end] = part\n"
            f"    out = use(cache[{index}:end])",
            caveats=("This is for tensors that need no gradient, as these did not.",),
        )
    if growth.is_list:
        join = "stack" if name == "stack" else "cat"
        loop = f"parts = []\nfor t in range({rounds}):\n    parts.append(step(t))\n"
        return replace(
            _APPENDED,
            title="A growing list is joined in every round",
            cure=f"{why} Move `{name}` after the loop, so that it joins the {dims_text(growth.last)} parts once.",
            before=f"{loop}    out = torch.{join}(parts)",
            after=f"{loop}out = torch.{join}(parts)",
        )
    return replace(
        _APPENDED,
        cure=f"{why} Append the {rounds:,} parts to a list, and join them once after the loop along dimension {dim}: "
        "with `torch.cat`, or with `torch.stack` if they do not have that dimension yet.",
        before=f"for t in range({rounds}):\n    out = torch.cat([out, step(t)], {dim})",
        after=f"parts = [out]\nfor t in range({rounds}):\n    parts.append(step(t))\nout = torch.cat(parts, {dim})",
    )
