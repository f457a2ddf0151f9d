"""Works out what a step is from the signals of the warm-up: loader fetches, module calls, passes and updates."""

import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import get_args

from backspan.capture.hooks.optimizers import OptimizerTracker
from backspan.capture.options import SignalKind
from backspan.capture.steps.period import Period, find_period

STRENGTH = {kind: rank for rank, kind in enumerate(get_args(SignalKind))}
# How many weaker signals may pass while an optimizer exists but has not stepped. This is also the longest gradient
# accumulation that is detected.
_MAX_SIGNALS_BEFORE_OPTIMIZER = 1024
# If no period shows in this many signals, each signal counts as a step.
_MAX_SIGNALS_WITHOUT_PERIOD = 128
# A pattern is given up after this many signals that do not match it.
_MAX_SIGNALS_WITHOUT_STEP = 16
_ANY = object()


@dataclass
class Signal:
    kind: SignalKind
    key: Hashable
    # The number of the thread's next autograd node.
    sequence: int
    # For a module's return, this refers to something that lives as long as its output's autograd graph.
    graph: weakref.ref[object] | None = None
    thread: int = field(default_factory=threading.get_ident)


@dataclass
class StepPattern:
    """A step ends at every `stride`-th signal of one kind, key and thread."""

    kind: SignalKind
    key: Hashable
    thread: int
    stride: int = 1
    # The number of signals in one step, if a period was found.
    length: int = 0
    _seen: int = 0
    _others: int = 0

    def ends_step(self, signal: Signal) -> bool:
        if signal.kind != self.kind:
            return False
        if signal.thread != self.thread or self.key not in (_ANY, signal.key):
            self._others += 1
            return False
        self._others = 0
        self._seen += 1
        return self._seen % self.stride == 0

    @property
    def is_lost(self) -> bool:
        """Whether the program has moved on to another loop."""
        return self._others > _MAX_SIGNALS_WITHOUT_STEP + 2 * self.length


class StepDetector:
    """Collects the signals of the strongest kind seen so far."""

    def __init__(self, step_on: SignalKind | None, optimizers: OptimizerTracker) -> None:
        self.signals: list[Signal] = []
        # Whether an optimizer stepped while a CUDA graph was captured, so that replays step it unseen.
        self.has_graphed_optimizer = False
        self._step_on = step_on
        self._optimizers = optimizers
        self._period: Period | None = None

    def add(self, signal: Signal) -> bool:
        """Keep the signal if it can end a step, and say whether it was kept."""
        if self._step_on not in (None, signal.kind):
            return False
        if self.signals and STRENGTH[signal.kind] > STRENGTH[self.signals[0].kind]:
            self.signals = []
        if self.signals and (signal.kind, signal.thread) != (self.signals[0].kind, self.signals[0].thread):
            return False
        self.signals.append(signal)
        return True

    def pattern(self) -> StepPattern | None:
        """Return the pattern, if the last signal ended a step and no stronger kind of signal is expected."""
        last = self.signals[-1]
        if last.kind == "step" or self._step_on in ("backward", "loader"):
            return StepPattern(last.kind, _ANY, last.thread)
        if self._awaits_optimizer() or self._awaits_backward(_MAX_SIGNALS_WITHOUT_PERIOD):
            return None
        keys = self._keys()
        period = self._find(keys)
        if period is None:
            return StepPattern(last.kind, _ANY, last.thread) if self._is_aperiodic(keys) else None
        if self._awaits_backward(3 * period.length):
            return None
        self._period = period
        return StepPattern(last.kind, last.key, last.thread, keys[-period.length :].count(last.key), period.length)

    @property
    def leaves_out_an_optimizer(self) -> bool:
        if self._period is None or self.signals[0].kind != "optimizer":
            return False
        return not self._optimizers.keys() <= set(self._keys()[-self._period.length :])

    def step_ends(self) -> list[Signal]:
        """Return the signals so far that ended a step. This is a best guess if no pattern was found."""
        if not self.signals or self.signals[0].kind == "step" or self._step_on in ("backward", "loader"):
            return self.signals
        keys = self._keys()
        period = self._period or _last_period(keys)
        if period is None:
            return self.signals if len(set(keys)) == 1 else self.signals[-1:]
        return self.signals[period.start + period.length - 1 :: period.length]

    def _keys(self) -> list[Hashable]:
        return [signal.key for signal in self.signals]

    def _find(self, keys: list[Hashable]) -> Period | None:
        kind = self.signals[0].kind
        if kind == "optimizer":
            return find_period(keys, 2, self._optimizers.keys())
        if kind == "backward" and all(signal.sequence == self.signals[-1].sequence for signal in self.signals[-3:]):
            # Several passes over one graph, as for the rows of a Jacobian, are one step.
            return find_period(keys, 2) if len({signal.sequence for signal in self.signals}) > 1 else None
        return find_period(keys, 3)

    def _is_aperiodic(self, keys: list[Hashable]) -> bool:
        forwards = (
            len({signal.sequence for signal in self.signals}) if self.signals[0].kind == "backward" else len(keys)
        )
        return forwards >= _MAX_SIGNALS_WITHOUT_PERIOD or len(keys) >= _MAX_SIGNALS_BEFORE_OPTIMIZER * 4

    def _awaits_optimizer(self) -> bool:
        return (
            self._step_on is None
            and self.signals[0].kind != "optimizer"
            and len(self.signals) < _MAX_SIGNALS_BEFORE_OPTIMIZER
            and self._optimizers.expects_step
            and not (self.has_graphed_optimizer and self.signals[0].kind == "replay")
        )

    def _awaits_backward(self, signals_back: int) -> bool:
        """Return whether an earlier module call's graph is alive. An RNN's loop keeps it, and inference drops it."""
        graph = self.signals[-min(signals_back, len(self.signals))].graph
        return self._step_on is None and graph is not None and graph() is not None


def _last_period(keys: list[Hashable]) -> Period | None:
    """Return the period of a sequence that may end part of the way through a repetition."""
    periods = (find_period(keys[:end], 2) for end in range(len(keys), max(len(keys) - 32, 1), -1))
    return next(filter(None, periods), None)
