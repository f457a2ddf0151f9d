"""The calls that an observer gets."""

import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from torch.nn import Module

from backspan.capture.hooks.optimizers import OptimizerTracker
from backspan.capture.hooks.patches import Patches
from backspan.capture.lines.labels import LabelRegistry, code_line_of
from backspan.capture.lines.tracer import Tracer
from backspan.capture.lines.user_code import UserFiles
from backspan.model.locations import Site
from backspan.model.observed.all import Observed


@dataclass(frozen=True)
class CaptureParts:
    patches: Patches
    files: UserFiles
    labels: LabelRegistry
    optimizers: OptimizerTracker
    # The length of each of the program's collections in the warm-up, by its id.
    earlier_lengths: dict[int, int] = field(default_factory=dict)

    def calling_site(self) -> Site | None:
        """Return the innermost line of the program's own code that is running, or else that of a package."""
        frame = self.files.innermost(sys._getframe()) or self.files.charged(sys._getframe())
        return Site(*code_line_of(frame)) if frame else None


class Observer:
    """An observer that raises is dropped with a warning. It must not change what the program computes."""

    # Completes the warning "Backspan could not read ...".
    subject = ""
    # While this is true, `line_ended` is called.
    follows_lines = False

    def __init__(self, parts: CaptureParts) -> None:
        self.parts = parts
        self._reset()

    def _reset(self) -> None:
        """Set up what it notes during the detail steps, and forget what it noted in those of an earlier loop."""

    def install(self) -> None:
        """Patch what it needs to, through `parts.patches`. This comes right after torch is imported."""

    def backward_begins(self, roots: Sequence[Any]) -> None:
        """This is called in timed steps too, so it must take no more than a few microseconds."""

    def module_returned(self, graph: weakref.ref[object] | None) -> None:
        """An outermost module returns in the warm-up. The reference lives as long as the graph of its output."""

    def detail_tracer_made(self, tracer: Tracer) -> None:
        """The tracer of the detail steps is about to start. This comes again if the capture moves to another loop."""
        self._reset()

    def detail_boundary(self) -> None:
        """The detail steps begin, or one of them ends. This is not recorded, so it may take time."""

    def module_called(self, module: Module, frame: FrameType) -> None:
        """An outermost module begins in a detail step. The frame's locals hold its arguments. This is not recorded."""

    def graph_is_complete(self, roots: Sequence[Any]) -> None:
        """A backward pass is about to start from these tensors or edges in a detail step. This is not recorded."""

    def line_ended(self, label: int) -> None:
        """A detail step leaves the line with this label. This is recorded as that line's time, so it must be quick."""

    def add_to(self, observed: Observed) -> None:
        """All steps are over."""
