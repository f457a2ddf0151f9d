"""Reports what a recording lacks, and how to record it."""

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import Rest
from backspan.analysis.attribution.links import launches_kernel
from backspan.model.columns import NONE
from backspan.model.notices import Notice, notices
from backspan.model.op_kinds import DeviceKind, FrameworkKind
from backspan.model.recording import Kind, Recording
from backspan.model.report import Level

_OWN = "`backspan run` or `backspan.profile`"
_LIGHT = (
    "These steps were recorded lightly, without torch's profiler: Backspan timed each line and each backward node. A "
    "line's forward time is split evenly among its ops that make a node, and that of other ops counts as Python. "
    "Nested ops, FLOPs, memory, kernels, other threads and the shapes of tensors that need no gradient are left out, "
    "with the findings that need them. `--recording full` records all that, at about 17 kB for each node of each step."
)
# A difference below this is the normal error in aligning the device's clock with the host's.
_SKEW_NS = 100_000


def find_levels(attribution: Attribution) -> list[Level]:
    recording = attribution.detailed.structure.recording
    is_own = attribution.detail is not None

    def flag(name: str) -> str:
        if recording.light:
            return "`--recording full`"
        return "a run that lasts until its detail steps" if is_own else f"`{name}=True`"

    return [
        Level("ops", bool((recording.events.kind == Kind.OP).any()), "`ProfilerActivity.CPU`"),
        Level("kernels", attribution.clock == "device", "a GPU" if is_own else _way_to_kernels(recording)),
        Level("shapes and FLOPs", bool(recording.shapes) and not recording.light, flag("record_shapes")),
        Level("memory", attribution.with_memory.structure.recording.allocations is not None, flag("profile_memory")),
        Level("functions", attribution.level != "op", "`with_stack=True`"),
        Level("modules", is_own or bool(attribution.labels.modules), "`with_stack=True`, from torch 1.11 on"),
        Level("lines", attribution.level == "line", _OWN),
        Level("saved for backward", recording.saved is not None, f"{_OWN}, with a backward pass in the detail steps"),
    ]


def _way_to_kernels(recording: Recording) -> str:
    if recording.unread_device_work:
        return "a device whose work Backspan can read"
    return (
        f"`ProfilerActivity.{recording.accelerator}`" if recording.accelerator else "`ProfilerActivity.CUDA`, on a GPU"
    )


def lacks_its_device(attribution: Attribution) -> bool:
    """Return whether the ops ran on a device whose work was not recorded. Their host time is then only the launch."""
    recording, links = attribution.structure.recording, attribution.structure.links
    events = recording.events
    if attribution.clock == "device":
        return False
    if recording.light:
        return recording.light.on_device
    # The autograd engine has threads of its own only when there is a device.
    on_engine = recording.lanes_of(links.is_node) & ~recording.lanes_of((events.kind == Kind.OP) & (links.node == NONE))
    return bool(
        (on_engine.any() and links.is_maker.any())
        or recording.accelerator
        or recording.unread_device_work
        or launches_kernel(recording).any()
        or recording.names_of_kind(DeviceKind.NEEDS_DEVICE).any()
        or (recording.allocations is not None and recording.allocations.on_device.any())
    )


def lacks_its_backward(attribution: Attribution) -> bool:
    """Return whether an optimizer ran although the trace has hardly any of the nodes that the ops made."""
    recording, links = attribution.structure.recording, attribution.structure.links
    made, ran = np.count_nonzero(links.is_maker), np.count_nonzero(links.is_node)
    if made < 20 or ran > made / 20:
        return False
    return bool(recording.names_of_kind(FrameworkKind.OPTIMIZER_STEP).any())


def is_ratio_known(attribution: Attribution) -> bool:
    """Return whether the backward phase holds the whole backward pass, so that it can be compared with the forward."""
    return not (attribution.structure.activities.has_manual_backward or lacks_its_backward(attribution))


def find_gaps(attribution: Attribution) -> list[Notice]:
    """Return warnings about the events and the detail that a trace lacks."""
    missing = [*_missing_forward(attribution), *_missing_backward(attribution), *_missing_device_work(attribution)]
    return [*_missing_levels(attribution), *notices("missing_events", missing)]


