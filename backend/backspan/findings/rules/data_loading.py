from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np

from backspan.analysis.attribution.device_usage import DevicePart, IdleCause
from backspan.analysis.schedule.build import schedule_of
from backspan.findings import calls, device_waits
from backspan.findings.candidate import NEVER, Advice, Candidate, Fix
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.overhead import Floats
from backspan.findings.registry import rule
from backspan.model.captured import Loading
from backspan.model.columns import NONE, Ints, rows_of
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.recording import Kind
from backspan.model.schedule import Cause
from backspan.model.units import duration

ADVICE = Advice(
    "data_loading",
    "The step waits for its data",
    "",
    "loader = DataLoader(dataset, batch_size)",
    "",
    ("Workers need free cores.",),
    explains=("python_time",),
)
_CHEAPER = "decode once and cache, store smaller files, or augment whole batches"
_MOST_WORKERS = 16
# A sample that takes less than this was only indexed out of tensors. Workers would cost more than they save.
_INDEXED_US, _LEAST_INDEXED = 40, 32
# Without a device, loading and training share the cores, so loading must take this much of the step to be an alarm.
HOST_ALARM = 0.4
_LEAST_US = 1000


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    is_fetch = evidence.recording.of_kind(FrameworkKind.LOADER_FETCH)
    fetches = rows_of(is_fetch & (evidence.events.lane == evidence.recording.steps.lane))
    if not len(fetches):
        return
    start_ns, name = evidence.events.start_ns[fetches], evidence.commonest_name(fetches)
    fetch_us = device_waits.by_step(evidence, start_ns, evidence.events.duration_ns[fetches])
    ops_ns = evidence.events.start_ns[
        (evidence.events.kind == Kind.OP) & (evidence.events.lane == evidence.recording.steps.lane)
    ]
    in_loader = evidence.attribution.structure.activities.data.cover(ops_ns)
    fetching, everything = (device_waits.by_step(evidence, ops_ns, 1000 * these) for these in (in_loader, ops_ns >= 0))
    wait_us = device_waits.idle_us(evidence, IdleCause.DATA_LOADING) if evidence.on_device else fetch_us
    wait_us = np.maximum(wait_us - evidence.overhead.total_us * fetching / np.maximum(everything, 1), 0)
    facts = [f"Fetching batches takes {'the host ' * evidence.on_device}{evidence.part(float(fetch_us.mean()))}."]
    if evidence.on_device:
        idle_us = device_waits.idle_us(evidence, IdleCause.DATA_LOADING)
        facts.append(f"The device is idle for {duration(idle_us.mean())} of that.")
    # The advice is about torch's DataLoader, whose range names the class of its iterator.
    if "SingleProcess" in name:
        facts.append("The loader has no workers, so each batch is made in the training process.")
    detailed, loading = evidence.detailed, evidence.recording.loading
    site = commonest(detailed.site_at(detailed.attribution.structure.activities.data.start_ns))
    candidate = Candidate(
        ADVICE, evidence.overhead.typical_us(wait_us), facts, site, name, 0.1 if evidence.on_device else HOST_ALARM
    )
    # Workers that cannot keep up deliver in bursts, which a median would hide.
    if loading and loading.paced_wait_us > max(_LEAST_US, 0.1 * loading.paced_us):
        _use_drained_queue_waits(evidence, candidate, loading)
    elif wait_us.mean() > 2 * np.median(wait_us) and not loading:
        _use_mean_wait(evidence, candidate, wait_us)
    own = schedule_of(evidence.attribution)
    # A wait that comes only now and then is not in the median step, which is what the replay measures.
    if not candidate.step_us or loading or (own and own.schedule.ranks[0].loader_ns):
        candidate.fix = Fix(cause=Cause.DATA, share=1)
    if (us := candidate.recoverable_us or 0) < _LEAST_US:
        return
    # The step would be this many times faster if it never waited, so batches must come that much faster.
    speed_up = 1 / max(1 - us / (candidate.step_us or evidence.step_us), 1 / _MOST_WORKERS)
    if "MultiProcessing" in name:
        # Other load starves the workers as it does the step.
        candidate.timed_by = "host"
        candidate.advice = _more_workers(loading.workers if loading else None, speed_up)
    else:
        candidate.advice = _whole_batches(evidence, fetches) or _first_workers(speed_up)
    yield candidate


