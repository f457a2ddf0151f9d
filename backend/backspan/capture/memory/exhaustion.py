"""Records the state of a process whose memory has run out, or is about to."""

import contextlib
import mmap
import sys
import traceback
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import FrameType

from backspan.capture.hooks.accelerator import main_device
from backspan.capture.hooks.suspend import profiler_suspended
from backspan.capture.hooks.torch_internals import sequence_number
from backspan.capture.lines.labels import code_line_of
from backspan.capture.memory import system
from backspan.capture.memory.errors import Refusal
from backspan.capture.memory.holders import find_holders, lengths
from backspan.capture.memory.inventory import Inventory
from backspan.capture.memory.node_lines import NodeLines
from backspan.capture.observers.base import CaptureParts
from backspan.capture.steps.loop import LoopCapture
from backspan.model.locations import Site
from backspan.model.memory import HOST_DEVICE
from backspan.model.observed.memory import Exhaustion

_MANY_GRAPHS = 3
# Under `ulimit -v`, this much address space is set aside for writing the run file.
_RESERVE_BYTES = 64 << 20


class ExhaustionRecorder:
    def __init__(self, parts: CaptureParts) -> None:
        self.node_lines = NodeLines()
        self.found: Exhaustion | None = None
        self._parts = parts
        self._reserve: mmap.mmap | None = None
        if system.address_limit_bytes():
            with contextlib.suppress(OSError):
                self._reserve = mmap.mmap(-1, _RESERVE_BYTES, mmap.MAP_PRIVATE, 0)

    def note_lengths(self, *, is_traced: bool) -> None:
        """Remember how long the program's collections are now, to tell later which have grown."""
        with profiler_suspended(is_traced=is_traced), contextlib.suppress(Exception):
            found = lengths(find_holders(_frames_from(sys._getframe()), self._parts.files))
            earlier = self._parts.earlier_lengths
            found = {key: min(length, earlier.get(key, length)) for key, length in found.items()}
            earlier.clear()
            earlier.update(found)

    def note_refusal(self, refusal: Refusal, loop: LoopCapture) -> None:
        """Call this while the error's frames are still alive, since they hold the tensors."""
        if self._reserve:
            self._reserve.close()
        device = HOST_DEVICE
        if refusal.is_on_device:
            device = main_device() or 0 if refusal.device is None else refusal.device
        steps = list(traceback.walk_tb(refusal.error.__traceback__))[::-1]
        # A frame that caught the error has moved on from the line that failed.
        at = next(((frame, line) for frame, line in steps if self._counts(frame, line)), None)
        site = Site(*code_line_of(at[0])._replace(line=at[1])) if at else None
        in_worker = (Site(*one) for one in reversed(refusal.worker_lines) if self._parts.files.counts(*one[:2]))
        allocated, cached = refusal.allocated_bytes, refusal.cached_bytes
        self.found = Exhaustion(
            device,
            was_killed=False,
            site=next(in_worker, site),
            step=loop.training_step if self._parts.labels.modules or loop.step_ends else None,
            requested_bytes=refusal.requested_bytes,
            allocated_bytes=allocated,
            reserved_bytes=None if allocated is None or cached is None else allocated + cached,
            free_bytes=refusal.free_bytes,
            limit_bytes=refusal.capacity_bytes if refusal.is_on_device else system.address_limit_bytes(),
            resident_bytes=system.resident_bytes(),
        )
        self._count(self.found, [frame for frame, _ in steps] + _frames_from(sys._getframe()), loop)

    def before_kill(self, frame: FrameType | None, loop: LoopCapture, earlier: Exhaustion | None) -> Exhaustion:
        """Return where the process is and how large, with the tensors of an earlier count. Any thread may call this."""
        charged, resident, left = self._parts.files.charged(frame), system.resident_bytes(), system.available_bytes()
        return replace(
            earlier or Exhaustion(HOST_DEVICE, True, None, None),
            site=Site(*code_line_of(charged)) if charged else None,
            step=loop.training_step,
            resident_bytes=resident,
            limit_bytes=None if resident is None or left is None else resident + left,
        )

    def counted_before_kill(self, frame: FrameType | None, loop: LoopCapture) -> Exhaustion:
        """Do the same with a new count. Call this on the training thread."""
        found = self.before_kill(frame, loop, None)
        self._count(found, _frames_from(frame), loop)
        return found

    def _counts(self, frame: FrameType, line: int) -> bool:
        return self._parts.files.counts(frame.f_code.co_filename, line)

    def _count(self, found: Exhaustion, frames: list[FrameType], loop: LoopCapture) -> None:
        """Leave the tensors unknown if counting fails, as it may with no memory left or with tensor subclasses."""
        ends, tracer = loop.step_ends, loop.tracer
        labels_of = partial(self.node_lines.labels_of, step_ends=ends, is_tracing=tracer is not None)
        untraced = tracer.paused() if tracer else contextlib.nullcontext()
        with profiler_suspended(is_traced=loop.is_recording), untraced, contextlib.suppress(Exception):
            inventory = Inventory(self._parts, frames, found.device, _old_nodes_end(ends))
            found.tensors, found.grown = inventory.groups(labels_of), inventory.grown


def _old_nodes_end(step_ends: list[int]) -> int:
    """Return where the last whole step began, unless this one has made the graphs of many, as an evaluation can."""
    if len(step_ends) < 2:
        return 0
    usual_nodes, now = max(end - start for start, end in pairwise(step_ends)), sequence_number()
    return now - usual_nodes if now - step_ends[-1] > _MANY_GRAPHS * usual_nodes > 0 else step_ends[-2]


def _frames_from(frame: FrameType | None) -> list[FrameType]:
    return [one for one, _ in traceback.walk_stack(frame)] if frame else []
