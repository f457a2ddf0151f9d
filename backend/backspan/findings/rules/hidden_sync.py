from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.intervals import Intervals
from backspan.analysis.sums import group_by
from backspan.findings import device_waits
from backspan.findings.calls import op_name
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Ints, distinct, pick
from backspan.model.op_kinds import DeviceKind, OpKind
from backspan.model.recording import Kind
from backspan.model.units import duration

_WHY = "The device then sits idle while the host launches more."
_NUMBER = Advice(
    "hidden_sync",
    "An op makes the host wait for the device",
    "Reading a number, as `item` and `if tensor` do, waits until the device has finished. "
    f"{_WHY} Keep the value on the device, and read it once in many steps.",
    "total += loss.item()",
    "total += loss.detach()",
    ("The gain is what the host could have launched while it waited. Another wait soon after would take it back.",),
)
_MASK = replace(
    _NUMBER,
    cure=f"A boolean mask waits for the device, to learn the size of its result. {_WHY} Keep the full size, and choose "
    "the values with `torch.where`.",
    before="kept = x[x > 0].sum()",
    after="kept = torch.where(x > 0, x, 0).sum()",
)
_TO_HOST = replace(
    _NUMBER,
    cure=f"A copy to the host waits until the device has finished. {_WHY} Keep the results on the device, and fetch "
    "many at once.",
    before="results = [out.cpu() for out in outputs]",
    after="results = torch.stack(outputs).cpu()",
)
_TO_DEVICE = replace(
    _NUMBER,
    cure=f"A blocking copy to the device waits for all earlier work. {_WHY} Copy from pinned memory without blocking, "
    "and make constants on the device once.",
    before="x = x.to(device)",
    after="x = x.pin_memory().to(device, non_blocking=True)",
)
_HOST_INDEX = replace(
    _NUMBER,
    cure=f"Its index is a list or a tensor on the host, and copying that waits for all earlier work. {_WHY} Put the "
    "index on the device once.",
    before="picked = x[rows]",
    after="index = torch.as_tensor(rows, device=x.device)  # once, before the loop\npicked = x[index]",
)
_IN_OPTIMIZER = replace(
    _NUMBER,
    cure=f"The optimizer reads a number from the device, such as a step count or a learning rate. {_WHY} Torch's fused "
    "optimizers keep these on the device.",
    before="optimizer = torch.optim.AdamW(model.parameters(), lr=lr)",
    after="optimizer = torch.optim.AdamW(model.parameters(), lr=lr, fused=True)",
)
_IN_OP = replace(
    _NUMBER,
    cure=f"The op itself waits for the device, to learn a size or to check for an error. {_WHY} Call it on fewer and "
    "larger inputs, or in a form that needs neither: `output_size` for `repeat_interleave`, or "
    "`cholesky_ex` and its like in `torch.linalg`.",
    before="factor = torch.linalg.cholesky(matrix)",
    after="factor = torch.linalg.cholesky_ex(matrix).L",
)
# The cure depends on which torch op waited.
_BY_OP = {
    **dict.fromkeys(("item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"), _NUMBER),
    **dict.fromkeys(("nonzero", "where", "index", "masked_select", "index_put_", "_index_put_impl_"), _MASK),
}
_COPIES = ("to", "_to_copy", "copy_")


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if not evidence.on_device:
        return
    events, links, steps = evidence.events, evidence.links, evidence.recording.steps
    in_op = (events.kind == Kind.LAUNCH) & pick(events.kind == Kind.OP, links.ops.parent, False)
    in_op &= ~evidence.attribution.structure.roles.communicates
    blocks = in_op & evidence.recording.of_kind(DeviceKind.BLOCKING_CALL)
    if not blocks.any():
        return
    # A copy to the host waits in its own call, before the op synchronises.
    outermost = links.ops.outermost(evidence.recording.of_kind(OpKind.BUILT_IN))
    # The user cannot change what the backward pass of one of torch's own ops does.
    blocks &= ~pick(evidence.recording.of_kind(OpKind.BUILT_IN), pick(links.origin, links.node), False)
    ops = distinct(outermost[blocks & (outermost != NONE)])
    calls = in_op & evidence.recording.of_kind(DeviceKind.BLOCKING_CALL, DeviceKind.COPY_CALL) & np.isin(outermost, ops)
    kernels = Intervals.of(events, events.kind == Kind.KERNEL)
    waited_ns = np.bincount(
        np.searchsorted(ops, outermost[calls]),
        kernels.covered_ns(events.start_ns[calls], events.end_ns[calls]),
        len(ops),
    ).astype(np.int64)
    order = np.argsort(events.start_ns[ops], kind="stable")
    order = order[steps.containing(events.start_ns[ops[order]]) != NONE]
    ops, waited_ns = ops[order], waited_ns[order]
    if not len(ops):
        return
    # Blame each wait for the device's idle time from its end until the next long wait.
    end_ns, long_ns = events.end_ns[ops], events.start_ns[ops[waited_ns >= waited_ns.max() / 10]]
    until_ns = np.maximum(np.append(long_ns, steps.end_ns[-1])[np.searchsorted(long_ns, end_ns)], end_ns)
    data, busy = evidence.attribution.structure.activities.data, device_waits.busy(evidence)
    taken = Intervals.union(np.append(busy.start_ns, data.start_ns), np.append(busy.end_ns, data.end_ns))
    lost_ns = np.minimum(waited_ns, until_ns - end_ns - taken.covered_ns(end_ns, until_ns))
    site = np.where(
        links.node[ops] == NONE,
        evidence.labels.site[ops],
        pick(evidence.labels.site, pick(links.origin, links.node[ops])),
    )
    group, keys = group_by([site, events.name[ops]])
    most_us, each_ns = device_waits.idle_us(evidence, *device_waits.HOST_CAUSES), np.bincount(group, lost_ns)
    lost_us = np.minimum(device_waits.by_step(evidence, events.start_ns[ops], lost_ns), most_us)
    worst = [index for index in np.argsort(-each_ns)[:4].tolist() if each_ns[index] >= each_ns.max() / 5]
    facts = [
        f"`{evidence.recording.names[name]}`{f' at {evidence.place(at)}' if at != NONE else ''} synchronises "
        f"{evidence.how_often(group == index)}, and waits "
        f"{duration(waited_ns[group == index].sum() / evidence.step_count / 1e3)} for kernels."
        for index in worst
        for at, name in [keys[index]]
    ]
    facts.append(f"After such waits the device is idle for {evidence.part(float(lost_us.mean()))}.")
    at, name = keys[worst[0]]
    recoverable_us = evidence.overhead.typical_us(np.minimum(lost_us, most_us * device_waits.true_idle_share(evidence)))
    advice = _advice(evidence, ops[group == worst[0]], outermost)
    searched = evidence.recording.names[name] if at == NONE else None
    yield Candidate(advice, recoverable_us, facts, at, searched, fix=Fix(syncs=calls))


def _advice(evidence: Evidence, ops: Ints, outermost: Ints) -> Advice:
    name = op_name(evidence, ops)
    launches = evidence.links.launch[evidence.recording.of_kind(DeviceKind.COPY_TO_DEVICE)]
    sends = np.isin(ops, pick(outermost, launches)).mean() > 0.5
    if evidence.attribution.structure.activities.optimizer.cover(evidence.events.start_ns[ops]).all():
        advice = _IN_OPTIMIZER
    elif sends:
        advice = _HOST_INDEX if "index" in name else _TO_DEVICE
    else:
        advice = _TO_HOST if name in _COPIES else _BY_OP.get(name, _IN_OP)
    count = len(ops) / evidence.step_count
    return replace(
        advice, cure=f"`{name}` waits {f'{count:,.0f} times' if count >= 1.5 else 'once'} a step. {advice.cure}"
    )
