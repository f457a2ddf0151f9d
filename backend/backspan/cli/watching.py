"""What `backspan watch` does beside its script: it runs the agent, and prints the summary."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from backspan.capture.options import Target
from backspan.cli.failures import Failure
from backspan.comparison.schema import Comparison
from backspan.errors import InputError
from backspan.model.text import shortened
from backspan.model.watch import JobSummary, StepRange
from backspan.render.watch_text import summary_text
from backspan.uploader.destination import Destination
from backspan.uploader.notices import harmless
from backspan.uploader.upload_queue import flush_all
from backspan.watching.agent import Agent
from backspan.watching.folder import WatchFolder
from backspan.watching.kept_samples import KeptSamples
from backspan.watching.reporter import Reporter

_NO_STEPS = (
    "No step was found. A step ends with an optimizer's update, a backward pass or a DataLoader's fetch. For any other "
    "loop, use `backspan.profile(every=N)` and call its `step()`."
)


def choose_folder(out: Path | None, target: Target) -> Path:
    """Return the folder for the captures, which is made when the first is taken."""
    folder = (out or Path(f"{target.default_name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")).absolute()
    existing = next(one for one in (folder, *folder.parents) if one.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot keep the captures in {folder}. Name a folder that can be written with --out.")
    return folder


@dataclass(frozen=True)
class Watching:
    name: str
    destination: Destination | None
    out: Path | None
    tags: list[str]
    keep_source: bool
    as_json: bool

    def run_agent(self, folder: WatchFolder, script: psutil.Process) -> None:
        reporter = Reporter(self.destination, keep_source=self.keep_source) if self.destination else None
        samples = KeptSamples(folder.path, self.out, self.destination, self.tags, keep_source=self.keep_source)
        agent = Agent(folder, script, samples, reporter, keep_source=self.keep_source)
        agent.follow()
        try:
            summary = agent.summary() or self._without_steps(folder.ending)
            self._print(summary, reporter.links.get(agent.key or "") if reporter else None, folder.error)
        finally:
            flush_all()

    def _without_steps(self, ending: str | None) -> JobSummary:
        steps = StepRange(0, 0, None, None, None, None, None, None, None)
        fields = {"name": self.name, "state": ending or "killed", "steps": steps, "elapsed_s": None}
        lists = {name: [] for name in ("findings", "slowdowns", "captures", "ranks")}  # type: ignore[var-annotated]
        return msgspec.convert(msgspec.to_builtins({**fields, **lists, "warnings": [_NO_STEPS]}), JobSummary)

    def _print(self, summary: JobSummary, link: str | None, error: str | None) -> None:
        from backspan.render.terminal.console import print_json

        comparison = None
        with harmless("The captures before and after the slowdown could not be compared."):
            comparison = _compare_latest_slowdown(summary)
        for capture in summary.captures:
            capture.file = capture.file if self.out else None
        if self.as_json:
            print_json({**vars(summary), "comparison": comparison, "url": link, "error": _failure(summary, error)})
            return
        # Under srun each task has an agent. Those of later ranks speak only of what no page shows.
        has_news = link is None and any(not one.may_be_waiting for one in summary.findings)
        if summary.ranks and summary.ranks[0].rank != 0 and not has_news:
            return
        print(summary_text(summary, link), file=sys.stderr, flush=True)
        if comparison:
            from backspan.render.terminal.comparison import print_comparison

            # Standard output is the script's alone.
            os.dup2(2, 1)
            print_comparison(comparison, False)
            sys.stdout.flush()


def _failure(summary: JobSummary, error: str | None) -> Failure | None:
    if summary.state == "interrupted":
        return Failure("interrupted", "The script was interrupted.", None)
    if summary.state == "killed":
        return Failure("script", "The script was killed, or left with no exit handlers.", None)
    if summary.state != "failed":
        return None
    stack = next((rank.stack for rank in summary.ranks if rank.state == "failed"), [])
    own = next((place for place in reversed(stack) if not place.is_library), None)
    place = (own.file, own.line) if own else (None, None)
    return Failure(
        "script", f"The script failed with {shortened(error, 2000)}" if error else "The script failed.", None, *place
    )


def _compare_latest_slowdown(summary: JobSummary) -> Comparison | None:
    files = {capture.step: capture.file for capture in summary.captures}
    for capture in reversed(summary.captures):
        if capture.file and capture.base_step is not None and (base := files.get(capture.base_step)):
            from backspan.cli.reading import read_run_with_progress
            from backspan.lookup.comparing import compare_runs
            from backspan.lookup.service import Service

            rank = summary.slowdowns[-1].rank if summary.slowdowns and capture.ranks == len(summary.ranks) > 1 else None
            return compare_runs(base, capture.file, Service(), read_run_with_progress, rank=rank)
    return None
