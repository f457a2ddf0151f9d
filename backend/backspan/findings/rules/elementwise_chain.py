from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from backspan.analysis.attribution.phases import Phase
from backspan.findings import calls, device_waits
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.overhead import Floats
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Ints, Mask, pick, rows_of
from backspan.model.op_kinds import OpKind
from backspan.model.recording import Kind
from backspan.model.shapes import dims_text

_WHY = "Each op in a chain reads and writes whole tensors for very little arithmetic."
_FUNCTION = Advice(
    "elementwise_chain",
    "Chains of elementwise ops are bound by memory",
    "",
    "def activation(x):\n    return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.045 * x**3)))",
    "@torch.compile\ndef activation(x):\n    return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.045 * x**3)))",
    ("The estimate takes up to eight ops to cost two once fused. A trace does not show that each feeds the next.",),
)
_LEAST_OPS, _MOST_FUSED, _MOST_RATIO = 4, 8, 4
# A shorter kernel or op is bound by its launch, or works on tensors that fit in a cache.
_LEAST_KERNEL_NS, _LEAST_OP_NS = 10_000, 200_000
# On a CPU the compiler's gain is smaller and less certain, so it takes these shares of the step to list and to alarm.
_HOST_LEAST, _HOST_ALARM = 0.2, 0.5


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    work, host, step, is_fusable = _on_device(evidence) if evidence.on_device else _on_host(evidence)
    is_fusable &= np.isin(
        evidence.attribution.phases.at(pick(evidence.events.start_ns, host)), (Phase.FORWARD, Phase.BACKWARD)
    )
    # Ops on the same tensors take about as long as each other.
    is_unlike = np.abs(np.diff(np.log(evidence.events.duration_ns[work] + 1), prepend=0)) > np.log(_MOST_RATIO)
    chain = np.cumsum(~is_fusable | is_unlike | (np.diff(step, prepend=NONE) != 0) | ~np.roll(is_fusable, 1))
    length = np.bincount(chain, is_fusable)[chain] if len(chain) else np.zeros(0)
    long = is_fusable & (length >= _LEAST_OPS)
    if not long.any():
        return
    time_ns = evidence.events.duration_ns[work[long]]
    saved_us: Floats = (
        np.bincount(step[long], time_ns * (1 - 2 / np.minimum(length[long], _MOST_FUSED)), evidence.step_count) / 1e3
    )
    if not evidence.on_device and saved_us.mean() < _HOST_LEAST * evidence.report.steps.mean_us:
        return
    node = pick(evidence.links.node, host[long])
    ops = np.where(node == NONE, host[long], pick(evidence.links.origin, node))
    site = commonest(pick(evidence.labels.site, ops), time_ns)
    facts = [
        f"{evidence.count(long):,.0f} elementwise {'kernels' if evidence.on_device else 'ops'} a step run in chains of "
        f"up to {length[long].max():.0f}, and take {evidence.part(time_ns.sum() / evidence.step_count / 1e3)}."
    ]
    name = evidence.recording.names[commonest(evidence.events.name[work[long]], time_ns)] if site == NONE else None
    advice = _advice(evidence, ops[(pick(evidence.labels.site, ops) == site) & (ops != NONE)], site)
    us, alarm_share = evidence.overhead.typical_us(saved_us), 0.1 if evidence.on_device else _HOST_ALARM
    fix = Fix(np.isin(evidence.pieces.work, work[long])) if evidence.on_device else None
    yield Candidate(advice, us, facts, site, name, alarm_share, timed_by=evidence.attribution.clock, fix=fix)


def _advice(evidence: Evidence, ops: Ints, site: int) -> Advice:
    """`ops` are the forward ops behind the chains on the costliest line."""
    called = pick(calls.called_op(evidence), ops)
    called = called[called != NONE]
    if not len(called):
        return replace(_FUNCTION, cure=f"{_WHY} Fuse them with `torch.compile`.")
    tensors = evidence.shapes.tensors[commonest(evidence.labels.shape[called])]
    largest = max(tensors, key=prod, default=())
    on = f" on {dims_text(largest)} tensors" if largest else ""
    detailed = evidence.detailed
    is_elementwise = calls.is_called(detailed) & detailed.recording.of_kind(OpKind.ELEMENTWISE)
    traced = rows_of(is_elementwise & (detailed.labels.site == site) & (site != NONE))
    module = commonest(evidence.labels.module[called])
    if module != NONE and len(traced) and calls.in_torch_module(detailed, traced).all():
        return replace(
            _FUNCTION,
            cure=f"{_WHY} These ops{on} are inside torch's {evidence.labels.modules[module].type}, so compile that "
            "module, or the model around it.",
            before="out = module(x)",
            after="module.compile()  # once, before the loop\nout = module(x)",
        )
    counts = np.bincount(evidence.events.name[called])
    names = [evidence.recording.names[at].rpartition("::")[2] for at in np.argsort(-counts)[:3].tolist() if counts[at]]
    cure = f"{_WHY} Fuse the code that calls {', '.join(f'`{name}`' for name in names)}{on} with `torch.compile`."
    return replace(_FUNCTION, cure=cure)


def _on_device(evidence: Evidence) -> tuple[Ints, Ints, Ints, Mask]:
    """Return the device work in stream order, with its host event, its step, and whether it can be fused."""
    pieces = evidence.pieces
    rows = rows_of(pieces.work != NONE)
    rows = rows[np.argsort(pieces.work[rows])]
    work, host = pieces.work[rows], pieces.event[rows]
    is_fusable = evidence.recording.of_kind(OpKind.ELEMENTWISE)[work] & (pieces.duration_ns[rows] >= _LEAST_KERNEL_NS)
    is_fusable &= (evidence.charges.op[rows] != NONE) & ~pick(
        evidence.attribution.structure.roles.is_compiled, host, False
    )
    return work, host, pieces.step[rows], is_fusable & device_waits.delays_queue(evidence)[rows]


def _on_host(evidence: Evidence) -> tuple[Ints, Ints, Ints, Mask]:
    events, structure = evidence.events, evidence.attribution.structure
    is_built_in = (events.kind == Kind.OP) & evidence.recording.of_kind(OpKind.BUILT_IN)
    rows = rows_of(
        is_built_in & ~pick(is_built_in, evidence.links.ops.parent, False) & (events.duration_ns >= _LEAST_OP_NS)
    )
    step = evidence.recording.steps.containing(events.start_ns[rows])
    rows, step = rows[step != NONE], step[step != NONE]
    is_fusable = evidence.recording.of_kind(OpKind.ELEMENTWISE)[rows] & ~structure.roles.is_compiled[rows]
    for other in (structure.activities.optimizer, structure.activities.data):
        is_fusable &= ~other.cover(events.start_ns[rows])
    # The autograd engine sums gradients by itself, so the user cannot fuse those ops.
    is_fusable &= ~pick(evidence.links.is_node, evidence.links.ops.parent[rows], False)
    return rows, rows, step, is_fusable
