"""The progress of a capture through one loop: its warm-up, the step that was found, and the stages after that."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable

import torch

from backspan.capture.hooks.torch_hooks import TorchHooks
from backspan.capture.lines.labels import LabelRegistry
from backspan.capture.lines.tracer import Tracer
from backspan.capture.options import Options, SignalKind
from backspan.capture.steps.discovery import STRENGTH, Signal, StepDetector, StepPattern
from backspan.capture.steps.load import LoadMeter
from backspan.capture.steps.schedule import Schedule, Tracers
from backspan.capture.steps.selection import CaptureResult, select_result
from backspan.capture.steps.thread_use import ThreadUse
from backspan.capture.steps.warmup import Warmup

# A loop has given way to a CUDA graph once that is replayed this many more times in a row than in any earlier step.
_MOST_EXTRA_REPLAYS = 16


class LoopCapture:
    """A session replaces this object when the loop turns out not to be the training loop, or ends."""

    def __init__(self, options: Options, hooks: TorchHooks, labels: LabelRegistry, warmup: Warmup) -> None:
        self.warmup = warmup
        # Both are None until the step is found.
        self.pattern: StepPattern | None = None
        self.schedule: Schedule | None = None
        self._options = options
        self._hooks = hooks
        self._labels = labels
        self._detector = StepDetector(options.step_on, hooks.optimizers)
        self._grad_was_enabled = True
        self.threads = ThreadUse()
        # Each graph's replays since the last stronger signal, and the most of one graph between two such signals.
        self._replays: Counter[Hashable] = Counter()
        self._usual_replays: int | None = None

    @property
    def is_recording(self) -> bool:
        return (self.schedule.recording if self.schedule else self.warmup.tracer) is not None

    @property
    def thread(self) -> int:
        """The thread that is recorded, or was last."""
        tracer = self.warmup.tracer
        return self.schedule.thread if self.schedule else tracer.window.thread if tracer else _main_thread()

    @property
    def steps_so_far(self) -> int:
        return len(self._detector.step_ends())

    @property
    def step_ends(self) -> list[int]:
        """The thread's sequence number at the end of each step so far."""
        return self.schedule.sequences if self.schedule else [end.sequence for end in self._detector.step_ends()]

    @property
    def training_step(self) -> int | None:
        """The step that is running, from 1. It is None in a later step of a loop that has no backward pass."""
        ends = self._detector.step_ends()
        if ends and ends[0].kind in ("loader", "module"):
            return 1 if len(self.step_ends) == 1 else None
        return len(self.step_ends) + 1

    def note_graphed_optimizer(self) -> None:
        self._detector.has_graphed_optimizer = True

    def gives_way_to_replays(self, kind: SignalKind, key: Hashable) -> bool:
        """Count a signal, and say whether the eager steps were only the warm-up of a CUDA graph."""
        if kind == "replay":
            self._replays[key] += 1
            usual = self._usual_replays
            is_free = self._options.step_on is None
            return is_free and usual is not None and self._replays[key] > _MOST_EXTRA_REPLAYS + 2 * usual
        if STRENGTH[kind] > STRENGTH["replay"]:
            self._usual_replays = max([self._usual_replays or 0, *self._replays.values()])
            self._replays.clear()
        return False

    def successor(self, warmup: Warmup) -> LoopCapture:
        loop = LoopCapture(self._options, self._hooks, self._labels, warmup)
        loop._detector.has_graphed_optimizer = self._detector.has_graphed_optimizer
        return loop

    @property
    def tracer(self) -> Tracer | None:
        return self.schedule.tracer if self.schedule else self.warmup.tracer

    @property
    def is_lost(self) -> bool:
        """Whether the program has moved on to another loop."""
        return bool(self.pattern and self.pattern.is_lost)

    @property
    def has_left_inference(self) -> bool:
        """Whether gradients were off when the step was found, and are on now."""
        return torch.is_grad_enabled() and not self._grad_was_enabled

    def ignores(self, kind: SignalKind) -> bool:
        """Return whether such signals are weaker evidence than those that end this loop's steps."""
        return self.pattern is not None and STRENGTH[kind] < STRENGTH[self.pattern.kind]

    def is_outranked_by(self, kind: SignalKind) -> bool:
        """Return whether such a signal shows that this loop was not the training loop."""
        return bool(self.pattern and self._options.step_on is None and STRENGTH[kind] > STRENGTH[self.pattern.kind])

    def find_step(self, signal: Signal, *, can_record: bool) -> StepPattern | None:
        """Take in a signal of the warm-up, and return the step's pattern once measuring can begin."""
        self.warmup.note(signal)
        if not self._detector.add(signal) or not can_record:
            return None
        self.threads.signal()
        self.warmup.keep_to_budget()
        pattern = self._detector.pattern()
        # Wait for a second traced step. It is a far better fallback than the first, which pays for lazy initialisation.
        return pattern if pattern and len(self._detector.step_ends()) >= min(self._options.warmup, 2) else None

    def plan(self, pattern: StepPattern, tracers: Tracers, meter: LoadMeter) -> Schedule:
        """Adopt the pattern, and return a schedule that has not begun yet."""
        hooks = self._hooks
        self.pattern, self._grad_was_enabled = pattern, torch.is_grad_enabled()
        hooks.modules.follow(self.signalling_modules())
        self.schedule = schedule = Schedule(self._options, hooks, tracers, meter, self.step_ends)
        schedule.all_threads = self.threads.is_shared(pattern.length)
        schedule.events_per_node = self.warmup.events_per_node
        schedule.shapes = not hooks.saw_transforms
        # Such a step ends before the script frees the last step's gradients, whose allocation must be recorded too.
        schedule.detail_skip = int(pattern.kind == "backward" and hooks.returns_gradients)
        return schedule

    def signalling_modules(self) -> list[torch.nn.Module]:
        """Return the modules whose calls make up the step, or none if other signals end it."""
        seen = {one.key for one in self._detector.signals} if self.pattern and self.pattern.kind == "module" else set()
        return [module for key, module in self._labels.modules.items() if key in seen]

    def stop_recording_this_thread(self) -> None:
        self.warmup.suspend()
        if self.schedule and self.schedule.thread == threading.get_ident():
            self.schedule.interrupt()

    def interrupt_schedule(self) -> None:
        if self.schedule:
            self.schedule.interrupt()

    def finish(self, ending: str) -> CaptureResult | None:
        """Stop recording, and return the best of what was recorded. `ending` begins the warning if that is partial."""
        self.warmup.finish()
        self.interrupt_schedule()
        return select_result(self.schedule, self.warmup, self._detector, self._options, ending)

    def discard(self) -> None:
        # A generator that ran in the detail steps still holds their tracer, and through it their window.
        if self.schedule and self.schedule.detail:
            self.schedule.detail.window.discard()


def _main_thread() -> int:
    return threading.main_thread().ident or 0
