"""Reads one upload in a process of its own, so that a huge or hostile file cannot take the server down.

`python -m backspan.server.runs.parse UPLOAD FOLDER` leaves the result and the events in FOLDER.
"""

import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec

from backspan.analysis.attribution import attribute
from backspan.analysis.report import build_report
from backspan.analysis.schema import Report
from backspan.analysis.timeline import build_timeline
from backspan.errors import InputError
from backspan.importers import load
from backspan.server.runs.event_store import write_timeline

RESULT = "result.json"
EVENTS = "events.parquet"
REFUSAL = "refusal.txt"


@dataclass
class Parsed:
    name: str | None
    report: Report
    sources: dict[str, str]


def parse(upload: Path, folder: Path) -> None:
    try:
        recording = load(upload)
    except InputError as error:
        (folder / REFUSAL).write_text(str(error), "utf-8")
        return
    attribution = attribute(recording)
    write_timeline(build_timeline(attribution), folder / EVENTS)
    parsed = Parsed(recording.origin.name, build_report(recording, attribution), recording.sources)
    (folder / RESULT).write_bytes(msgspec.json.encode(parsed))


if __name__ == "__main__":
    # Ctrl-C is for the server, which then ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A job may be timing its steps on this machine.
    os.nice(10)
    parse(Path(sys.argv[1]), Path(sys.argv[2]))
