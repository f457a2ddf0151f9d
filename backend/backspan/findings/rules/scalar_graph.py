import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.attribution.charges import Rest
from backspan.analysis.intervals import Intervals
from backspan.analysis.sums import group_by
from backspan.findings import calls, device_waits
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.host_gaps import LONG_NS
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Mask, pick
from backspan.model.op_kinds import OpKind
from backspan.model.units import duration

_WHY = "Each node costs microseconds of bookkeeping and does almost no arithmetic."
_INDEXING = Advice(
    "scalar_graph",
    "The graph is made of scalar nodes",
    "",
    "parts = []\nfor i, dx in zip(index, offsets):\n    parts.append(y[i] + slope[i] * dx)\nout = torch.stack(parts)",
    "out = y[index] + slope[index] * offsets",
    ("A loop in which each round needs the last cannot be vectorised. Batch what is independent, or compile it.",),
    explains=("launch_bound", "python_time"),
)
# Pairs of the most elements in a node's gradient and the fewest such nodes per step. Either pair triggers the rule.
_LIMITS = ((256, 200), (16, 50))
_MOST_INPUT_ELEMENTS = 1 << 17
# A line must run one kind of node this often to be a loop.
_LEAST_ROUNDS = 16
# All of a line's nodes count as tiny if the tiny ones take this share of its backward time.
_LEAST_TIME = 0.5
# This exception is about torch's `select` ops alone, which are what `x[i]` runs.
_SELECT = re.compile("SelectBackward")
# Without shapes, the rule fires only on a very large graph of very quick nodes.
_LEAST_NODES_WITHOUT_SHAPES, _MOST_HOST_NS = 1500, 40_000
_MOST_LIGHT_NS = 200_000


