"""Lets two captured processes take turns at their timed steps, through a named pipe each. Importable without torch."""

import contextlib
import os
import select
import struct
import time
from pathlib import Path
from typing import NamedTuple

_MESSAGE = struct.Struct("??iiii?")
# The other process may be waiting for a lock that this one holds. So it gets this long to reach its first turn, or this
# multiple of the time since this one imported torch.
_PATIENCE_S = 120.0
_PATIENCE_FACTOR = 5


class TurnPlan(NamedTuple):
    """One process's part in a pair. It is the request's `baton`."""

    folder: str
    # 0 goes first, and 1 second.
    side: int
    # Once the least number of steps is timed, the turns end when they have taken this long or used this many steps.
    seconds: float
    most_steps: int


class Handover(NamedTuple):
    """What a process tells the other when it ends a turn."""

    has_ended: bool = False
    has_enough: bool = False
    timed_steps: int = 0
    # The untimed and the timed steps that it needs in a turn.
    skip: int = 0
    length: int = 1
    # The core that it ran on, or -1.
    core: int = -1
    # Whether all its work is on one thread of the host.
    is_serial: bool = False


def make_pipes(folder: Path) -> None:
    for side in (0, 1):
        os.mkfifo(folder / f"pipe-{side}")


def announce_end(plan: TurnPlan) -> None:
    """Tell the partner of a process that has ended not to wait for it. The marker serves one that has yet to start."""
    Path(plan.folder, f"ended-{plan.side}").touch()
    _send(plan, Handover(has_ended=True))


def forget_ends(plan: TurnPlan) -> None:
    """Let the process run again."""
    Path(plan.folder, f"ended-{plan.side}").unlink(missing_ok=True)


def steps_used(plan: TurnPlan) -> int:
    """Return how many of the script's steps the process spent on turns, timed or not."""
    with contextlib.suppress(OSError, ValueError):
        return int(Path(plan.folder, f"used-{plan.side}").read_text())
    return 0


def _send(plan: TurnPlan, message: Handover) -> None:
    # Opening fails if the other has not opened its end yet, or has ended.
    with contextlib.suppress(OSError):
        pipe = os.open(Path(plan.folder, f"pipe-{1 - plan.side}"), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, _MESSAGE.pack(*message))
        finally:
            os.close(pipe)


class TurnTaker:
    def __init__(self, folder: str, side: int, seconds: float, most_steps: int) -> None:
        self.plan = TurnPlan(folder, side, seconds, most_steps)
        # The other's latest message.
        self.other = Handover()
        self.is_alone = False
        self._pipes: list[int] = []
        self._created_s = time.monotonic()

    def hand_over(self, message: Handover) -> None:
        """Pass the turn, and block until it comes back.

        The process that goes first only waits on its first call, so it starts once both are ready.
        """
        if self.is_alone:
            return
        patience_s = None
        if is_first_call := not self._pipes:
            # Holding both pipes open keeps a message that is sent before the other has arrived.
            self._pipes = [os.open(Path(self.plan.folder, f"pipe-{side}"), os.O_RDWR) for side in (0, 1)]
            patience_s = max(_PATIENCE_S, _PATIENCE_FACTOR * (time.monotonic() - self._created_s))
        if self.plan.side or not is_first_call:
            _send(self.plan, message)
        has_ended = is_first_call and Path(self.plan.folder, f"ended-{1 - self.plan.side}").exists()
        received = Handover(has_ended=True) if has_ended else self._receive(patience_s)
        self.is_alone = received.has_ended
        self.other = self.other if self.is_alone else received

    def note_steps_used(self, count: int) -> None:
        with contextlib.suppress(OSError):
            Path(self.plan.folder, f"used-{self.plan.side}").write_text(str(count))

    def _receive(self, patience_s: float | None) -> Handover:
        own, poll = self._pipes[self.plan.side], select.poll()
        poll.register(own, select.POLLIN)
        if patience_s is None or poll.poll(1e3 * patience_s):
            return Handover(*_MESSAGE.unpack(os.read(own, _MESSAGE.size)))
        announce_end(self.plan)
        return Handover(has_ended=True)
