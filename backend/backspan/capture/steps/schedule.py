"""Takes a loop whose step is known through the unprofiled, profiled, detail and loader stages."""

import statistics
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from itertools import pairwise

from backspan.capture.hooks.accelerator import may_have_accelerator
from backspan.capture.hooks.loaders import LoaderTimer
from backspan.capture.hooks.torch_hooks import TorchHooks
from backspan.capture.hooks.torch_internals import sequence_number
from backspan.capture.lines.tracer import Tracer
from backspan.capture.lines.worker_threads import WorkerThreads
from backspan.capture.memory.system import peak_resident_bytes
from backspan.capture.options import DEFAULT_DETAIL, DEFAULT_STEPS, Options
from backspan.capture.processes.barrier import RankBarrier
from backspan.capture.processes.turns import TurnTaker
from backspan.capture.progress import Progress, StageName
from backspan.capture.steps import retakes
from backspan.capture.steps.alternating import AlternatingStage
from backspan.capture.steps.function_timing import PassTimer
from backspan.capture.steps.graph_size import GraphSize, affordable_steps
from backspan.capture.steps.load import LoadMeter
from backspan.capture.steps.loader_waits import LoaderStage
from backspan.capture.steps.page_faults import PageFaultCounter
from backspan.capture.steps.profiler_window import ProfilerWindow
from backspan.capture.steps.stages import ProfiledStage, Stage, UnprofiledStage
from backspan.model.step_load import StepLoad, is_disturbed, lost_share
from backspan.runfile.contents import PassTimes

_MOST_RETAKES = 3


@dataclass(frozen=True)
class _Planned:
    stage: Stage
    name: StageName
    # Its steps, of which the first are the rest of the warm-up, and those of the stages that are sure to follow.
    steps: int
    later_steps: int = 0
    warmup_steps: int = 0


@dataclass(frozen=True)
class Tracers:
    """Makes what traces the detail steps."""

    for_window: Callable[[ProfilerWindow], Tracer]
    for_workers: Callable[[Tracer], WorkerThreads]


