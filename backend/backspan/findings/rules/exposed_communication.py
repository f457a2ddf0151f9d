from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.attribution.charges import Rest
from backspan.analysis.attribution.collectives import ALL_REDUCE
from backspan.analysis.attribution.device_usage import DevicePart
from backspan.findings import device_waits
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Ints, distinct, pick, rows_of
from backspan.model.op_kinds import FrameworkKind
from backspan.model.recording import Kind
from backspan.model.schedule import Cause
from backspan.model.units import duration, size

_ALL_REDUCE = Advice(
    "exposed_communication",
    "Communication is not hidden behind compute",
    "If these are DDP's gradients, send them in 16 bits with `bf16_compress_hook`, which halves the bytes. Start your "
    "own all-reduces with `async_op=True`.",
    "model = DDP(model)",
    "model = DDP(model, gradient_as_bucket_view=True)\nmodel.register_comm_hook(None, bf16_compress_hook)",
    (
        "A collective's time includes waiting for the slowest rank. Only the traces of all ranks tell the two apart.",
        "The estimate is for hiding all of it, as far as there is compute to hide it behind.",
    ),
)
# DDP refuses the hook for bfloat16 unless torch has NCCL.
_ALL_REDUCE_ON_HOST = replace(
    _ALL_REDUCE,
    cure="If these are DDP's gradients, send them in 16 bits with `fp16_compress_hook`, which halves the bytes. Start "
    "your own all-reduces with `async_op=True`.",
    after="model = DDP(model, gradient_as_bucket_view=True)\nmodel.register_comm_hook(None, fp16_compress_hook)",
    caveats=(*_ALL_REDUCE.caveats, "Float16 rounds gradients below about 3e-8 to zero, and overflows above 65,504."),
)
_OTHER_COLLECTIVES = replace(
    _ALL_REDUCE,
    cure="Start each as early as its input allows, with `async_op=True`, and compute something else before waiting for "
    "it. Send less, in fewer messages or a smaller type.",
    before="dist.all_to_all_single(received, sent)\ndense = mlp(features)",
    after="work = dist.all_to_all_single(received, sent, async_op=True)\ndense = mlp(features)\nwork.wait()",
)
_ACCUMULATING = replace(
    _ALL_REDUCE,
    cure="If DDP reduces the gradients in each of the step's micro-batches, skip that in all but the last, with "
    "`no_sync`.",
    before="for batch in batches:\n    model(batch).sum().backward()",
    after="with model.no_sync():\n    for batch in batches[:-1]:\n        model(batch).sum().backward()\n"
    "model(batches[-1]).sum().backward()",
)
_MANY = replace(
    _ALL_REDUCE,
    cure="Each pays the network's latency, so join those that are ready together into one message. For gradients, DDP "
    "does that in buckets of `bucket_cap_mb`.",
    before="for tensor in tensors:\n    dist.all_reduce(tensor)",
    after="joined = torch.cat(tensors)\ndist.all_reduce(joined)\ntensors = joined.split([len(one) for one in tensors])",
)
# DDP's buckets hold 25 MiB, so it takes a very large model to fill this many.
_MANY_CALLS, _SMALL_BYTES = 100, 1 << 20
_SHARDED = replace(
    _ALL_REDUCE,
    cure="FSDP gathers each layer's parameters for both passes. Keep them after the forward pass if memory allows, and "
    "send them in 16 bits.",
    before="fully_shard(layer)",
    after="policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)\n"
    "fully_shard(layer, reshard_after_forward=False, mp_policy=policy)",
)


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    collectives = evidence.report.collectives
    if not collectives:
        return
    events, pieces = evidence.events, evidence.charges.rest == Rest.COMMUNICATION
    if evidence.on_device:
        exposed_us = device_waits.part_us(evidence, DevicePart.EXPOSED_COMMUNICATION)
        compute_us = device_waits.part_us(evidence, DevicePart.COMPUTE)
        # FSDP's copies are charged to communication too, but they are not collectives.
        communicates = evidence.attribution.structure.roles.communicates
        pieces &= pick(communicates, evidence.pieces.work, False) | pick(communicates, evidence.pieces.event, False)
        calls = evidence.pieces.work[pieces & pick(events.kind == Kind.KERNEL, evidence.pieces.work, False)]
        # A device that waits for the host is idle without its collectives too, which only the replay can tell.
        recoverable_us = evidence.overhead.typical_us(np.minimum(exposed_us, compute_us))
    else:
        exposed_us, calls = evidence.each_us(pieces), rows_of(evidence.recording.of_kind(FrameworkKind.HOST_COLLECTIVE))
        recoverable_us = min(evidence.true_us(pieces), evidence.true_us(evidence.charges.op != NONE))
    kind = max(
        {row.name for row in collectives}, key=lambda name: sum(row.us for row in collectives if row.name == name)
    )
    top = next(row for row in collectives if row.name == kind)
    total_us = sum(row.us for row in collectives if row.name == kind)
    calls_a_step = sum(row.calls for row in collectives if row.name == kind)
    most = max(row.bytes or 0 for row in collectives if row.name == kind)
    sized = f" The slowest moves {size(top.bytes)}." if top.bytes else ""
    facts = [
        f"Nothing is computed during {evidence.part(float(exposed_us.mean()))} of communication.",
        f"The costliest kind is {kind}: {round(calls_a_step, 1):,g} a step, in {duration(total_us)}.{sized}",
    ]
    name = evidence.recording.names[commonest(events.name[calls], events.duration_ns[calls])] if len(calls) else None
    is_many = kind == ALL_REDUCE and calls_a_step >= _MANY_CALLS and (top.bytes or 0) < _SMALL_BYTES
    advice = _MANY if is_many else _choose(evidence, kind, calls)
    cure = (
        f"A step makes {round(calls_a_step, 1):,g} {kind} calls{f' of up to {size(most)}' if most else ''}. "
        f"{advice.cure}"
    )
    fix = Fix(cause=Cause.COMMUNICATION, share=recoverable_us / max(evidence.overhead.typical_us(exposed_us), 1e-3))
    yield Candidate(replace(advice, cure=cure), recoverable_us, facts, name=name, timed_by="host", fix=fix)


def _choose(evidence: Evidence, kind: str, calls: Ints) -> Advice:
    if kind != ALL_REDUCE:
        return _SHARDED if evidence.recording.names_of_kind(FrameworkKind.SHARDING).any() else _OTHER_COLLECTIVES
    # A script that already uses `no_sync` communicates in only one pass for each update.
    passes = evidence.attribution.structure.activities.backward
    launch = evidence.links.launch[calls]
    start_ns = evidence.events.start_ns[np.where(launch == NONE, calls, launch)]
    reducing = distinct(np.searchsorted(passes.start_ns, start_ns[passes.cover(start_ns)], "right"))
    updates = int(np.count_nonzero(evidence.recording.of_kind(FrameworkKind.OPTIMIZER_STEP)))
    if len(reducing) >= 2 * max(updates, evidence.step_count):
        return _ACCUMULATING
    is_on_host = not evidence.on_device or not len(calls)
    return _ALL_REDUCE_ON_HOST if is_on_host else _ALL_REDUCE
