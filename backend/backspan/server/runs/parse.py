"""Reads one upload in a process of its own, so that a huge or hostile file cannot take the server down.

`python -m backspan.server.runs.parse UPLOAD FOLDER` leaves the result and each rank's events in FOLDER.
"""

import errno
import os
import signal
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from backspan.analysis.attribution import Attribution
from backspan.analysis.schema import Report
from backspan.analysis.timeline import build_timeline
from backspan.errors import InputError
from backspan.reading import read_reports
from backspan.recording import Recording
from backspan.server.runs.event_store import write_timeline

RESULT = "result.json"
EVENTS = "events.parquet"
REFUSAL = "refusal.txt"
PROGRESS = "progress.txt"
# The exit status when the disk is full, which is no fault of the file.
DISK_FULL = 75
_PROGRESS_S = 0.5


@dataclass
class Parsed:
    name: str | None
    # Of the lowest rank.
    report: Report
    sources: dict[str, str]
    other_ranks: list[Report] = field(default_factory=list)


def events_name(position: int, traced: bool = False) -> str:
    """Of the rank at this place among the run's ranks."""
    suffix = (f"-{position}" if position else "") + ("-traced" if traced else "")
    return EVENTS.replace(".", f"{suffix}.")


def parse(upload: Path, folder: Path) -> None:
    server, told = os.getppid(), time.monotonic()
    ranks: list[tuple[str | None, dict[str, str]]] = []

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
        write_timeline(timeline, folder / events_name(len(ranks)))
        if timeline.layout.has_traced:
            (timeline := build_timeline(attribution.detailed)).layout.has_traced = True
            write_timeline(timeline, folder / events_name(len(ranks), traced=True))
        ranks.append((recording.origin.name, recording.sources))

    try:
        first, *others = read_reports([upload], tell, keep)
    except InputError as error:
        if _is_disk_full(error):
            raise
        (folder / REFUSAL).write_text(str(error), "utf-8")
        return
    name, sources = ranks[0]
    # The table of ranks is stored once, from the first.
    parsed = Parsed(name, first, sources, [replace(report, ranks=[]) for report in others])
    (folder / RESULT).write_bytes(msgspec.json.encode(parsed))


def _is_disk_full(error: BaseException) -> bool:
    return any(getattr(one, "errno", None) in (errno.ENOSPC, errno.EDQUOT) for one in (error, error.__cause__))


if __name__ == "__main__":
    # Ctrl-C is for the server, which then ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A job may be timing its steps on this machine.
    os.nice(10)
    # An archive is unpacked on the data folder's disk, and removed with the rest if this process is killed.
    tempfile.tempdir = sys.argv[2]
    try:
        parse(Path(sys.argv[1]), Path(sys.argv[2]))
    except (OSError, InputError) as error:
        if not _is_disk_full(error):
            raise
        sys.exit(DISK_FULL)
