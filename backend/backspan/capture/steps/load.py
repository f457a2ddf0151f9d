"""Measures what the machine gave each timed step, and how much of the step other load took."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from backspan.capture.steps.device_load import DeviceLoadReader
from backspan.capture.steps.machine import CoreUse, StepCounters
from backspan.model.step_load import SPOILED_SHARE, DeviceLoad, StepLoad, TimedStage

# Other processes' use of the cores is counted in ticks, so it is taken over at least this long.
_LEAST_SPAN_US = 300_000
# So much of it may be rounding, or an idle system's chores: a fixed time, and a share of one core.
_NOISE_US, _NOISE_SHARE = 20_000, 0.03
# A throttled GPU spoils a stage if its clock is below this share of the highest that the capture has seen.
_LEAST_CLOCK = 0.9


@dataclass(frozen=True)
class _Reading:
    wall_ns: int
    cpu_ns: int
    core_waits_ns: list[int | None]
    throttled_ns: int | None


@dataclass(frozen=True)
class _Step:
    wall_us: float
    cpu_us: float
    core_wait_us: float | None
    summed_wait_us: float | None
    throttled_us: float | None


class LoadMeter:
    """Measures one stage at a time."""

    def __init__(self, root: int, companions: int = 0) -> None:
        """The program is the process `root` and its descendants. `companions` take turns with it on its GPU."""
        # Work that has waited for the end of a timed step, and that no step is to include.
        self.deferred: Callable[[], None] | None = None
        self._root = root
        self._devices = DeviceLoadReader(companions)
        self._top_clock_mhz = 0
        self._uses: list[CoreUse] = []
        self._steps: list[_Step] = []
        self._note_use()

    def begin(self) -> None:
        self._steps, self._counters = [], StepCounters()
        self._note_use()
        self._last = self._read()

    def step_ended(self) -> None:
        """This takes some microseconds, which the caller keeps out of the steps."""
        last, now = self._last, self._read()
        pairs = zip(last.core_waits_ns, now.core_waits_ns, strict=True)
        waits_us = [us for start, end in pairs if (us := _between_us(start, end)) is not None]
        self._steps.append(
            _Step(
                wall_us=(now.wall_ns - last.wall_ns) / 1e3,
                cpu_us=(now.cpu_ns - last.cpu_ns) / 1e3,
                # A parallel op lasts as long as its slowest thread.
                core_wait_us=max(waits_us, default=None),
                summed_wait_us=sum(waits_us) if waits_us else None,
                throttled_us=_between_us(last.throttled_ns, now.throttled_ns),
            )
        )
        self._last = now
        if work := self.deferred:
            self.deferred = None
            work()
            self._last = self._read()

    def end(self, stage: TimedStage, skip: int) -> list[StepLoad]:
        """Return the load of the stage's steps, but for the first `skip`."""
        self._counters.close()
        others_us, stolen_share = self._since_begin()
        steps, device = self._steps[skip:], self._devices.read()
        # The program's own threads, loaders and ranks make it wait too, and that is part of its step.
        waited_us = sum(step.core_wait_us or 0 for step in steps)
        blamed_share = min(others_us / waited_us, 1) if others_us is not None and waited_us else 1
        is_device_busy = self._is_busy(device)
        loads = []
        for step in steps:
            stolen_us = None if stolen_share is None else stolen_share * step.wall_us
            stopped_us = (step.throttled_us or 0) / max(step.cpu_us / max(step.wall_us, 1e-3), 1)
            lost_us = min(max(blamed_share * (step.core_wait_us or 0), stopped_us) + (stolen_us or 0), step.wall_us)
            loads.append(
                StepLoad(
                    stage,
                    **vars(step),
                    stolen_us=stolen_us,
                    device=device,
                    lost_us=None if step.core_wait_us is None else lost_us,
                    is_device_busy=is_device_busy,
                    is_spoiled=is_device_busy or lost_us > SPOILED_SHARE * step.wall_us,
                )
            )
        return loads

    def _read(self) -> _Reading:
        counters = self._counters
        return _Reading(
            time.perf_counter_ns(), time.process_time_ns(), counters.core_waits_ns(), counters.throttled_ns()
        )

    def _note_use(self) -> None:
        self._uses += filter(None, [CoreUse.read(self._root)])

    def _since_begin(self) -> tuple[float | None, float | None]:
        """Return the processor time that others took, and the share that was stolen, in a span around the stage."""
        earlier, now = self._uses, CoreUse.read(self._root)
        if not (earlier and now):
            return None, None
        start = next((use for use in reversed(earlier) if now.at_us - use.at_us >= _LEAST_SPAN_US), earlier[0])
        span_us = max(now.at_us - start.at_us, _LEAST_SPAN_US)
        others_us = now.others_us - start.others_us - _NOISE_US - _NOISE_SHARE * span_us
        return max(others_us, 0), max(now.stolen_us - start.stolen_us, 0) / span_us

    def _is_busy(self, device: DeviceLoad | None) -> bool:
        if device is None:
            return False
        self._top_clock_mhz = max(self._top_clock_mhz, device.clock_mhz or 0)
        is_slowed = device.is_throttled and (device.clock_mhz or 0) < _LEAST_CLOCK * self._top_clock_mhz
        return bool(device.other_processes or is_slowed)


def _between_us(start_ns: int | None, end_ns: int | None) -> float | None:
    return None if start_ns is None or end_ns is None else max(end_ns - start_ns, 0) / 1e3
