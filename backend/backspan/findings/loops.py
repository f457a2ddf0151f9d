"""Finds loops over slices, in which each node builds a full-size gradient for a small part of a tensor."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from backspan.findings import calls
from backspan.findings.evidence import Evidence, commonest
from backspan.model.columns import NONE, Mask, distinct, pick
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.shapes import Dims, dims_text

# Rotary embeddings and fused projections split a tensor into two to four parts, which should not count as a loop.
_LEAST_PARTS = 7
# Below this a gradient of the full size costs no more than the node itself.
_LEAST_ELEMENTS = 4096
# Without shapes, a loop must have many nodes, each much slower than its forward op and than a node on a small tensor.
_LEAST_RATIO, _LEAST_HOST_US, _LEAST_CALLS = 10, 40, 16


@dataclass(frozen=True)
class Cut:
    """How a loop divides a tensor."""

    whole: Dims
    part: Dims
    # The number of parts that are taken from one tensor in one pass.
    rounds: int
    is_even: bool

    @property
    def drops_dimensions(self) -> bool:
        return len(self.part) < len(self.whole)

    @property
    def dim(self) -> int | None:
        """The dimension that the loop runs along. It is None if the shapes fit several, or none."""
        whole, part = self.whole, self.part
        if len(part) == len(whole):
            fits = [at for at in range(len(whole)) if whole[at] != part[at]]
        else:
            fits = [at for at in range(len(whole)) if whole[:at] + whole[at + 1 :] == part]
        return fits[0] if len(fits) == 1 else None

    def index(self, text: str) -> str:
        """Return the subscript that applies `text` to the loop's dimension."""
        return ":, " * (self.dim or 0) + text


@dataclass
class Loop:
    # A mask over `Evidence.nodes`.
    nodes: Mask
    # None if shapes were not recorded.
    cut: Cut | None
    # The torch op that runs the loop, such as "pad_sequence". None if the loop is the user's own.
    inside: str | None = None
    # Whether a tensor of indexes chooses the parts.
    is_indexed: bool = False

    @property
    def tensor(self) -> str:
        return f"the {dims_text(self.cut.whole)} tensor" if self.cut else "the tensor"

    def alarm_share(self, evidence: Evidence) -> float:
        """Require a larger share from a short loop, since slicing out a few experts or layer outputs is ordinary."""
        return 0.1 if evidence.count(self.nodes) >= _LEAST_CALLS else 0.3


def find_loops(evidence: Evidence, *kinds: OpKind, is_write: bool, also_inside: tuple[str, ...]) -> Iterator[Loop]:
    """Yield the user's own loop, and the loops inside the torch ops `also_inside`, which the user can replace."""
    if evidence.count(evidence.nodes_of_kind(*kinds)) < _LEAST_PARTS:
        return
    for inside in (None, *also_inside):
        if loop := _find_loop(evidence, kinds, is_write, inside):
            yield loop


def _run_by(evidence: Evidence, kinds: tuple[OpKind, ...], inside: str | None) -> Mask:
    """Return the nodes of these kinds that the op `inside` made or, with None, that no loop inside an op made."""
    nodes, called = evidence.nodes_of_kind(*kinds), pick(calls.called_op(evidence), evidence.nodes.op)
    if inside:
        is_named = evidence.recording.named(lambda name: name.endswith(f"::{inside}"))
        return np.where(nodes, pick(is_named, called, False), False)
    # A node runs once in each pass over its graph, so count the ops that made them.
    makers = distinct(evidence.nodes.op[nodes & (called != NONE)])
    made = np.bincount(calls.called_op(evidence)[makers], minlength=len(evidence.events))
    return np.where(nodes, pick(made, called, 0) < _LEAST_PARTS, False)


