"""Decides at which steps a watched rank takes a capture, and remembers how each went."""

from __future__ import annotations

import time
from dataclasses import replace

from backspan.model.watch import CaptureNote, CaptureReason, CaptureRequest, Slowdown
from backspan.uploader.sampler import Sampler

# With no `every`, the first capture is at this step, and the others follow by the clock.
FIRST_CAPTURE_STEP = 20
CAPTURE_PERIOD_S = 1800.0
_MOST_NOTES = 50


class Captures:
    def __init__(self, sampler: Sampler, every: int | None, first_step: int) -> None:
        self.sampler = sampler
        sampler.on_end = self._ended
        # The first step at whose start `advance` has something to do. The other thread lowers it.
        self.due_step = first_step
        self.answered = 0
        self.notes: list[CaptureNote] = []
        self._every, self._first_step = every, first_step
        self._is_stopped = False
        self._scheduled: int | None = first_step
        self._request: CaptureRequest | None = None
        self._own_wish: CaptureReason | None = None
        self._slowdown: Slowdown | None = None
        self._began_s = time.monotonic()

    def start_afresh(self) -> None:
        """Count from step 0 again."""
        self.notes, self._scheduled, self.due_step = [], self._first_step, 0

    def stop(self) -> None:
        self._is_stopped = True

    def wanted(self, slowdown: Slowdown | None) -> CaptureReason | None:
        self._slowdown = slowdown
        latest = next((note.step for note in reversed(self.notes) if note.outcome != "lost"), -1)
        tried = slowdown and sum(note.step >= slowdown.step for note in self.notes) >= 3
        if slowdown and latest < slowdown.step and not tried:
            return "slower"
        is_due = self._every is None and time.monotonic() - self._began_s > CAPTURE_PERIOD_S
        return "scheduled" if is_due else None

    def take_alone(self, reason: CaptureReason) -> None:
        """Capture at the next step, in a job that has no other rank to agree with."""
        self._own_wish, self.due_step = reason, 0

    def accept(self, request: CaptureRequest) -> None:
        if request.number > self.answered:
            self._request, self.due_step = request, min(self.due_step, request.step or 0)

    def advance(self, step: int) -> None:
        """Call this between two steps. `step` is the one that begins."""
        self.sampler.step()
        if (request := self._request) and request.number <= self.answered:
            request = None
        if request and (step >= request.step if request.step is not None else not self.sampler.is_running):
            self.answered = request.number
            if request.step is not None and request.step < step:
                self._note(CaptureNote(request.step, request.reason, "lost", "A rank heard of it too late."))
            elif self.sampler.is_running:
                self._note(CaptureNote(step, request.reason, "lost", "Another capture was still running."))
            else:
                self._begin(step, request.reason)
            request = None
        if self._scheduled is not None and step >= self._scheduled:
            self._scheduled = step - step % self._every + self._every if self._every else None
            self._begin(step, "scheduled")
        if (wish := self._own_wish) and not self.sampler.is_running:
            self._begin(step, wish)
        steps = [self._scheduled, (request.step or 0) if request else None, 0 if self.sampler.is_running else None]
        self.due_step = min((one for one in steps if one is not None), default=2**62)

    def _begin(self, step: int, reason: CaptureReason) -> None:
        if self._is_stopped:
            return
        if not self.sampler.is_running:
            self._began_s, self._own_wish = time.monotonic(), None
            self._note(CaptureNote(step, reason, "running", base_step=self._last_good(reason)))
        self.sampler.begin(step)

    def _last_good(self, reason: CaptureReason) -> int | None:
        """Return the capture to compare with, if this is the first one since a slowdown."""
        slowdown, taken = self._slowdown, [note.step for note in self.notes if note.outcome == "taken"]
        is_first_since = slowdown is not None and all(one < slowdown.step for one in taken)
        return max(taken, default=None) if is_first_since or reason == "slower" else None

    def _ended(self, step: int, problem: str | None) -> None:
        def ended(note: CaptureNote) -> CaptureNote:
            return replace(note, outcome="taken" if problem is None else "lost", problem=problem)

        self.notes = [ended(note) if (note.step, note.outcome) == (step, "running") else note for note in self.notes]

    def _note(self, note: CaptureNote) -> None:
        # The list is replaced and never changed, since the other thread reads it.
        self.notes = [*self.notes[1 - _MOST_NOTES :], note]