class Schedule:
    def __init__(
        self, options: Options, hooks: TorchHooks, tracers: Tracers, meter: LoadMeter, warmup_ends: list[int]
    ) -> None:
        """`warmup_ends` holds the thread's sequence number at the end of each step so far."""
        self.sequences = list(warmup_ends)
        self.alternating: AlternatingStage | None = None
        self.profiled: ProfiledStage | None = None
        self.detail: ProfiledStage | None = None
        self.loader_stage: LoaderStage | None = None
        # Once it has recorded all that a report needs, only retakes and the loader stage may follow.
        self.has_recorded = self.done = False
        # If set, a last stage times the waits for the loader's workers.
        self.loaders: LoaderTimer | None = None
        # If set, every stage begins and ends at the same step on all ranks.
        self.barrier: RankBarrier | None = None
        # False if the script's own profiler has recorded the steps already.
        self.profiles = True
        # If set, the unprofiled steps alternate with those of another process.
        self.turns: TurnTaker | None = None
        # The number of detail steps that are recorded and do not count.
        self.detail_skip = 0
        self.shapes = True
        self.all_threads = False
        self.retake_s = options.retake_s
        # How many events the line tracer had for each node in the warm-up.
        self.events_per_node = 0.0
        # The number of profiled steps in which a GradScaler skipped an update.
        self.skipped_steps = self._skipped = 0
        self.time_passes: PassTimer | None = None
        self.passes: PassTimes | None = None
        # Fresh memory that the profiled steps took and the unprofiled ones did not.
        self.excess_bytes = 0
        # The process's largest resident size before the profiled steps.
        self.resident_bytes: int | None = None
        self.thread = threading.get_ident()
        self._options, self._hooks, self._tracers, self._meter = options, hooks, tracers, meter
        # The number of nodes that each step made, and the sequence number at which the current step began.
        self._sizes = [end - start for start, end in pairwise(warmup_ends)]
        self._began = warmup_ends[-1] if warmup_ends else None
        self._steps_s: list[float] = []
        self._step_began_s = time.monotonic()
        self._page_faults = self._usual_page_faults = PageFaultCounter()
        self._unprofiled: list[UnprofiledStage] = []
        self._discarded: list[StepLoad] = []
        self._is_light = options.recording == "light"
        self._retaken_s = 0.0
        self._plan = self._stages(max(options.warmup - len(warmup_ends), 0))
        self._current: _Planned | None = None
        self._steps_in_stage = 0

    @property
    def recording(self) -> ProfiledStage | None:
        current = self._current
        return current.stage if current and isinstance(current.stage, ProfiledStage) else None

    @property
    def tracer(self) -> Tracer | None:
        stage = self.recording
        return stage.tracer if stage else None

    @property
    def slowest_step_s(self) -> float:
        return max(self._steps_s, default=0)

    @property
    def is_over_memory(self) -> bool:
        stage = self.recording
        return bool(stage and not stage.window.light and stage.memory.is_spent)

    def progress(self) -> Progress:
        current, ended = self._current, self._steps_in_stage
        if current is None:
            return Progress("waiting")
        left_s = (max(current.steps - ended, 1) + current.later_steps) * self._typical_step_s
        ends_at = round(time.time() - time.monotonic() + self._step_began_s + left_s, 1) if self._steps_s else None
        if ended < current.warmup_steps:
            return Progress("warm-up", len(self.sequences) + 1, self._options.warmup, ends_at)
        step, steps = ended + 1 - current.warmup_steps, current.steps - current.warmup_steps
        return Progress(current.name, step, steps if step <= steps else None, ends_at)

    def timed_steps(self) -> tuple[list[float], list[StepLoad]]:
        """Return the unprofiled steps to report, and the load of all steps that were measured."""
        steps_us, loads = retakes.best_unprofiled(
            self._unprofiled, self._options.baseline, keeps_all=self.retake_s <= 0
        )
        loads += [load for stage in (self.profiled, self.detail) if stage and stage.usable for load in stage.loads]
        return self.alternating.steps_us if self.alternating else steps_us, loads + self._discarded

    def step_ended(self, sequence: int) -> None:
        self.sequences.append(sequence)
        self._sizes += [] if self._began is None else [sequence - self._began]
        self._began = sequence
        self._steps_s.append(time.monotonic() - self._step_began_s)
        optimizers = self._hooks.optimizers
        was_skipped, self._skipped = optimizers.skipped > self._skipped, optimizers.skipped
        if self._current is None:
            self.advance()
            return
        stage = self._current.stage
        self._page_faults.step_ended()
        has_enough = stage.step_ended()
        if self.profiled and stage is self.profiled and self.profiled.window.steps:
            self.skipped_steps += was_skipped
            self.excess_bytes = self._page_faults.excess_bytes(self._usual_page_faults, self._nodes_per_step)
        self._steps_in_stage += 1
        self._step_began_s = time.monotonic()
        if has_enough or self._is_cut_short(stage):
            self.advance()

    def advance(self) -> None:
        """End the current stage and begin the next."""
        self.interrupt()
        planned = next(self._plan, None)
        self.done = planned is None
        if planned:
            # Ranks take different times to stop a profiler, which the next step would count as a wait.
            self._max_over_ranks(0)
            self._current, self._steps_in_stage = planned, 0
            planned.stage.begin()
            self._step_began_s, self._page_faults = time.monotonic(), PageFaultCounter()
            if planned.name == "unprofiled" and not self.has_recorded:
                self._usual_page_faults = self._page_faults

    def interrupt(self) -> None:
        """End the stage with the steps that it has; the next one begins when a step ends."""
        recording = self.recording
        if recording and self.is_over_memory and not recording.window.steps:
            self._is_light = True
        planned, self._current = self._current, None
        if planned:
            planned.stage.end()

    def _max_over_ranks(self, value: int) -> int:
        """Block until every rank arrives, and return the largest value."""
        return self.barrier.wait_for_all(value) if self.barrier else value

    def _is_cut_short(self, stage: Stage) -> bool:
        if not isinstance(stage, ProfiledStage | LoaderStage):
            return False
        wanted = (
            stage.is_overdue if isinstance(stage, LoaderStage) else self.is_over_memory and bool(stage.window.steps)
        )
        return self.barrier.ends_stage(self._steps_in_stage, wanted) if self.barrier else wanted

    @property
    def _nodes_per_step(self) -> int:
        return self._sizes[-1] if self._sizes else 0

    @property
    def _typical_step_s(self) -> float:
        return statistics.median(self._steps_s[-9:] or [0])

    def _stages(self, warmup_left: int) -> Iterator[_Planned]:
        yield from self._time_unprofiled(warmup_left)
        self.resident_bytes = peak_resident_bytes()
        if self.time_passes:
            self.passes, self._began = self.time_passes(), sequence_number()
        yield from self._record()
        self.has_recorded = True
        # Retakes come last, so that a short script does not end in them before it has been recorded.
        if not may_have_accelerator():
            yield from self._retake_unprofiled()
        yield from self._retake_recording()
        if self.loaders and (length := self._max_over_ranks(LoaderStage.length(self.loaders))):
            self.loader_stage = LoaderStage(self.loaders, length)
            yield _Planned(self.loader_stage, "loader", length)

    def _time_unprofiled(self, warmup_left: int) -> Iterator[_Planned]:
        count = self._options.baseline
        stage: Stage | None = None
        if self.turns:
            stage = self.alternating = AlternatingStage(warmup_left, count, self.turns)
        elif warmup_left + count:
            self._unprofiled.append(UnprofiledStage(warmup_left, count, self._meter))
            stage = self._unprofiled[-1]
        if stage:
            yield _Planned(
                stage, "unprofiled", warmup_left + count, sum(self._counts(self._nodes_per_step)), warmup_left
            )
        # Once a profiler has run beside a GPU, its tracer stays attached and slows every step.
        if may_have_accelerator():
            yield from self._retake_unprofiled()

    def _counts(self, nodes: int, *, varies: bool = False) -> tuple[int, int, int]:
        """Return the steps that warm the profiler up, the profiled steps, and the detail steps."""
        options = self._options
        if options.recording == "auto" and not self._is_light:
            # Other load lengthens steps, and must not change how they are recorded.
            seconds = min(
                (load.cpu_us / 1e6 for it in self._unprofiled for load in it.loads), default=self._typical_step_s
            )
            is_light = GraphSize(nodes, seconds, round(nodes * self.events_per_node)).is_huge
        else:
            is_light = self._is_light
        affordable = affordable_steps(nodes, is_light=is_light)
        if is_light:
            return 0, 0, max(options.steps or 0, options.detail or 0) or min(DEFAULT_DETAIL, affordable)
        steps = options.steps or max(min(DEFAULT_STEPS, affordable), 2)
        # Steps of different sizes will not align, and then the detail steps are the ones reported.
        detail = options.detail or min(max(steps, DEFAULT_DETAIL) if varies else DEFAULT_DETAIL, affordable)
        return int(affordable > 2), steps, detail

    def _record(self) -> Iterator[_Planned]:
        nodes = self._max_over_ranks(self._nodes_per_step)
        self._is_light = bool(self._max_over_ranks(int(not self._counts(nodes)[1])))
        while self.profiles and not self._is_light and not (self.profiled and self.profiled.usable):
            skip, steps, detail = self._counts(nodes)
            self.profiled = ProfiledStage(self._window(), skip, steps, self._meter)
            yield _Planned(self.profiled, "profiled", skip + steps, detail)
        varies = self._max_over_ranks(len(set(self._sizes))) > 1
        while not (self.detail and self.detail.usable):
            count = self._counts(nodes, varies=varies)[2]
            self.detail = self._detail_stage(count)
            yield _Planned(self.detail, "detail", self.detail_skip + count)

    def _window(self, *, detailed: bool = False) -> ProfilerWindow:
        return ProfilerWindow(
            self._hooks.ranges,
            device=True,
            detailed=detailed,
            shapes=detailed and self.shapes,
            all_threads=self.all_threads,
            keeps_heap=not self._usual_page_faults.are_many,
        )

    def _detail_stage(self, count: int) -> ProfiledStage:
        window = self._window(detailed=True)
        tracer = self._tracers.for_window(window)
        if self._is_light:
            window.lighten(tracer.mark_now)
        workers = self._tracers.for_workers(tracer) if self.all_threads and not self._is_light else None
        return ProfiledStage(window, self.detail_skip, count, self._meter, tracer, workers)

    def _retake_unprofiled(self) -> Iterator[_Planned]:
        count = self._options.baseline
        for _ in range(_MOST_RETAKES if self._unprofiled else 0):
            if not self._wants_retake(retakes.lacks_clean_steps(self._unprofiled, count), count + 1, share=0.5):
                return
            # The first step finds the caches cold.
            self._unprofiled.append(UnprofiledStage(1, count, self._meter))
            yield from self._retaking(_Planned(self._unprofiled[-1], "unprofiled", count + 1))

    def _retake_recording(self) -> Iterator[_Planned]:
        """Record the profiled steps again, whole, since a graph may reach from one step into the next."""
        for _ in range(_MOST_RETAKES):
            best = self.profiled
            if best is None or not self._wants_retake(is_disturbed(best.loads), len(best.loads) + 1):
                return
            again = ProfiledStage(self._window(), 1, len(best.loads), self._meter)
            yield from self._retaking(_Planned(again, "profiled", len(best.loads) + 1))
            lost, earlier = (self._max_over_ranks(round(1000 * lost_share(it.loads))) for it in (again, best))
            if again.usable and len(again.loads) == len(best.loads) and lost < earlier:
                self.profiled, again = again, best
            self._discarded += retakes.unused(again.loads)

    def _wants_retake(self, is_spoiled: bool, steps: int, share: float = 1) -> bool:
        """`share` is the part of the budget that this stage may use."""
        if self.turns or self.retake_s <= 0:
            return False
        fits = self._retaken_s + steps * self._typical_step_s <= share * self.retake_s
        return bool(self._max_over_ranks(int(is_spoiled and fits)))

    def _retaking(self, planned: _Planned) -> Generator[_Planned, None, None]:
        began_s = time.monotonic()
        yield planned
        self._retaken_s += time.monotonic() - began_s