def _find_loop(evidence: Evidence, kinds: tuple[OpKind, ...], is_write: bool, inside: str | None) -> Loop | None:
    named = _run_by(evidence, kinds, inside)
    if evidence.count(named) < _LEAST_PARTS:
        return None
    detailed = evidence.detailed
    if not detailed.recording.shapes:
        is_loop = _is_loop_by_times(evidence, named)
        return Loop(named, None, inside, _is_indexed(evidence, named)) if is_loop else None
    nodes, shapes = detailed.nodes, detailed.shapes
    whole_shape = nodes.gradient_shape if is_write else nodes.op_shape
    part = shapes.smallest[nodes.op_shape] if is_write else shapes.first[nodes.gradient_shape]
    whole = shapes.first[whole_shape]
    is_small = _run_by(detailed, kinds, inside) & (whole >= _LEAST_PARTS * part) & (whole >= _LEAST_ELEMENTS)
    if detailed.count(is_small) < _LEAST_PARTS:
        return None
    if detailed is evidence and not evidence.labels.sites:
        named = is_small
    else:
        # Take all such nodes at these sites: `x[:, t]` may create a second, full-size node, which the fix also removes.
        sites = [
            site
            for site, here in detailed.by_site(is_small)
            if inside or calls.calls_a_step(detailed, nodes.op[here]) > 2
        ]
        named &= np.isin(evidence.nodes.site, sites)
        is_small &= np.isin(nodes.site, sites)
    is_one_tensor = is_write or evidence.count(named & _sums(evidence)) >= _LEAST_PARTS - 1
    if evidence.count(named) < _LEAST_PARTS or not is_one_tensor:
        return None
    # The advice describes the loop on the line that the finding names.
    here = is_small & (nodes.site == evidence.costliest_site(evidence.in_nodes(named)))
    here = here if here.any() else is_small
    return Loop(named, _cut(detailed, here, is_write), inside, _is_indexed(detailed, here))


def _cut(detailed: Evidence, here: Mask, is_write: bool) -> Cut:
    nodes, shapes = detailed.nodes, detailed.shapes
    whole_shape, part_shape = (nodes.gradient_shape, nodes.op_shape)[:: 1 if is_write else -1]
    largest = commonest(whole_shape[here], shapes.first[whole_shape[here]].astype(np.int64))
    whole = shapes.tensors[largest][0]
    here = here & (whole_shape == largest)
    # The first part's gradient is not added to another, so those nodes count the tensors.
    tensors = 1 if is_write else max(detailed.count(here & ~_sums(detailed)), 1)
    parts = shapes.tensors[commonest(part_shape[here])]
    rounds = (
        round(len(distinct(nodes.op[here])) / detailed.step_count / tensors) if (nodes.op[here] != NONE).all() else 0
    )
    # The last part may be a remainder.
    is_even = len(distinct(part_shape[here])) <= 2
    return Cut(whole, parts[0] if parts else (), rounds or round(detailed.count(here) / tensors), is_even)


def _is_indexed(evidence: Evidence, nodes: Mask) -> bool:
    is_regular = evidence.nodes_of_kind(OpKind.SLICE, OpKind.IN_PLACE)
    return evidence.count(nodes & ~is_regular) > evidence.count(nodes) / 2


def _is_loop_by_times(evidence: Evidence, named: Mask) -> bool:
    count, backward_us = evidence.count(named), evidence.mean_us(evidence.in_nodes(named))
    if count < _LEAST_CALLS or backward_us < _LEAST_RATIO * evidence.mean_us(evidence.in_forward_ops(named)):
        return False
    if not evidence.on_device and backward_us < _LEAST_HOST_US * count:
        return False
    return _longest_run(evidence, named) >= _LEAST_PARTS


def _sums(evidence: Evidence) -> Mask:
    """Return the nodes whose gradient the engine adds to another, as for all but the first slice of a tensor."""
    if light := evidence.recording.light:
        return light.adds[evidence.nodes.event]
    parent = evidence.links.ops.parent
    is_sum = evidence.recording.of_kind(OpKind.ADD) & (parent != NONE)
    is_wrapped = evidence.nodes_of_kind(FrameworkKind.NODE_WRAPPER)
    # In traces from 2021 the sums lie outside the nodes.
    return np.where(is_wrapped, np.isin(evidence.nodes.event, parent[is_sum]), True)


def _longest_run(evidence: Evidence, named: Mask) -> int:
    """Return the largest number of consecutive nodes that add their gradient to another or write in place."""
    in_run = _sums(evidence) | evidence.nodes_of_kind(OpKind.IN_PLACE)
    breaks = np.flatnonzero(~np.concatenate([[False], in_run[named], [False]]))
    return int(np.diff(breaks).max()) - 1
