from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.device_usage import DevicePart
from backspan.findings import device_waits
from backspan.findings.candidate import NEVER, Advice, Candidate
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.columns import Mask, pick
from backspan.model.op_kinds import DeviceKind, NameKind, OpKind

KIND = "debug_switch"
# The time that turning a switch off could save, if the recording shows it, and the facts. None if it has no effect.
_Cost = tuple[float | None, list[str]] | None
_UNMEASURED = "This recording cannot show what the switch costs. Compare a run without it."


def _pieces_in(evidence: Evidence, ops: Mask) -> Mask:
    inside: Mask = pick(evidence.links.ops.inside(ops), evidence.pieces.event, False)
    return inside


def _unmeasured(evidence: Evidence) -> _Cost:
    return None, []


def _on_a_device(evidence: Evidence) -> _Cost:
    return (None, []) if evidence.on_device else None


def _layers(*kinds: NameKind, on_device: bool) -> Callable[[Evidence], _Cost]:
    def cost(evidence: Evidence) -> _Cost:
        us = evidence.mean_us(_pieces_in(evidence, evidence.recording.of_kind(*kinds)))
        if evidence.on_device != on_device or not us:
            return None
        return None, [f"The layers that it affects take {evidence.part(us)}."]

    return cost


def _blocked_launches(evidence: Evidence) -> _Cost:
    """The host and the device take turns, so the shorter of their times could hide behind the longer."""
    if not evidence.on_device:
        return None
    idle_us = device_waits.idle_us(evidence, *device_waits.HOST_CAUSES)
    busy_us = np.array(evidence.report.steps.each_us) - device_waits.part_us(evidence, DevicePart.IDLE)
    gain_us = np.minimum(idle_us * device_waits.true_idle_share(evidence), busy_us)
    fact = f"The device waits for the host for {evidence.part(float(idle_us.mean()))}."
    return evidence.overhead.typical_us(gain_us), [fact]


def _uncached_memory(evidence: Evidence) -> _Cost:
    if not evidence.on_device:
        return None
    frees = evidence.recording.of_kind(DeviceKind.FREE_CALL)
    count = np.count_nonzero(frees) / evidence.step_count
    return None, [f"The driver frees memory {count:,.0f} times a step, and waits for the device each time."]


def _filled_memory(evidence: Evidence) -> _Cost:
    """In deterministic mode every new tensor is filled, inside the op that allocates it."""
    recording = evidence.recording
    fills = recording.of_kind(OpKind.FILL) & pick(
        recording.of_kind(OpKind.ALLOCATION), evidence.links.ops.parent, False
    )
    if not fills.any():
        return None, []
    if evidence.on_device:
        each_us = evidence.each_us(_pieces_in(evidence, fills))
    else:
        # The host's time is not cut into pieces at the ops inside another.
        each_us = device_waits.by_step(evidence, evidence.events.start_ns[fills], evidence.events.duration_ns[fills])
    fact = f"Filling new tensors takes {evidence.part(float(each_us.mean()))}. The algorithms may cost more."
    return evidence.overhead.typical_us(each_us), [fact]


@dataclass(frozen=True)
class _Switch:
    title: str
    cure: str
    before: str
    after: str
    cost: Callable[[Evidence], _Cost]
    explains: tuple[str, ...] = ()


def _variable(
    name: str, value: str, effect: str, cost: Callable[[Evidence], _Cost], explains: tuple[str, ...] = ()
) -> _Switch:
    cure = f"{effect} Unset it unless you are debugging. A shell, a job script or the program may have set it."
    return _Switch(f"{name} is set", cure, f"{name}={value} python train.py", "python train.py", cost, explains)


