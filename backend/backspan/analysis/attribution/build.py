"""Runs the attribution of one recording, from its events to its charges."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from backspan.analysis.attribution.charges import Ledger, charge_device, charge_host
from backspan.analysis.attribution.collectives import Collectives, find_collectives
from backspan.analysis.attribution.device_usage import DeviceUsage, find_device_usage
from backspan.analysis.attribution.device_work import DeviceWork, find_device_work
from backspan.analysis.attribution.gap_lines import GapLines, carried_lines, carried_marks, marked_lines
from backspan.analysis.attribution.gaps import Gaps, charged_gaps, gaps_between_ops
from backspan.analysis.attribution.labels import Labels, carried_labels, labels_by_node, own_labels
from backspan.analysis.attribution.phases import PhaseLine, find_phases
from backspan.analysis.attribution.ranges import Ranges
from backspan.analysis.attribution.sampled import sampled_labels, sampled_phases, sampled_structure
from backspan.analysis.attribution.structure import Structure, find_structure
from backspan.analysis.intervals import Intervals
from backspan.analysis.limits import refusals
from backspan.model.captured import Marks
from backspan.model.columns import NONE, Ints
from backspan.model.recording import Recording

_STEPS_DIFFER = (
    "The steps ran different ops, so lines could not be carried to the profiled steps. The times come from the "
    "detail steps, which line tracing slows on the host; raise the detail count to average more of them."
)


@dataclass
class Attribution:
    # The steps whose times are reported.
    structure: Structure
    # The steps that were traced line by line. They may be the same as `structure`.
    detail: Structure | None
    labels: Labels
    phases: PhaseLine
    clock: Literal["host", "device"]
    ledger: Ledger
    warnings: list[str]
    # What later layers have derived from it and share, by the function that made it.
    derived: dict[object, Any] = field(default_factory=dict)

    @property
    def level(self) -> Literal["line", "function", "op"]:
        if self.detail:
            return "line"
        return "op" if not self.labels.sites else "line" if self.labels.sites_are_lines else "function"

    @cached_property
    def collectives(self) -> Collectives:
        return find_collectives(self.structure, self.ledger.charges.pieces)

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.structure.recording)

    @cached_property
    def piece_ranges(self) -> Ints:
        """For each piece of the ledger, an index into `ranges.paths`."""
        pieces = self.ledger.charges.pieces
        return self.ranges.path_of(self.structure, pieces.event, pieces.time_ns)

    @cached_property
    def device_work(self) -> DeviceWork:
        return find_device_work(self.structure)[0]

    @cached_property
    def device_usage(self) -> list[DeviceUsage]:
        """How each device spent the steps. The list is empty if no device's work was recorded."""
        return find_device_usage(self.structure, self.device_work, self.ledger.steps) if self.clock == "device" else []

    @property
    def host_ledger(self) -> Ledger:
        return self.ledger if self.clock == "host" else charge_host(self.structure, self.phases)

    @cached_property
    def gaps(self) -> Gaps:
        return charged_gaps(self.ledger) if self.clock == "host" else gaps_between_ops(self.structure, self.phases)

    @cached_property
    def device_busy(self) -> Intervals | None:
        """When any device was working, or catching up before its first step. It is None on the host's clock."""
        if self.clock == "host":
            return None
        work, host_ns, device_ns = self.device_work, self.structure.recording.steps.start_ns, self.ledger.steps.start_ns
        return Intervals.union(np.append(host_ns[0], work.start_ns), np.append(device_ns[0], work.end_ns))

    @property
    def has_gap_lines(self) -> bool:
        return self.labels.marks is not None or self.labels.alignment is not None

    @cached_property
    def gap_lines(self) -> GapLines:
        """The gaps by the line that ran in them. On a device's clock, only the time for which it idled counts."""
        if alignment := self.labels.alignment:
            traced = self.detailed
            return carried_lines(self.gaps, self.structure, traced.gaps, traced.structure, alignment, self.device_busy)
        return marked_lines(self.gaps, self.labels.marks, self.device_busy) if self.labels.marks else GapLines.none()

    @property
    def gap_marks(self) -> Marks | None:
        """The line that ran at each moment of the gaps. In steps that were not traced, it is an estimate."""
        if alignment := self.labels.alignment:
            traced = self.detailed
            return carried_marks(self.gaps, self.structure, traced.gaps, traced.structure, alignment)
        return self.labels.marks

    @property
    def detailed(self) -> "Attribution":
        """The attribution of the steps that recorded shapes and memory."""
        return self._of_detail or self

    @property
    def with_memory(self) -> "Attribution":
        """The attribution of the steps that recorded memory. They may be those of the script's own profiler."""
        return self if self.detailed.structure.recording.allocations is None else self.detailed

    @cached_property
    def _of_detail(self) -> "Attribution | None":
        if self.detail is None or self.detail is self.structure:
            return None
        return _charged(self.detail, self.detail, own_labels(self.detail), [])


def attribute(recording: Recording) -> Attribution:
    if samples := recording.samples:
        _check_size(recording, recording.processes)
        structure, phases = sampled_structure(recording, samples), sampled_phases(recording, samples)
        ledger = charge_host(structure, phases)
        return Attribution(structure, None, sampled_labels(samples), phases, "host", ledger, list(recording.warnings))
    structure = find_structure(recording)
    warnings = list(structure.recording.warnings)
    detail = find_structure(recording.detail) if recording.detail else structure if recording.marks else None
    for one in (structure, detail or structure):
        _check_size(one.recording, recording.processes)
    if detail and detail is not structure and detail.recording.light:
        return _charged(structure, None, labels_by_node(structure, detail), warnings)
    labels = carried_labels(structure, detail) if detail and detail is not structure else own_labels(structure)
    if labels is None and not len(recording.step_sequences):
        detail, labels = None, own_labels(structure)
        warnings.append("The script's own recording ran other ops than the traced steps, and cannot take their lines.")
    elif labels is None:
        assert detail is not None
        structure, labels = detail, own_labels(detail)
        warnings.append(_STEPS_DIFFER)
    return _charged(structure, detail, labels, warnings)


def _check_size(recording: Recording, processes: int) -> None:
    devices = len({lane.device for lane in recording.lanes} - {None})
    refusals.check_steps(len(recording.steps), processes)
    refusals.check(devices, refusals.MAX_DEVICES, "devices")
    refusals.check(devices * len(recording.steps), refusals.MAX_DEVICE_STEPS, "for its devices times its steps")


def _charged(structure: Structure, detail: Structure | None, labels: Labels, warnings: list[str]) -> Attribution:
    in_module = labels.module != NONE if detail else None
    phases = find_phases(structure.recording, structure.links, structure.activities, in_module, structure.is_worker)
    if structure.recording.events.on_device.any():
        return Attribution(structure, detail, labels, phases, "device", charge_device(structure, phases), warnings)
    return Attribution(structure, detail, labels, phases, "host", charge_host(structure, phases), warnings)