def _first_workers(speed_up: float) -> Advice:
    workers = max(ceil(speed_up), 2)
    return replace(
        ADVICE,
        cure=f"Prepare batches in worker processes while the step runs. At this cost for each batch it takes about "
        f"{workers} workers to keep up. To need fewer, make each sample cheaper: {_CHEAPER}.",
        after=f"loader = DataLoader(dataset, batch_size, num_workers={workers}, persistent_workers=True)",
    )


def _more_workers(workers: int | None, speed_up: float) -> Advice:
    needed = f"{ceil(workers * speed_up)}" if workers else f"{ceil(speed_up)} * workers"
    return replace(
        ADVICE,
        cure=f"The loader's {f'{workers} ' if workers else ''}workers would have to deliver {speed_up:.1f} times as "
        f"fast. Give it more and keep them between epochs, or make each sample cheaper: {_CHEAPER}.",
        before=f"loader = DataLoader(dataset, batch_size, num_workers={workers or 'workers'})",
        after=f"loader = DataLoader(dataset, batch_size, num_workers={needed}, persistent_workers=True)",
    )


def _whole_batches(evidence: Evidence, fetches: Ints) -> Advice | None:
    """Return the advice for a loader that does little else than index tensors, one sample at a time."""
    fetches = fetches[evidence.recording.steps.containing(evidence.events.start_ns[fetches]) != NONE]
    in_loader = evidence.attribution.structure.activities.data.cover(evidence.events.start_ns)
    ops = calls.is_called(evidence) & in_loader
    picks = np.count_nonzero(ops & evidence.recording.of_kind(OpKind.SLICE))
    fetch_us = evidence.events.duration_ns[fetches].sum() / 1e3
    if picks < max(_LEAST_INDEXED * len(fetches), 0.9 * np.count_nonzero(ops)) or fetch_us > _INDEXED_US * picks:
        return None
    return replace(
        ADVICE,
        cure=f"The loader indexes tensors {picks / len(fetches):,.0f} times for each batch, and then stacks the rows "
        "again. Index each tensor once, with the whole batch's indexes.",
        before="batches = DataLoader(TensorDataset(x, y), batch_size, shuffle=True)",
        after="batches = ((x[rows], y[rows]) for rows in torch.randperm(len(x)).split(batch_size))",
        caveats=("Make the generator again for each epoch.",),
    )


def _use_drained_queue_waits(evidence: Evidence, candidate: Candidate, loading: Loading) -> None:
    candidate.recoverable_us, candidate.step_us = loading.paced_wait_us, loading.paced_us
    if evidence.on_device:
        # The device is still busy with its queue during part of each wait, and that part cannot be saved.
        busy_us = evidence.report.steps.mean_us - float(device_waits.part_us(evidence, DevicePart.IDLE).mean())
        candidate.recoverable_us = min(loading.paced_wait_us, loading.paced_us - busy_us)
    candidate.facts = [
        f"Once the {loading.workers} workers' queue had run out, {loading.steps} steps with no profiler took "
        f"{duration(loading.step_us)} on average, and waited {duration(loading.wait_us)} of that for a batch.",
        "The other steps can show less, since workers fetch ahead while the profiler starts and stops.",
    ]
    if loading.paced_us > 1.05 * loading.step_us:
        candidate.facts[0] = (
            f"The {loading.workers} workers need {duration(loading.paced_us)} to make a step's batches, and the step "
            f"itself takes {duration(loading.step_us - loading.wait_us)} with no profiler."
        )


def _use_mean_wait(evidence: Evidence, candidate: Candidate, wait_us: Floats) -> None:
    slow = int(np.count_nonzero(wait_us > wait_us.max() / 4))
    candidate.recoverable_us, candidate.step_us = float(wait_us.mean()), evidence.report.steps.mean_us
    candidate.timed_by, longest = "host", duration(wait_us.max())
    candidate.facts.append(f"The waits come in {slow} of the {evidence.step_count} steps, and last up to {longest}.")
    if slow == 1:
        candidate.caveats = ("One long wait may be the start of an epoch. Profile more steps to be sure.",)
        candidate.alarm_share = NEVER