_BLOCKS = "Every launch waits for its kernel to end, so the host never runs ahead of the device."
_RUNS_EAGERLY = "Functions under `torch.compile` run uncompiled."
_SWITCHES = {
    "cuda_launch_blocking": _variable("CUDA_LAUNCH_BLOCKING", "1", _BLOCKS, _blocked_launches, ("launch_bound",)),
    "hip_launch_blocking": _variable("HIP_LAUNCH_BLOCKING", "1", _BLOCKS, _blocked_launches, ("launch_bound",)),
    "no_memory_caching": _variable(
        "PYTORCH_NO_CUDA_MEMORY_CACHING", "1", "Every tensor is allocated and freed by the driver.", _uncached_memory
    ),
    "distributed_debug": _variable(
        "TORCH_DISTRIBUTED_DEBUG", "DETAIL", "The ranks compare their arguments before every collective.", _unmeasured
    ),
    "dynamo_disabled": _variable("TORCHDYNAMO_DISABLE", "1", _RUNS_EAGERLY, _unmeasured),
    "compile_disabled": _variable("TORCH_COMPILE_DISABLE", "1", _RUNS_EAGERLY, _unmeasured),
    "deterministic": _Switch(
        "Deterministic algorithms are on",
        "Some ops use slower algorithms, and new tensors are filled before use. If runs need not repeat bit for bit, "
        "turn it off. If they must, turn off only the filling, which a correct program does not need.",
        "torch.use_deterministic_algorithms(True)",
        "torch.use_deterministic_algorithms(True)\ntorch.utils.deterministic.fill_uninitialized_memory = False",
        _filled_memory,
    ),
    "cudnn_deterministic": _Switch(
        "cuDNN is limited to deterministic algorithms",
        "The fastest algorithms for a convolution's gradients are often not deterministic. Allow them unless runs "
        "must repeat bit for bit.",
        "torch.backends.cudnn.deterministic = True",
        "torch.backends.cudnn.deterministic = False",
        _layers(OpKind.CONVOLUTION, on_device=True),
    ),
    "cudnn_disabled": _Switch(
        "cuDNN is turned off",
        "Convolutions and recurrent layers use torch's fallback kernels. Turn it on, and off only around the layer "
        "that needs that.",
        "torch.backends.cudnn.enabled = False",
        "with torch.backends.cudnn.flags(enabled=False):\n    output = layer(x)",
        _layers(OpKind.CONVOLUTION, OpKind.RECURRENT, on_device=True),
    ),
    "mkldnn_disabled": _Switch(
        "oneDNN (mkldnn) is turned off",
        "Convolutions and recurrent layers use torch's fallback kernels, which are usually slower. Turn it on again.",
        "torch.backends.mkldnn.enabled = False",
        "torch.backends.mkldnn.enabled = True",
        _layers(OpKind.CONVOLUTION, OpKind.RECURRENT, on_device=False),
    ),
    "sync_debug": _Switch(
        "CUDA's sync debug mode is on",
        "Every op that waits for the device also builds a warning. Turn it off once you have found those ops.",
        'torch.cuda.set_sync_debug_mode("warn")',
        'torch.cuda.set_sync_debug_mode("default")',
        _on_a_device,
    ),
    "tracemalloc": _Switch(
        "tracemalloc is tracing",
        "Python records a traceback for every object that it allocates, which slows all Python code. Stop it once "
        "you have your snapshot.",
        "tracemalloc.start()",
        "tracemalloc.stop()",
        _unmeasured,
    ),
}


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    for seen in {one.name: one for one in evidence.recording.observed.state.switches}.values():
        if (switch := _SWITCHES.get(seen.name)) and (cost := switch.cost(evidence)):
            advice = Advice(KIND, switch.title, switch.cure, switch.before, switch.after, explains=switch.explains)
            us, facts = cost
            facts = ["It was on in the measured steps.", *facts]
            if us is None or us < 0.03 * evidence.step_us:
                yield Candidate(advice, None, facts, alarm_share=NEVER, caveats=(_UNMEASURED,), at=seen.site)
            else:
                yield Candidate(advice, us, facts, at=seen.site)
