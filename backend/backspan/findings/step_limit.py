"""Says what a step spends most of its time on, from a finished report."""

from collections import Counter
from dataclasses import dataclass

from backspan.analysis.attribution.charges import REST_NAMES, Rest
from backspan.analysis.attribution.device_usage import DevicePart, IdleCause
from backspan.analysis.sections.device_time import part_us
from backspan.model.bounds import Account, Limit
from backspan.model.report import DeviceTime, Report
from backspan.model.samples import WORK_NAMES, Work

# The profiler's cost falls on dispatch, and on the Python around ops. At most these parts are blamed on it.
_MOST_OVERHEAD: dict[Limit, float] = {"launches": 0.75, "python": 0.5}
_CLEAR_LIMIT, _MOST_OF_THE_STEP = 0.4, 0.5
_TRACED: dict[Limit, tuple[str, str]] = {
    "data": ("Data loading limits", "waiting for batches takes"),
    "launches": ("Launching ops limits", "dispatch, tiny ops and autograd's engine take"),
    "copies": ("Copies limit", "copying and filling take"),
    "compute": ("Compute limits", "products and other arithmetic take"),
    "memory": ("Memory traffic limits", "passes over tensors take"),
    "communication": ("Communication limits", "collectives that nothing hides take"),
    "python": ("Python limits", "the code between ops takes"),
}
_ON_DEVICE = _TRACED | {
    "launches": ("Launches limit", "tiny kernels and the device's waits for the host take"),
    "python": ("Python limits", "the device's waits for the code between ops take"),
}
# For each cause on the critical path, the limits that agree with it.
_ON_PATH: dict[str, tuple[tuple[Limit, ...], str]] = {
    "host": (("launches", "python"), "The host limits the step: it takes"),
    "data": (("data",), "Data loading limits the step: it takes"),
    "communication": (("communication",), "Communication limits the step: collectives take"),
    "copies": (("copies",), "Copies limit the step: they take"),
    "compute": (("compute", "memory"), "The device limits the step: its kernels take"),
}
# The profiler slows the host, so the path of steps that are this much slower is not that of real steps.
_SLOWED = 1.1
_SAMPLED = _TRACED | {
    "launches": ("Dynamic dispatch limits", "it takes"),
    "compute": ("Compute limits", "compiled code and BLAS take"),
    "memory": ("Memory limits", "allocation and garbage collection take"),
}
_SAMPLED_LIMITS: dict[Work, Limit] = {
    Work.COMPUTE: "compute",
    Work.BLAS: "compute",
    Work.ALLOCATION: "memory",
    Work.GC: "memory",
    Work.DISPATCH: "launches",
}


@dataclass
class StepLimit:
    # None where the recording does not show it.
    limit: Limit | None
    sentence: str
    # The shares of the step that each limit takes, without the profiler's overhead. What they lack of 1 is unknown.
    shares: dict[Limit, float]


def find_limit(report: Report) -> StepLimit:
    if "light_recording" in report.warning_codes:
        return _of_light_recording(report)
    step_us, parts_us = report.steps.mean_us, _parts_us(report)
    if not (step_us and any(parts_us.values())):
        return StepLimit(None, "The recording does not show what limits the step.", {})
    true_us, unknown_us = _without_overhead(report, parts_us), max(step_us - sum(parts_us.values()), 0)
    shares = {limit: us / (sum(true_us.values()) + unknown_us) for limit, us in true_us.items()}
    limit = max(true_us, key=true_us.__getitem__)
    if sentence := _other_rank(report):
        return StepLimit(None, sentence, shares)
    if by_path := _by_path(report, true_us, None if unknown_us > true_us[limit] else limit):
        return StepLimit(*by_path, shares)
    if unknown_us > true_us[limit]:
        text = f"What limits the step is unknown: {unknown_us / step_us:.0%} of it is time of no known kind."
        return StepLimit(None, text, shares)
    subject, cost = (_SAMPLED if report.sampling else _ON_DEVICE if report.clock == "device" else _TRACED)[limit]
    most = "" if shares[limit] >= _CLEAR_LIMIT else " more than anything else does"
    text = f"{subject} the step{most}: {cost} {parts_us[limit] / step_us:.0%} of it"
    if parts_us[limit] < max(parts_us.values()):
        text += ", the most once the profiler's overhead is taken out"
    return StepLimit(limit, f"{text}.", shares)


def path_shares(report: Report) -> dict[str, float]:
    """Return each cause's share of the critical path, unless that path is trivial or much changed by the profiler."""
    steps = report.steps
    is_slowed = report.clock == "device" and steps.median_us > _SLOWED * (steps.unprofiled_median_us or steps.median_us)
    return {
        cause.name: cause.us / steps.mean_us for cause in report.critical_path if report.critical_ops and not is_slowed
    }


