"""Words the step's account and its use of the hardware, for the terminal and notebooks."""

from collections.abc import Iterator

from backspan.model.bounds import Account, Roofline
from backspan.model.report import Report
from backspan.model.units import flops

_SOURCES = {"data sheet": "from the data sheet", "measured": "measured", "given": "as given"}


def hardware_lines(report: Report) -> Iterator[tuple[str, str]]:
    """Yield headings with their text. A report without an account or a roofline has none."""
    if report.account and report.steps.mean_us:
        yield "Spent on", account_text(report.account, report.steps.mean_us)
    if report.roofline:
        yield "Hardware", _roofline(report.roofline)


def account_text(account: Account, step_us: float) -> str:
    parts_us = {
        "arithmetic": account.arithmetic_us,
        "passes over memory": account.memory_us,
        "copying and filling": account.copy_us,
        "bookkeeping": account.bookkeeping_us,
        "Python": account.python_us,
        "waiting": account.waiting_us,
        "unknown work": account.unknown_us,
    }
    ranked = sorted(parts_us.items(), key=lambda part: -part[1])
    return ", ".join(f"{name} {us / step_us:.0%}" for name, us in ranked if us > 0.005 * step_us)


def _roofline(roofline: Roofline) -> str:
    mfu = "unknown" if roofline.mfu is None else "<0.1%" if roofline.mfu < 0.001 else f"{roofline.mfu:.1%}"
    if peaks := roofline.peaks:
        rate = peaks.flops_per_s.get(roofline.dtype or "")
        compute = f"{flops(rate)}/s in {roofline.dtype} and " if rate else ""
        roofs = f"roofs of {compute}{_bandwidth(peaks.bytes_per_s)} ({peaks.device}, {_SOURCES[peaks.source]})"
    else:
        roofs = "the roofs are unknown (--peaks supplies them)"
    estimated = "; shapes vary, so these are estimates" * roofline.shapes_vary
    return f"MFU {mfu}; {roofs}; {roofline.modelled_share:.0%} of the ops' time has a model{estimated}"


def _bandwidth(bytes_per_s: float) -> str:
    return f"{bytes_per_s / 1e9:,.{int(bytes_per_s < 1e11)}f} GB/s"