def _missing_levels(attribution: Attribution) -> list[Notice]:
    recording = attribution.structure.recording
    if not (recording.events.kind == Kind.OP).any():
        text = "No host ops were recorded, so nothing is linked to an op or phase. Add ProfilerActivity.CPU."
        return [Notice("missing_events", text)]
    if recording.light:
        return [Notice("light_recording", _LIGHT)]
    if attribution.detail is not None:
        return []
    gaps = {
        "op": [f"This trace has no stacks. `with_stack=True` gives functions and modules, and {_OWN} exact lines."],
        "function": [f"This trace has functions but no lines, and numbers its modules. {_OWN} records both exactly."],
        "line": [],
    }[attribution.level]
    if not recording.shapes:
        gaps.append("Input shapes were not recorded. Pass record_shapes=True to torch.profiler.")
    return notices("missing_detail", gaps)


def _missing_forward(attribution: Attribution) -> list[str]:
    charges = attribution.ledger.charges
    duration_ns = charges.pieces.duration_ns
    unlinked_ns = duration_ns[charges.rest == Rest.UNLINKED].sum()
    backward_ns = duration_ns[charges.is_backward & (charges.pieces.rest == NONE)].sum()
    if unlinked_ns <= 0.01 * backward_ns:
        return []
    return [
        f"{unlinked_ns / backward_ns:.0%} of the backward time belongs to forward ops that the recording "
        "does not hold or does not number, and is listed apart."
    ]


def _missing_backward(attribution: Attribution) -> list[str]:
    if (manual := attribution.structure.activities.manual) and manual.is_significant:
        if len(manual.ranges.start_ns):
            seen = "Part of the backward pass runs outside autograd. Ranges that are named so count as backward"
        else:
            seen = "Much work runs outside autograd and may be part of the backward pass. It does not count as backward"
        return [f"{seen}, and the ratio of the two passes is unknown."]
    if not lacks_its_backward(attribution):
        return []
    links = attribution.structure.links
    made, ran = np.count_nonzero(links.is_maker), np.count_nonzero(links.is_node)
    return [
        f"The ops made {made:,} backward nodes, and only {ran:,} are in the trace. The autograd engine's thread "
        "seems to be missing, so backward times and FLOPs are unknown, though they show as zero."
    ]


def _missing_device_work(attribution: Attribution) -> list[str]:
    recording, links = attribution.structure.recording, attribution.structure.links
    events, pieces = recording.events, attribution.ledger.charges.pieces
    gaps = []
    if recording.unread_device_work:
        effect = "device time is too low" if attribution.clock == "device" else "these are only the host's times"
        gaps.append(
            f"The trace has {recording.unread_device_work} that look like a device's work, in a form that Backspan "
            f"does not know. They are left out, so {effect}."
        )
    elif lacks_its_device(attribution):
        device = f"an accelerator ({recording.accelerator})" if recording.accelerator else "a GPU"
        cure = f"Record with ProfilerActivity.{recording.accelerator or 'CUDA'}."
        gaps.append(
            f"The ops ran on {device}, but none of its work is in the trace, so these are only the times of launching "
            f"it. {'Let it run until its profiled steps.' if recording.light else cure}"
        )
    if lost := np.count_nonzero(links.lost_launches(recording)):
        launched = np.count_nonzero(launches_kernel(recording))
        gaps.append(f"{lost} of {launched} kernel launches have no kernel, so device time is too low.")
    is_work = pieces.work != NONE
    orphans_ns, work_ns = (pieces.duration_ns[rows].sum() for rows in (is_work & (pieces.event == NONE), is_work))
    if orphans_ns > 0.01 * work_ns:
        gaps.append(f"{orphans_ns / work_ns:.0%} of the steps' device work has no recorded launch, and so no op.")
    work = np.flatnonzero(links.launch != NONE)
    early_ns = events.start_ns[links.launch[work]] - events.start_ns[work]
    if early := np.count_nonzero(early_ns > _SKEW_NS):
        gaps.append(
            f"{early} kernels or copies start before their own launch, by up to {early_ns.max() / 1e6:.1f} ms. The "
            "device's clock is off, so trust their durations but not the idle time."
        )
    return gaps
