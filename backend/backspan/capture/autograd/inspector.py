"""Decides which backward passes to inspect, and keeps that work out of the profile."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch

from backspan.capture.autograd.gradients import FingerprintRecorder, is_inner, no_fingerprint, note_later_draws
from backspan.capture.autograd.saved_tensors import find_saved, total_bytes
from backspan.capture.autograd.tensor_names import user_variables
from backspan.capture.autograd.unused_gradients import UnusedGradients
from backspan.capture.hooks.func_tensors import outside_transforms
from backspan.capture.hooks.guard import FailureGuard
from backspan.capture.hooks.optimizers import OptimizerTracker
from backspan.capture.hooks.patches import Patches
from backspan.capture.hooks.suspend import capturing_cuda_graph, profiler_suspended
from backspan.capture.hooks.torch_internals import graph_task_id, transforms_are_active
from backspan.capture.hooks.updates import install_update_hooks
from backspan.capture.lines.labels import LabelRegistry
from backspan.capture.lines.user_code import UserFiles
from backspan.capture.steps.loop import LoopCapture
from backspan.capture.steps.profiler_window import ProfilerWindow
from backspan.capture.steps.selection import CaptureResult
from backspan.model.fingerprint import Fingerprint

_FINGERPRINT = "the first step's gradients"
_SAVED = "the tensors saved for the backward pass"
_UNUSED = "which gradients are unused"
_MAX_CAUSE_CHARS = 200


class GraphInspector:
    """Takes the gradient fingerprint in the warm-up, and finds saved tensors and unused leaves in the detail steps."""

    def __init__(self, labels: LabelRegistry, files: UserFiles, optimizers: OptimizerTracker) -> None:
        self._labels = labels
        self._optimizers = optimizers
        # This is None once the fingerprint is final.
        self._recorder: FingerprintRecorder | None = FingerprintRecorder(
            labels, optimizers, lambda: user_variables(files, sys._getframe())
        )
        self._fingerprint: Fingerprint | None = None
        self._why_none = "the capture saw no backward pass"
        self._current_loop: Callable[[], LoopCapture]
        # The first error of each kind of inspection.
        self._failures: dict[str, str] = {}

    def install(self, patches: Patches, guard: FailureGuard, current_loop: Callable[[], LoopCapture]) -> None:
        self._current_loop = current_loop
        if self._recorder:
            install_update_hooks(patches, guard.proxy(self))

    def before_pass(self, loop: LoopCapture, roots: Sequence[Any]) -> None:
        # Walking a graph is slow, so only the first detail step's graphs are walked.
        if (window := detail_window(loop)) and not (window.steps and window.saved is not None):
            with self._inspecting(_SAVED, is_traced=True):
                found = (window.saved, find_saved(roots, self._labels.modules.values()))
                window.saved = max((one for one in found if one is not None), key=total_bytes, default=None)
        is_transformed = transforms_are_active()
        if self._recorder and (loop.pattern is not None or not self._recorder.needs_passes):
            self._recorder.inputs.is_complete = False
        self._record(loop, lambda recorder: recorder.before_pass(roots, is_transformed=is_transformed))

    def after_pass(self, loop: LoopCapture, roots: Sequence[Any], returned: list[tuple[Any, Any]]) -> None:
        if not returned and (window := detail_window(loop)) and not window.steps:
            with self._inspecting(_UNUSED, is_traced=True):
                window.unused = window.unused or UnusedGradients()
                window.unused.note_pass(roots, set(map(id, self._optimizers.parameters())))
        if loop.pattern is not None:
            return
        if is_inner(returned):
            self._optimizers.pass_was_inner()
            self._why_none = "its backward passes gave only inner gradients, and no optimizer stepped"
        else:
            self._record(loop, lambda recorder: recorder.after_pass(roots, returned))

    def module_called(self, module: torch.nn.Module, frame: FrameType) -> None:
        """Note the batch of an outermost module. A call inside a backward pass is a checkpoint's recomputation."""
        if self._recorder and self._recorder.inputs.is_complete and torch.is_grad_enabled() and graph_task_id() == -1:
            self._record(
                self._current_loop(),
                lambda recorder: recorder.inputs.module_called(module, list(frame.f_locals.values())),
            )

    def loss_is_scaled(self, scaler: Any) -> None:
        if scaler.is_enabled():
            self._record(self._current_loop(), lambda recorder: recorder.loss_is_scaled(scaler))

    def clipping_begins(self, gradients: Sequence[torch.Tensor]) -> None:
        self._record(self._current_loop(), lambda recorder: recorder.reader.keep(gradients), is_update=True)

    def awaits_update(self) -> bool:
        return self._recorder is not None

    def update_begins(self, optimizer: torch.optim.Optimizer) -> None:
        self._record(self._current_loop(), lambda recorder: recorder.update_begins(optimizer), is_update=True)

    def optimizer_stepped(self, loop: LoopCapture) -> None:
        if self._recorder and self._recorder.has_every_update:
            self._finish()

    def step_ended(self) -> None:
        """Make the fingerprint final if an optimizer has stepped. If none has, one may yet replace it."""
        if self._recorder and self._recorder.has_update:
            self._finish()
        elif self._recorder:
            self._recorder.step_ended()

    def stop_fingerprint(self) -> None:
        """Keep the fingerprint as it is, even if there is none yet."""
        self._why_none = "taking it would have slowed a step that was being recorded"
        self._finish()

    def add_to(self, result: CaptureResult) -> None:
        """Add the fingerprint, the unused leaves, and a warning for each inspection that failed."""
        result.fingerprint = self._recorder.fingerprint if self._recorder else self._fingerprint
        if result.fingerprint:
            with self._inspecting(_FINGERPRINT, is_traced=False):
                note_later_draws(result.fingerprint)
        if _FINGERPRINT in self._failures:
            result.fingerprint = no_fingerprint(f"taking it failed with {self._failures[_FINGERPRINT]}")
        result.fingerprint = result.fingerprint or no_fingerprint(self._why_none)
        if result.detail and result.detail.unused:
            with self._inspecting(_UNUSED, is_traced=False):
                result.unused = result.detail.unused.result()
        result.warnings += [
            f"Backspan could not read {what} in every pass, so the report may lack that ({cause})."
            for what, cause in self._failures.items()
        ]

    def _record(
        self, loop: LoopCapture, action: Callable[[FingerprintRecorder], None], *, is_update: bool = False
    ) -> None:
        """Work on the fingerprint, unless steps are being timed. An update ends the timing of a loop that had none."""
        if (recorder := self._recorder) is None or capturing_cuda_graph():
            return
        is_untimed = loop.pattern is None or (is_update and loop.is_outranked_by("optimizer"))
        if is_untimed and (is_update or recorder.needs_passes):
            is_traced = loop.is_recording
            with self._inspecting(_FINGERPRINT, is_traced=is_traced), outside_transforms(), torch.no_grad():
                action(recorder)
            if _FINGERPRINT in self._failures:
                self._finish()

    def _finish(self) -> None:
        if self._recorder:
            self._fingerprint, self._recorder = self._recorder.fingerprint, None

    @contextlib.contextmanager
    def _inspecting(self, what: str, *, is_traced: bool) -> Iterator[None]:
        """Turn an error into a warning. Tensor subclasses can raise anything, and the timings are still good."""
        with profiler_suspended(is_traced=is_traced):
            try:
                yield
            except Exception as error:
                cause = f"{type(error).__name__}: {error}".splitlines()[0]
                self._failures.setdefault(what, cause[:_MAX_CAUSE_CHARS])


def detail_window(loop: LoopCapture) -> ProfilerWindow | None:
    """Return the detail steps' window, if it is recording this thread."""
    window = loop.schedule.tracer.window if loop.schedule and loop.schedule.tracer else None
    is_recording = window and window.running and window.thread == threading.get_ident()
    return window if is_recording and not capturing_cuda_graph() else None
