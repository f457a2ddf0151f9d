"""Parses a whole upload in a child process, which leaves the reports, events, schedule and a summary in its folder."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path

import msgspec

from backspan.analysis.attribution.build import Attribution
from backspan.errors import InputError
from backspan.files.source import Progress
from backspan.importers.runs import RunInput, open_run
from backspan.model.recording import Recording
from backspan.pipeline import read_opened
from backspan.runfile.layout import PART_PREFIX
from backspan.server.ingest import messages
from backspan.server.ingest.masked_files import mask_upload, masked_files
from backspan.server.ingest.splitting import write_inputs
from backspan.server.runs.event_store import events_file, write_timeline
from backspan.server.what_if import schedule_file
from backspan.timeline.build import build_timeline

_EVENTS = "events"
_PROGRESS_S = 0.5


def parse(upload: Path, folder: Path) -> None:
    try:
        with open_run([upload]) as run:
            may_split = len(run.ranks) > 1 and _has_no_secrets(run, upload, folder)
            if may_split and write_inputs(run, folder, upload.stat().st_size):
                _describe_split(run, folder)
            else:
                _parse_whole(run, upload, folder)
    except InputError:
        # An upload that cannot be read stays stored, so it must be masked too.
        try_to_mask(upload, folder)
        raise


def _has_no_secrets(run: RunInput, upload: Path, folder: Path) -> bool:
    """A split stores copies of the ranks' files as they are. Only a rank that is named so can be a run file."""
    if not any(source.name.startswith(PART_PREFIX) for rank in run.ranks for source in rank.sources):
        return True
    return try_to_mask(upload, folder) and not masked_files(folder)


def _describe_split(run: RunInput, folder: Path) -> None:
    files = {rank.number or 0: [source.name for source in rank.sources] for rank in run.ranks}
    split = messages.Split(files, run.warnings, run.has_unread_files)
    (folder / messages.SPLIT).write_bytes(msgspec.json.encode(split))


def _parse_whole(run: RunInput, upload: Path, folder: Path) -> None:
    parsed, events, postponed = messages.Parsed(), dict[int, str](), list[Attribution]()

    def keep(recording: Recording, attribution: Attribution) -> None:
        rank = recording.origin.rank or 0
        parsed.name = parsed.name if events else recording.origin.name
        events[rank] = messages.rank_events(rank) if events else _EVENTS
        parsed.has_run_file |= recording.origin.is_own_capture
        parsed.sources = recording.sources | parsed.sources
        # Only one process's events fit in memory, so only a run of one can have its report first.
        if recording.processes == 1:
            postponed.append(attribution)
        else:
            write_timelines(attribution, folder, events[rank])

    read = read_opened(run, progress_file(folder), keep)
    schedule_file.write_schedule(read.schedule, folder / schedule_file.NAME)
    for position, report in enumerate(read.reports):
        # The table of ranks is stored only once, with the first rank's report.
        content = msgspec.json.encode(replace(report, ranks=[]) if position else report)
        (folder / messages.report_name(position)).write_bytes(content)
    parsed.ranks = [messages.ParsedRank(one.rank or 0, events[one.rank or 0]) for one in read.reports]
    del read
    messages.write_whole(folder / messages.RESULT, msgspec.json.encode(parsed))
    if parsed.has_run_file or upload.is_dir():
        try_to_mask(upload, folder)
    for attribution in postponed:
        write_timelines(attribution, folder, _EVENTS)


def write_timelines(attribution: Attribution, folder: Path, name: str) -> None:
    timeline = build_timeline(attribution)
    timeline.layout.has_traced = attribution.detailed is not attribution
    write_timeline(timeline, folder / events_file(name))
    if timeline.layout.has_traced:
        (timeline := build_timeline(attribution.detailed)).layout.has_traced = True
        write_timeline(timeline, folder / events_file(name, traced=True))


def try_to_mask(upload: Path, folder: Path) -> bool:
    """Return whether the upload could be checked for secrets."""
    with contextlib.suppress(InputError):
        if masked_files(folder) is None:
            mask_upload(upload, folder)
    return masked_files(folder) is not None


def progress_file(folder: Path) -> Progress:
    told = time.monotonic()

    def tell(share: float) -> None:
        nonlocal told
        if time.monotonic() - told > _PROGRESS_S:
            told = time.monotonic()
            messages.write_whole(folder / messages.PROGRESS, f"{share:.3f}\n".encode())

    return tell