@rule(Evidence, wins_ties=True, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    for most_elements, least_nodes in _LIMITS:
        tiny = (
            _tiny_nodes(evidence, most_elements) if len(evidence.nodes) >= least_nodes * evidence.step_count else None
        )
        if tiny is not None and evidence.count(tiny) >= least_nodes:
            yield _candidate(evidence, tiny, most_elements)
            return


def _candidate(evidence: Evidence, tiny: Mask, most_elements: int) -> Candidate:
    backward = evidence.in_nodes(tiny)
    own, share = backward | evidence.in_forward_ops(tiny), np.count_nonzero(tiny) / len(tiny)
    if evidence.on_device:
        idle_us = device_waits.idle_us(evidence, *device_waits.HOST_CAUSES) * device_waits.true_idle_share(evidence)
        recoverable_us = evidence.true_us(own) + share * evidence.overhead.typical_us(idle_us)
    else:
        between = (evidence.charges.rest == Rest.PYTHON) & (evidence.pieces.duration_ns < LONG_NS)
        between |= evidence.charges.rest == Rest.ENGINE
        recoverable_us = (1 - share) * evidence.true_us(own) + share * evidence.true_us(own | between)
    # Most of these ops launch nothing, so their cost on a device's clock is the host's time.
    fix = Fix(own, host=_with_their_ops(evidence, tiny), share=1) if evidence.on_device else Fix(own | between)
    sized = (
        f"are in a loop that works on at most {most_elements} numbers at a time"
        if evidence.detailed.recording.shapes
        else "do almost nothing"
    )
    each_us = float(evidence.events.duration_ns[evidence.nodes.event[tiny]].mean()) / 1e3
    facts = [
        f"{evidence.count(tiny):,.0f} of the step's {len(tiny) / evidence.step_count:,.0f} backward nodes {sized}. "
        f"Each takes {duration(each_us)} on the host.",
        f"With their forward ops they take {evidence.part(evidence.mean_us(own))}, not counting the time between them.",
    ]
    site = evidence.costliest_site(backward)
    name = evidence.commonest_name(evidence.nodes.event[tiny]) if site == NONE else None
    advice = _advice(evidence, tiny & (evidence.nodes.site == site) if site != NONE else tiny)
    return Candidate(advice, recoverable_us, facts + evidence.other_sites(backward), site, name, fix=fix)


def _with_their_ops(evidence: Evidence, nodes: Mask) -> Intervals:
    events = np.append(evidence.nodes.event[nodes], evidence.nodes.op[nodes & (evidence.nodes.op != NONE)])
    return Intervals.union(evidence.events.start_ns[events], evidence.events.end_ns[events])


def _advice(evidence: Evidence, here: Mask) -> Advice:
    """Choose the cure by what the loop on the costliest line does: call layers, index, or only compute."""
    count = f"{evidence.count(here):,.0f} nodes"
    ops = evidence.nodes.op[here]
    if pick(evidence.recording.of_kind(OpKind.PRODUCT, OpKind.CONVOLUTION), ops, False).any():
        return replace(
            _INDEXING,
            cure=f"{_WHY} This line makes {count}, with layers or products on one small input at a time. Stack the "
            "inputs, and run them as one batch.",
            before="out = torch.stack([layer(row) for row in x])",
            after="out = layer(x)",
        )
    if (picks := evidence.count(here & evidence.nodes_named(_SELECT))) >= _LEAST_ROUNDS:
        return replace(
            _INDEXING,
            cure=f"{_WHY} This line makes {count}, of which {picks:,.0f} pick an element or a row. Index once with a "
            "tensor of all the indexes, and compute on whole tensors. With only a few inputs, try forward mode: "
            "`backspan bench` times both.",
        )
    return replace(
        _INDEXING,
        cure=f"{_WHY} This line makes {count}, such as `{evidence.commonest_name(evidence.nodes.event[here])}`. Run "
        "the rounds together, with ops on whole tensors or with `torch.vmap`. If each needs the last, compile the "
        "loop's body with `torch.compile`, or try forward mode: `backspan bench` times it.",
        before="out = torch.stack([f(row) for row in x])",
        after="out = torch.vmap(f)(x)",
        caveats=("A running sum or product needs no loop: see `cumsum` and `cumprod`.",),
    )


def _tiny_nodes(evidence: Evidence, most_elements: int) -> Mask | None:
    detailed = evidence.detailed
    if not detailed.recording.shapes:
        quick = (evidence.events.duration_ns[evidence.nodes.event] <= _MOST_HOST_NS) & _outside_recurrent_layers(
            evidence
        )
        is_sure = (
            not evidence.on_device and evidence.count(quick) >= _LEAST_NODES_WITHOUT_SHAPES and quick.mean() > 0.95
        )
        return np.asarray(quick) if is_sure else None
    nodes, shapes, own = detailed.nodes, detailed.shapes, _outside_recurrent_layers(detailed)
    tiny: Mask = (shapes.largest[nodes.gradient_shape] <= most_elements) & own
    # Selecting one element of a large tensor is typical of a scalar loop. Reducing a large tensor to a scalar is not.
    picks = detailed.nodes_named(_SELECT)
    tiny &= picks | (shapes.largest[nodes.op_shape] <= _MOST_INPUT_ELEMENTS)
    time_ns = detailed.events.duration_ns[nodes.event]
    if detailed.recording.light:
        # Inputs that need no gradient have no shapes, so only its time shows that a node reads a large one.
        kind = group_by([nodes.site, nodes.name])[0]
        tiny &= picks | (np.bincount(kind, time_ns <= _MOST_LIGHT_NS)[kind] > np.bincount(kind)[kind] / 2)
    sites = [
        site
        for site, here in detailed.by_site(tiny)
        if _rounds(detailed, here) >= _LEAST_ROUNDS
        and (site == NONE or time_ns[here].sum() >= _LEAST_TIME * time_ns[own & (nodes.site == site)].sum())
    ]
    return np.where(
        tiny if detailed is evidence else _outside_recurrent_layers(evidence),
        np.isin(evidence.nodes.site, sites),
        False,
    )


def _rounds(detailed: Evidence, here: Mask) -> float:
    """Count the user's calls that made the commonest node. One call of a deep torch module is no loop of theirs."""
    nodes = detailed.nodes
    return calls.calls_a_step(detailed, nodes.op[here & (nodes.name == commonest(nodes.name[here]))])


def _outside_recurrent_layers(evidence: Evidence) -> Mask:
    # The loop inside a recurrent layer is the framework's own.
    is_recurrent = evidence.links.ops.inside(evidence.recording.of_kind(OpKind.RECURRENT))
    return pick(~is_recurrent, evidence.nodes.op, False)