def _other_rank(report: Report) -> str | None:
    """This rank's account calls a wait for another rank communication, but the other rank's work is the limit."""
    own_us = Counter[int]()
    for row in report.critical_ops if report.straggler else ():
        if row.rank is not None and row.name != REST_NAMES[Rest.COMMUNICATION]:
            own_us[row.rank] += round(row.us)
    for rank, us in own_us.most_common(1):
        if (share := us / report.steps.mean_us) >= _MOST_OF_THE_STEP:
            return f"Rank {rank} limits the step: its work takes {share:.0%} of the critical path."
    return None


def _by_path(report: Report, parts_us: dict[Limit, float], limit: Limit | None) -> tuple[Limit, str] | None:
    """The largest part of a step may be hidden behind something else. The critical path then overrules it."""
    cause, share = max(path_shares(report).items(), key=lambda pair: pair[1], default=("", 0))
    if share < _MOST_OF_THE_STEP or cause not in _ON_PATH or (cause == "host" and report.clock == "host"):
        return None
    limits, text = _ON_PATH[cause]
    if limit in limits or (cause == "compute" and limit in (None, "launches", "copies")):
        return None
    return max(limits, key=lambda one: parts_us.get(one, 0)), f"{text} {share:.0%} of the critical path."


def _of_light_recording(report: Report) -> StepLimit:
    """It has no account, so only a wait for data or a graph of tiny nodes shows."""
    shares: dict[Limit, float] = {
        "data": rest_us(report, Rest.DATA) / (report.steps.mean_us or 1),
        "launches": max((one.share or 0 for one in report.findings if one.kind == "scalar_graph"), default=0),
    }
    limit = max(shares, key=shares.__getitem__)
    if shares[limit] < _MOST_OF_THE_STEP:
        return StepLimit(None, "A light recording does not show what limits the step.", shares)
    subject, cost = _TRACED[limit]
    return StepLimit(limit, f"{subject} the step: {cost} {shares[limit]:.0%} of it.", shares)


def rest_us(report: Report, *rests: Rest) -> float:
    names = {REST_NAMES[rest] for rest in rests}
    return sum(row.us for row in report.op_rest if row.name in names)


def busiest_device(report: Report) -> DeviceTime:
    return min(report.devices, key=lambda device: part_us(device, DevicePart.IDLE))


def _parts_us(report: Report) -> dict[Limit, float]:
    parts_us: dict[Limit, float] = {}
    if report.sampling:
        for row in report.work:
            if limit := _SAMPLED_LIMITS.get(Work(WORK_NAMES.index(row.name))):
                parts_us[limit] = parts_us.get(limit, 0) + row.us
    elif account := report.account:
        parts_us = {"compute": account.arithmetic_us, "memory": account.memory_us, "copies": account.copy_us}
        parts_us |= _device_waits_us(report, account) if report.devices else _host_waits_us(report, account)
    return parts_us


def _host_waits_us(report: Report, account: Account) -> dict[Limit, float]:
    return {
        "data": rest_us(report, Rest.DATA),
        "communication": rest_us(report, Rest.COMMUNICATION),
        "launches": account.bookkeeping_us,
        "python": account.python_us,
    }


def _device_waits_us(report: Report, account: Account) -> dict[Limit, float]:
    device = busiest_device(report)
    idle_us = {cause: row.us for cause, row in zip(IdleCause, device.idle, strict=False)}
    for_host_us = idle_us.get(IdleCause.SLOW_LAUNCH, 0) + idle_us.get(IdleCause.SYNCHRONISATION, 0)
    # Python runs between any two launches. It is a limit of its own only if it far outweighs the time inside ops.
    python_us = account.python_us if account.python_us > 2 * (for_host_us - account.python_us) else 0
    return {
        "data": idle_us.get(IdleCause.DATA_LOADING, 0) + rest_us(report, Rest.DATA),
        "communication": part_us(device, DevicePart.EXPOSED_COMMUNICATION),
        "launches": account.bookkeeping_us + max(for_host_us - python_us, 0),
        "python": python_us,
    }


def _without_overhead(report: Report, parts_us: dict[Limit, float]) -> dict[Limit, float]:
    steps, true_us = report.steps, dict(parts_us)
    if steps.unprofiled_median_us and not report.sampling:
        excess_us = max(steps.median_us - steps.unprofiled_median_us, 0)
        most_us = {limit: most * parts_us[limit] for limit, most in _MOST_OVERHEAD.items()}
        for limit, us in most_us.items():
            true_us[limit] -= us * min(excess_us / sum(most_us.values()), 1) if us else 0
    return true_us
