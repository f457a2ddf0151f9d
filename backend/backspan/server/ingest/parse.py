"""Parses one upload in a child process, which leaves the reports, events, schedule and a summary in its folder."""

import contextlib
import os
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from backspan.analysis.attribution.build import Attribution
from backspan.errors import InputError
from backspan.model.recording import Recording
from backspan.pipeline import read_run
from backspan.server.ingest import child
from backspan.server.ingest.masked_files import mask_upload
from backspan.server.runs.event_store import write_timeline
from backspan.server.what_if import schedule_file
from backspan.timeline.build import build_timeline

RESULT = "result.json"
EVENTS = "events.parquet"
PROGRESS = "progress.txt"
_PROGRESS_S = 0.5


@dataclass
class Parsed:
    name: str | None = None
    ranks: int = 0
    # Only run files need masking, since a trace has no command and no source.
    has_run_file: bool = False
    # The source files of all ranks. If two ranks differ on a file, the lower rank's text is kept.
    sources: dict[str, str] = field(default_factory=dict)


def events_name(position: int, traced: bool = False) -> str:
    """Return the name of the events file for the rank at this index among the run's ranks."""
    suffix = (f"-{position}" if position else "") + ("-traced" if traced else "")
    return EVENTS.replace(".", f"{suffix}.")


def report_name(position: int) -> str:
    """Return the name of a rank's report file. Separate files let the server hold one report at a time."""
    return f"report-{position}.json"


def parse(upload: Path, folder: Path) -> None:
    server, told = os.getppid(), time.monotonic()
    parsed = Parsed()

    def tell(share: float) -> None:
        nonlocal told
        if os.getppid() != server:
            sys.exit("The server is gone, and reads the upload again when it is back.")
        if time.monotonic() - told > _PROGRESS_S:
            told = time.monotonic()
            (folder / "progress.partial").write_text(f"{share:.3f}\n")
            (folder / "progress.partial").replace(folder / PROGRESS)

    def keep(recording: Recording, attribution: Attribution) -> None:
        timeline = build_timeline(attribution)
        timeline.layout.has_traced = attribution.detailed is not attribution
        write_timeline(timeline, folder / events_name(parsed.ranks))
        if timeline.layout.has_traced:
            (timeline := build_timeline(attribution.detailed)).layout.has_traced = True
            write_timeline(timeline, folder / events_name(parsed.ranks, traced=True))
        parsed.name = parsed.name if parsed.ranks else recording.origin.name
        parsed.ranks += 1
        parsed.has_run_file |= recording.origin.is_own_capture
        parsed.sources = recording.sources | parsed.sources

    try:
        run = read_run([upload], tell, keep)
    except InputError:
        # An upload that cannot be read stays stored, so it must be masked too.
        with contextlib.suppress(InputError):
            mask_upload(upload, folder)
        raise
    schedule_file.write_schedule(run.schedule, folder / schedule_file.NAME)
    for position, report in enumerate(run.reports):
        # The table of ranks is stored only once, with the first rank's report.
        content = msgspec.json.encode(replace(report, ranks=[]) if position else report)
        (folder / report_name(position)).write_bytes(content)
    parsed.ranks = len(run.reports)
    (folder / RESULT).write_bytes(msgspec.json.encode(parsed))
    if parsed.has_run_file or upload.is_dir():
        with contextlib.suppress(InputError):
            mask_upload(upload, folder)


if __name__ == "__main__":
    child.main(parse)
