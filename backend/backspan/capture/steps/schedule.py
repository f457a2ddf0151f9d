"""Takes a loop whose step is known through the unprofiled, profiled, detail and loader stages."""

import threading
from collections.abc import Callable, Iterator
from itertools import pairwise

from backspan.capture.hooks.loaders import LoaderTimer
from backspan.capture.hooks.optimizers import OptimizerTracker
from backspan.capture.hooks.ranges import RangeHooks
from backspan.capture.hooks.torch_internals import sequence_number
from backspan.capture.lines.tracer import Tracer
from backspan.capture.options import DEFAULT_DETAIL, DEFAULT_STEPS, Options
from backspan.capture.processes.barrier import RankBarrier
from backspan.capture.processes.turns import TurnTaker
from backspan.capture.steps.alternating import AlternatingStage
from backspan.capture.steps.function_timing import PassTimer
from backspan.capture.steps.loader_waits import LoaderStage
from backspan.capture.steps.page_faults import MAX_EXCESS_BYTES, PageFaultCounter
from backspan.capture.steps.profiler_window import ProfilerWindow
from backspan.capture.steps.stages import ProfiledStage, Stage, UnprofiledStage
from backspan.runfile.contents import PassTimes

# The autograd nodes that one window holds by default. Each makes about ten events and 3 kB of JSON.
_NODES_PER_WINDOW = 60_000


class Schedule:
    def __init__(
        self,
        options: Options,
        ranges: RangeHooks,
        optimizers: OptimizerTracker,
        make_tracer: Callable[[ProfilerWindow], Tracer],
        warmup_ends: list[int],
    ) -> None:
        """`warmup_ends` holds the thread's sequence number at the end of each step so far."""
        self.sequences = list(warmup_ends)
        self.unprofiled: UnprofiledStage | None = None
        self.profiled: ProfiledStage | None = None
        self.detail: ProfiledStage | None = None
        self.done = False
        self.loader_stage: LoaderStage | None = None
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
        self._optimizers = optimizers
        # The number of profiled steps in which a GradScaler skipped an update.
        self.skipped_steps = self._skipped = 0
        self.time_passes: PassTimer | None = None
        self.passes: PassTimes | None = None
        # The number of nodes that each step made, and the sequence number at which the current step began.
        self._sizes = [end - start for start, end in pairwise(warmup_ends)]
        self._began = warmup_ends[-1] if warmup_ends else None
        # Fresh memory that the profiled steps took and the unprofiled ones did not.
        self.excess_bytes = 0
        self._page_faults = self._usual_page_faults = PageFaultCounter()
        self.thread = threading.get_ident()
        self._options = options
        self._ranges = ranges
        self._make_tracer = make_tracer
        self._plan = self._stages(max(options.warmup - len(warmup_ends), 0))
        self._stage: Stage | None = None
        self._steps_in_stage = 0

    @property
    def tracer(self) -> Tracer | None:
        return self.detail.tracer if self.detail and self._stage is self.detail else None

    def step_ended(self, sequence: int) -> None:
        self.sequences.append(sequence)
        self._sizes += [] if self._began is None else [sequence - self._began]
        self._began = sequence
        was_skipped, self._skipped = self._optimizers.skipped > self._skipped, self._optimizers.skipped
        if self._stage is None:
            self.advance()
            return
        has_enough = self._stage.step_ended()
        if self.profiled and self._stage is self.profiled and self.profiled.window.steps:
            self.skipped_steps += was_skipped
        self._page_faults.step_ended()
        self._steps_in_stage += 1
        if has_enough or self._is_cut_short(self._stage):
            self.advance()

    def advance(self) -> None:
        """End the current stage and begin the next."""
        self.interrupt()
        self._stage = next(self._plan, None)
        self.done = self._stage is None
        if self._stage:
            # Wait for all ranks. They take different times to stop a profiler, which the next step would count as a
            # wait.
            self._max_over_ranks(0)
            self._steps_in_stage = 0
            self._stage.begin()
            self._page_faults = PageFaultCounter()
            if self._stage is self.unprofiled:
                self._usual_page_faults = self._page_faults

    def interrupt(self) -> None:
        """End the stage with the steps that it has; the next one begins when a step ends."""
        stage, self._stage = self._stage, None
        if stage:
            stage.end()

    def _max_over_ranks(self, value: int) -> int:
        """Block until every rank arrives, and return the largest value."""
        return self.barrier.wait_for_all(value) if self.barrier else value

    def _is_cut_short(self, stage: Stage) -> bool:
        if isinstance(stage, ProfiledStage):
            wanted = self._takes_too_much_memory(stage)
        elif isinstance(stage, LoaderStage):
            wanted = stage.is_overdue
        else:
            return False
        return self.barrier.ends_stage(self._steps_in_stage, wanted) if self.barrier else wanted

    def _takes_too_much_memory(self, stage: ProfiledStage) -> bool:
        excess_bytes = self._page_faults.excess_bytes(self._usual_page_faults, self._nodes_per_step)
        if stage is self.profiled:
            self.excess_bytes = excess_bytes
        return excess_bytes > MAX_EXCESS_BYTES and bool(stage.window.steps)

    @property
    def _nodes_per_step(self) -> int:
        return self._sizes[-1] if self._sizes else 0

    def _stages(self, warmup_left: int) -> Iterator[Stage]:
        options = self._options
        if warmup_left + options.baseline or self.turns:
            counts = warmup_left, options.baseline
            self.unprofiled = AlternatingStage(*counts, self.turns) if self.turns else UnprofiledStage(*counts)
            yield self.unprofiled
        if options.times_only:
            return
        if self.time_passes:
            self.passes, self._began = self.time_passes(), sequence_number()
        affordable = max(_NODES_PER_WINDOW // max(self._max_over_ranks(self._nodes_per_step), 1), 1)
        steps = options.steps or max(min(DEFAULT_STEPS, affordable), 2)
        while self.profiles and not (self.profiled and self.profiled.usable):
            self.profiled = ProfiledStage(ProfilerWindow(self._ranges, device=True), int(affordable > 2), steps)
            yield self.profiled
        # Steps of different sizes will not align, and then the detail steps are the ones reported.
        varies = self._max_over_ranks(len(set(self._sizes))) > 1
        detail = options.detail or min(max(steps, DEFAULT_DETAIL) if varies else DEFAULT_DETAIL, affordable)
        while not (self.detail and self.detail.usable):
            window = ProfilerWindow(self._ranges, device=True, detailed=True, shapes=self.shapes)
            self.detail = ProfiledStage(window, self.detail_skip, detail, self._make_tracer(window))
            yield self.detail
        if self.loaders and (length := self._max_over_ranks(LoaderStage.length(self.loaders))):
            self.loader_stage = LoaderStage(self.loaders, length)
            yield self.loader_stage
