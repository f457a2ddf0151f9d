from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np

from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.captured import Unused
from backspan.model.columns import NONE, Ints, distinct, pick
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.recording import Kind

_ADVICE = Advice(
    "unused_gradients",
    "Gradients are computed that no optimizer uses",
    "",
    "optimizer = SGD(head.parameters(), lr=0.01)",
    "backbone.requires_grad_(False)\noptimizer = SGD(head.parameters(), lr=0.01)",
    (
        "If they were meant to be trained, add them to the optimizer instead.",
        "If you read these gradients, or clip by a norm that includes them, freezing changes the result.",
    ),
)


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    unused = evidence.detailed.recording.unused
    if unused is None:
        yield from _from_shapes(evidence)
    elif unused.tensors:
        yield from from_graph(evidence, unused)


def from_graph(evidence: Evidence, unused: Unused) -> Iterator[Candidate]:
    """Use the graph that the capture inspected in the first detail step.

    Each line is assumed to waste the same share of its backward time in the other steps.
    """
    detailed, shares = evidence.detailed, dict(unused.nodes)
    nodes, first = detailed.nodes, detailed.nodes.step == 0
    wasted = np.array([shares.get(number, 0) for number in detailed.events.sequence[nodes.event].tolist()]) * first
    own = detailed.node_of != NONE
    time_ns = np.bincount(detailed.node_of[own], detailed.pieces.duration_ns[own], len(nodes)) * (nodes.op != NONE)
    mean_us, true_us = {}, 0.0
    for site, here in detailed.by_site(wasted > 0):
        share = (time_ns * wasted)[here].sum() / max(time_ns[first & (nodes.site == site)].sum(), 1)
        backward = evidence.in_nodes((evidence.nodes.site == site) & (evidence.nodes.op != NONE))
        mean_us[site] = share * evidence.mean_us(backward)
        true_us += share * evidence.true_us(backward)
    if not mean_us:
        return
    part = unused.elements / max(unused.all_elements, 1)
    adding = evidence.in_nodes(evidence.nodes_of_kind(FrameworkKind.GRADIENT_ACCUMULATION))
    facts = [
        f"{unused.tensors:,} tensors get a gradient, but are in no optimizer and did not change. "
        f"They hold {unused.elements:,} of the {unused.all_elements:,} numbers that get one.",
        f"{np.count_nonzero(wasted):,} nodes work for them, for {evidence.part(sum(mean_us.values()))}.",
    ]
    advice = _advice(f"{unused.tensors:,} tensors", _module_of(detailed, nodes.op[wasted >= 1]))
    yield Candidate(advice, true_us + part * evidence.true_us(adding), facts, max(mean_us, key=mean_us.__getitem__))


def _from_shapes(evidence: Evidence) -> Iterator[Candidate]:
    """Infer unused gradients from the shapes in a torch.profiler trace.

    The wasted time is the rest of the backward pass after the last gradient whose shape occurs in an optimizer's op.
    """
    events, nodes, adds = evidence.events, evidence.nodes, evidence.nodes_of_kind(FrameworkKind.GRADIENT_ACCUMULATION)
    if not (evidence.recording.shapes and adds.any()) or evidence.attribution.detail is not None:
        return
    is_update = evidence.recording.of_kind(FrameworkKind.OPTIMIZER_STEP)
    in_update = evidence.attribution.structure.activities.optimizer.cover(events.start_ns) & (events.kind == Kind.OP)
    # The shapes of a long list of tensors are not kept, and a fused or flattened update shows none of them.
    is_plain = evidence.recording.of_kind(OpKind.BUILT_IN) & ~evidence.recording.of_kind(
        OpKind.MULTI_TENSOR, OpKind.FUSED
    )
    if not (is_update.any() and in_update.any()) or (in_update & ~is_plain).any():
        return
    updated = {dims for shape in distinct(events.shape[in_update]).tolist() for dims in evidence.shapes.tensors[shape]}
    is_foreign = np.array([bool(tensors) and tensors[0] not in updated for tensors in evidence.shapes.tensors])
    used = adds & ~is_foreign[nodes.gradient_shape]
    passes_ns, start_ns = evidence.attribution.structure.activities.backward.start_ns, events.start_ns[nodes.event]
    in_pass = np.searchsorted(passes_ns, start_ns, "right") - 1
    last_used_ns = np.full(len(passes_ns), NONE, np.int64)
    np.maximum.at(last_used_ns, in_pass[used], start_ns[used])
    tail = (pick(last_used_ns, in_pass) != NONE) & (start_ns > pick(last_used_ns, in_pass))
    if not (tail & adds).any():
        return
    backward = evidence.in_nodes(tail)
    facts = [
        f"{evidence.count(tail & adds):,.0f} gradients a step have shapes that no op of the optimizer has.",
        "After the last gradient that it does use, the backward pass goes on for "
        f"{evidence.part(evidence.mean_us(backward))}.",
    ]
    site = evidence.costliest_site(backward)
    caveat = "This is inferred from shapes. Code that updates them outside an optimizer would look the same."
    name = evidence.commonest_name(nodes.event[tail & adds]) if site == NONE else None
    advice = _advice(f"{evidence.count(tail & adds):,.0f} tensors", None)
    yield Candidate(advice, evidence.true_us(backward), facts, site, name, caveats=(caveat,), fix=Fix(backward))


def _module_of(detailed: Evidence, ops: Ints) -> str | None:
    """Name the innermost module that holds all the modules in which these ops ran, if there is one."""
    modules = [detailed.labels.modules[at] for at in distinct(pick(detailed.labels.module, ops)).tolist() if at != NONE]
    if len({module.root for module in modules}) != 1:
        return None
    paths = zip(*(module.path.split(".") for module in modules), strict=False)
    path = ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, paths))
    return f"{modules[0].root}.{path}" if path else modules[0].root


def _advice(tensors: str, module: str | None) -> Advice:
    where = f" The work that serves only them is in `{module}`." if module else ""
    cure = (
        f"{tensors} ask for gradients, but nothing updates them.{where} Freeze them with `requires_grad_(False)`, and "
        "the backward pass stops where training does."
    )
    return replace(_ADVICE, cure=cure)
