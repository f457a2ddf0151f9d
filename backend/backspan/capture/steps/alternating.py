"""Times steps in turns with another process."""

from backspan.capture.processes.turns import TurnTaker
from backspan.capture.steps.stages import UnprofiledStage

_STEPS_PER_TURN = 5


class AlternatingStage(UnprofiledStage):
    """Times a few steps, then lets another process time its own, so that both see the machine in the same state."""

    def __init__(self, skip: int, count: int, turns: TurnTaker) -> None:
        # A turn's first step finds the caches cold, and does not count.
        super().__init__(skip + 1, min(count, _STEPS_PER_TURN))
        self._count = count
        self._turns = turns

    def begin(self) -> None:
        self._turns.wait_for_turn()
        super().begin()

    def step_ended(self) -> bool:
        if not super().step_ended():
            return False
        self.end()
        self._skip, self._left = 1, 1 + min(self._count - len(self.steps_us), _STEPS_PER_TURN)
        self.begin()
        return len(self.steps_us) >= self._count
