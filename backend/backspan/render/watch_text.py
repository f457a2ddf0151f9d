"""The summary of a watched job as plain text. It imports no library, since a training process prints it too."""

import shlex
import textwrap
from collections.abc import Iterator

from backspan.model.units import duration, size
from backspan.model.watch import CodePlace, JobCapture, JobSummary, RankSummary, WatchFinding
from backspan.render.terminal.text import plain

_STATES = {
    "running": "is running",
    "silent": "has a rank that ends no step",
    "lost": "has a rank that no longer reports",
    "ended": "ended",
    "failed": "failed",
    "interrupted": "was interrupted",
    "killed": "was killed",
}
_REASONS = {None: "", "scheduled": "", "requested": " (requested)", "slower": " (the step had become slower)"}
_MOST_LISTED = 5


def summary_text(job: JobSummary, link: str | None = None) -> str:
    return "\n".join(map(plain, _lines(job, link)))


def place_text(place: CodePlace | WatchFinding) -> str:
    return f"{place.file}:{place.line}"


def own_place(stack: list[CodePlace]) -> CodePlace | None:
    """Return the innermost frame of the program's own, or else the innermost."""
    return next((one for one in reversed(stack) if not one.is_library), stack[-1] if stack else None)


def _lines(job: JobSummary, link: str | None) -> Iterator[str]:
    steps = job.steps
    ranks = f" on {len(job.ranks):,} ranks" if len(job.ranks) > 1 else ""
    elapsed = "" if job.elapsed_s is None else f", in {job.elapsed_s:,.0f} s"
    yield f"Watched job {job.name} {_STATES[job.state]} after {steps.count:,} steps{ranks}{elapsed}."
    if steps.mean_us and steps.median_us and steps.p90_us and steps.max_us:
        yield (
            f"  Step: mean {duration(steps.mean_us)}, median {duration(steps.median_us)}, 90% under "
            f"{duration(steps.p90_us)}, longest {duration(steps.max_us)}. That is {1e6 / steps.mean_us:,.4g} a second."
        )
    for name, held in (
        ("Process memory", [rank.resident_bytes for rank in job.ranks]),
        ("Device memory", [rank.device_bytes for rank in job.ranks]),
    ):
        if most := max(filter(None, held), default=None):
            yield f"  {name} at the last step: {size(most)}."
    for rank in [rank for rank in job.ranks if rank.stack and rank.state != "failed"][:_MOST_LISTED]:
        yield _rank_line(rank)
    for finding in job.findings:
        yield from _finding_lines(finding)
    if not job.findings and steps.mean_us:
        yield "  No stall, drift or leak was found." if job.state != "running" else "  No finding so far."
    files = {capture.step: capture.file for capture in job.captures}
    if len(job.captures) > _MOST_LISTED:
        yield f"  The last {_MOST_LISTED} captures:"
    for capture in job.captures[-_MOST_LISTED:]:
        yield _capture_line(capture)
        if capture.file and capture.base_step is not None and (base := files.get(capture.base_step)):
            yield f"    Compare it with the last good one: {shlex.join(['backspan', 'compare', base, capture.file])}"
    yield from (f"  Warning: {warning}" for warning in job.warnings)
    if link:
        yield f"  Page: {link}"


def _rank_line(rank: RankSummary) -> str:
    place = own_place(rank.stack)
    where = f" at {place_text(place)}, in {rank.stack[-1].function}" if place else ""
    return f"  Rank {rank.rank} ({rank.state}) was last seen{where}, {rank.stepless_s:,.0f} s into a step."


def _finding_lines(finding: WatchFinding) -> Iterator[str]:
    where = f", at {place_text(finding)}" if finding.line else ""
    yield ""
    yield f"  {finding.severity:<7} {finding.title}{where}"
    if finding.source:
        yield f"          {finding.source}"
    for label, text in (("Seen", " ".join(finding.evidence)), ("Change", finding.advice)):
        yield from textwrap.wrap(text, 116, initial_indent=f"  {label:<7} ", subsequent_indent=" " * 10)


def _capture_line(capture: JobCapture) -> str:
    outcome = "running" if capture.is_running else capture.file or ("taken" if capture.ranks else capture.problem)
    return f"  Capture at step {capture.step:,}{_REASONS[capture.reason]}: {outcome or 'lost'}"
