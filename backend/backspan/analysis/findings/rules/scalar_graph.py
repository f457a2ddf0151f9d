from collections.abc import Iterator

import numpy as np

from backspan.analysis.charges import Rest
from backspan.analysis.findings import waits
from backspan.analysis.findings.case import Case
from backspan.analysis.findings.lead import Advice, Lead
from backspan.analysis.findings.pauses import LONG_NS
from backspan.recording import NONE, Mask
from backspan.units import duration

ADVICE = Advice(
    "scalar_graph",
    "The graph is made of scalar nodes",
    "Each node costs microseconds of bookkeeping and does almost no arithmetic. Replace the Python loop with ops on "
    "whole tensors, or with `torch.vmap`. With only a few inputs, try forward mode: `backspan bench` times both.",
    "parts = []\nfor i, dx in zip(index, offsets):\n    parts.append(y[i] + slope[i] * dx)\nout = torch.stack(parts)",
    "out = y[index] + slope[index] * offsets",
    ("A loop in which each round needs the last cannot be vectorised. Batch what is independent, or compile it.",),
    explains=("launch_bound", "python_time"),
)
_MOST_ELEMENTS, _MOST_INPUT_ELEMENTS = 64, 4096
_LEAST_NODES = 200
# With no shapes, only a very large graph of very quick nodes tells.
_LEAST_UNSEEN_NODES, _MOST_HOST_NS = 1500, 40_000


def find(case: Case) -> Iterator[Lead]:
    tiny = _tiny_nodes(case) if len(case.nodes) >= _LEAST_NODES * case.step_count else None
    if tiny is None or case.count(tiny) < _LEAST_NODES:
        return
    backward = case.in_nodes(tiny)
    own, share = backward | case.making(tiny), np.count_nonzero(tiny) / len(tiny)
    if case.on_device:
        idle_us = waits.device_us(case, *waits.HOST_CAUSES) * waits.true_idle_share(case)
        recoverable_us = case.true_us(own) + share * case.overhead.typical_us(idle_us)
    else:
        between = (case.charges.rest == Rest.PYTHON) & (case.pieces.duration_ns < LONG_NS)
        between |= case.charges.rest == Rest.ENGINE
        recoverable_us = (1 - share) * case.true_us(own) + share * case.true_us(own | between)
    sized = f"work on at most {_MOST_ELEMENTS} numbers" if case.detailed.recording.shapes else "do almost nothing"
    each_us = float(case.events.duration_ns[case.nodes.event[tiny]].mean()) / 1e3
    evidence = [
        f"{case.count(tiny):,.0f} of the step's {len(tiny) / case.step_count:,.0f} backward nodes {sized}. "
        f"Each takes {duration(each_us)} on the host.",
        f"With their forward ops they take {case.part(case.mean_us(own))}, not counting the time between them.",
    ]
    site = case.costliest_site(backward)
    name = case.commonest_name(case.nodes.event[tiny]) if site == NONE else None
    yield Lead(ADVICE, recoverable_us, evidence + case.other_sites(backward), site, name)


def _tiny_nodes(case: Case) -> Mask | None:
    detailed = case.detailed
    if not detailed.recording.shapes:
        quick: Mask = case.events.duration_ns[case.nodes.event] <= _MOST_HOST_NS
        return (
            quick if not case.on_device and case.count(quick) >= _LEAST_UNSEEN_NODES and quick.mean() > 0.95 else None
        )
    nodes, shapes = detailed.nodes, detailed.shapes
    tiny: Mask = (shapes.largest[nodes.gradient_shape] <= _MOST_ELEMENTS) & (nodes.op != NONE)
    # Picking a number out of a large tensor is part of such a loop, and reducing one is not.
    picks = detailed.recording.names_that(lambda name: "SelectBackward" in name)[nodes.name]
    tiny &= picks | (shapes.largest[nodes.op_shape] <= _MOST_INPUT_ELEMENTS)
    if detailed is case:
        return tiny
    sites = [site for site, here in detailed.by_site(nodes.op != NONE) if tiny[here].mean() > 0.7]
    return np.where(case.nodes.op != NONE, np.isin(case.nodes.site, sites), False)
