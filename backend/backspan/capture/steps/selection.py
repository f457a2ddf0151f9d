"""Chooses the profiler windows that go into the run file, however far the capture got, and warns of what is missing."""

from dataclasses import dataclass, field, replace

from backspan.capture.hooks.accelerator import may_have_accelerator
from backspan.capture.options import SIGNAL_NAMES, Options, SignalKind
from backspan.capture.steps.discovery import StepDetector
from backspan.capture.steps.profiler_window import ProfilerWindow
from backspan.capture.steps.schedule import Schedule
from backspan.capture.steps.torch_profiler import RECORDS_ALL_THREADS
from backspan.capture.steps.warmup import Warmup
from backspan.model.fingerprint import Fingerprint
from backspan.model.step_load import StepLoad
from backspan.runfile.contents import Export, LoaderWaits, PassTimes, UnusedLeaves

NO_STEP = "The script was stopped, with no step for"
RAN_OUT = "The program ran out of memory"
_FROM_SCRIPT = "The times are from the script's own torch.profiler, and include the overhead of its options."
_TOO_FEW = " Too few steps ran outside it: 10 more after it would give the step time with no profiler, {}."


@dataclass
class CaptureResult:
    """`profiled` ran with no Python tracing and gives the times; `detail` gives the labels. One may be missing."""

    profiled: ProfilerWindow | None
    detail: ProfilerWindow | None
    step_on: SignalKind | None
    unprofiled_us: list[float] = field(default_factory=list)
    load: list[StepLoad] = field(default_factory=list)
    # The sequence number at the end of each step.
    sequences: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    fingerprint: Fingerprint | None = None
    passes: PassTimes | None = None
    loading: LoaderWaits | None = None
    unused: UnusedLeaves | None = None
    page_fault_bytes: int = 0
    resident_bytes: int | None = None
    script_failed: bool = False
    stalled: bool = False
    # The traces of the script's own profiler, which take the place of `profiled`.
    script_traces: list[Export] = field(default_factory=list)


def select_result(
    schedule: Schedule | None, warmup: Warmup, detector: StepDetector, options: Options, ending: str
) -> CaptureResult | None:
    ends = detector.step_ends()
    result = CaptureResult(None, None, ends[0].kind if ends else None, sequences=[end.sequence for end in ends])
    if schedule:
        result.profiled = schedule.profiled.usable if schedule.profiled else None
        result.detail = schedule.detail.usable if schedule.detail else None
        result.unprofiled_us, result.load = schedule.timed_steps()
        result.sequences, result.passes = schedule.sequences, schedule.passes
        result.page_fault_bytes, result.resident_bytes = schedule.excess_bytes, schedule.resident_bytes
        result.loading = schedule.loader_stage.result if schedule.loader_stage else None
    is_first_step = False
    if result.detail is None and (fallback := warmup.best_window(ends)):
        result.detail, is_first_step = fallback
    if result.profiled is None and result.detail is None:
        return None
    if not (schedule and schedule.has_recorded):
        result.warnings.append(_ended_early(result, options, ending, is_first_step))
    if is_first_step and result.detail and result.detail.cut_short:
        result.warnings.append("The recording grew too large and was cut off: what ran after that is missing.")
    if detector.leaves_out_an_optimizer:
        result.warnings.append(
            "An optimizer is no part of the step that was found, because it steps rarely or never. "
            "Its work is missing, or falls into only some steps. backspan.profile lets you mark the step yourself."
        )
    if result.detail and result.detail.detailed and not result.detail.shapes:
        result.warnings.append(
            "Shapes were not recorded: the profiler would keep the tensors of torch.func alive, and misstate memory."
        )
    if schedule and schedule.skipped_steps:
        result.warnings.append(
            f"GradScaler skipped the optimizer in {schedule.skipped_steps} of the profiled steps, whose gradients "
            "overflowed, so its mean time is too low. Raise --warmup until the scale has settled."
        )
    if schedule and schedule.alternating:
        result.warnings += schedule.alternating.warnings
    if schedule and schedule.all_threads and not RECORDS_ALL_THREADS:
        result.warnings.append(
            "Other threads seem to run a part of the step, as under nn.DataParallel, and this torch cannot record "
            "them. Their ops have no times, and their backward nodes no lines. Upgrade torch, or run on one GPU."
        )
    if options.step_on is None and result.step_on in ("loader", "module") and ending != RAN_OUT:
        result.warnings.append(
            f"No backward pass was seen, so each {SIGNAL_NAMES[result.step_on]} counts as a step. "
            "If training starts later in the script, use --step-on optimizer."
        )
    return result


def with_script_traces(
    results: list[CaptureResult], traces: list[Export], *, is_scheduled: bool
) -> CaptureResult | None:
    """Return a result whose times come from the script's own profiler, or None if Backspan's are to be used.

    A profiler with a schedule always wins. One with none wins only if Backspan recorded no whole step beside it.
    """
    stepped = [one for one in results if any(window and window.has_step for window in (one.profiled, one.detail))]
    if not traces or (stepped and not is_scheduled):
        return None
    best = max(stepped, key=lambda one: bool(one.detail and one.detail.detailed), default=None)
    warning = _FROM_SCRIPT
    if best is None or best.detail is None:
        warning += _TOO_FEW.format("lines and modules")
    elif not best.detail.detailed:
        warning += _TOO_FEW.format("and what is saved for the backward pass")
    best = best or CaptureResult(None, None, None)
    load = [step for step in best.load if step.stage != "profiled"]
    return replace(best, profiled=None, script_traces=traces, warnings=[warning], load=load)


def explain_no_result(ending: str, *, saw_other_profiler: bool) -> str:
    if saw_other_profiler:
        return (
            "The program ran its own torch profiler during every step, and two profilers cannot nest. "
            "Switch it off, or open its trace with `backspan report`."
        )
    if may_have_accelerator():
        return (
            f"{ending} before its first backward pass or its first profiled step. On a machine with a GPU, torch's "
            "profiler starts only after the warm-up. Let it run longer, or set the warmup and baseline counts to 0."
        )
    return (
        f"{ending} before it ran any PyTorch operation. Of child processes, only the ranks of "
        "torchrun and mp.spawn are profiled: in others, use backspan.profile."
    )


def _ended_early(result: CaptureResult, options: Options, ending: str, is_first_step: bool) -> str:
    count = len(result.sequences)
    if ending == RAN_OUT:
        text = f"{ending} before the capture was complete."
    elif count:
        text = f"{ending} after {count} step{'s' if count > 1 else ''}, before the capture was complete."
    else:
        awaited = SIGNAL_NAMES[options.step_on] if options.step_on else "step"
        text = f"{ending} with no {awaited}, so it counts as one step."
    if result.profiled is None:
        text += " The times come from " + (
            "its first step, which includes one-off costs," if is_first_step else "warm-up steps,"
        )
        text += " recorded on the host only and slowed by line tracing."
    if ending == RAN_OUT:
        return text
    if not (result.detail and (result.detail.detailed or result.detail.light)):
        text += " Shapes and memory were not recorded."
    if ending.startswith(NO_STEP):
        return f"{text} If it was only pausing between steps, raise --patience."
    if count > options.warmup + options.baseline and result.profiled is None:
        return f"{text} No steady step was found; name its end with --step-on."
    return f"{text} Let it run longer, or lower the warmup, baseline and steps counts."
