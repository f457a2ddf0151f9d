"""Reads one rank of a run, or joins the results of all, in a child process."""

import gc
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from backspan.analysis.attribution.build import Attribution
from backspan.errors import InputError, LimitError
from backspan.importers.identity import MAX_RANKS, SeveralRunsError
from backspan.model.recording import Recording
from backspan.model.report import TABLES, Report
from backspan.pipeline import Outcome, RankFiles, join_outcomes, read_rank_files
from backspan.runfile.reader import RunSources
from backspan.server.ingest import messages
from backspan.server.ingest.parse import try_to_mask, write_timelines
from backspan.server.ingest.rank_results import DamagedResultError, StoredRank, read_result, write_result
from backspan.server.what_if import schedule_file

_OWN_TABLES = [name for name, table in TABLES.items() if not table.is_shared_by_ranks]


def parse_rank(order: messages.ReadRank, folder: Path) -> None:
    """Leave the rank's events, its result for the join, and its report as it is before the join."""
    stored, parsed, events = StoredRank(""), messages.Parsed(), messages.rank_events(order.number)
    files = [(name, Path(path)) for name, path in order.files]

    def keep(recording: Recording, attribution: Attribution) -> None:
        stored.name, stored.sources = recording.origin.name, recording.sources
        write_timelines(attribution, folder, events)

    if order.is_part:
        try_to_mask(files[0][1], folder)
    try:
        stored.result = read_rank_files(RankFiles(order.number, files, order.processes, order.is_lowest), on_rank=keep)
    except SeveralRunsError as error:
        stored.result = str(error)
    else:
        (folder / messages.report_name(0)).write_bytes(msgspec.json.encode(stored.result.report))
        parsed.ranks = [messages.ParsedRank(order.number, events, _digests(stored.result.report))]
    write_result(stored, folder / messages.result_name(order.number))
    (folder / messages.RESULT).write_bytes(msgspec.json.encode(parsed))


def join(order: messages.JoinRanks, folder: Path) -> None:
    """Leave each rank's report. All but the lowest lack the tables that are already stored as they are."""
    if len(order.ranks) > MAX_RANKS:
        raise LimitError(f"The run is over the limit of {MAX_RANKS:,} ranks.")
    # All that is loaded here stays in use until the process ends.
    gc.disable()
    parsed = messages.Parsed()
    outcomes = list(_outcomes(order.ranks, parsed))
    if not parsed.to_read_again:
        run = join_outcomes(outcomes, len(outcomes), order.warnings, order.has_unread_files)
        schedule_file.write_schedule(run.schedule, folder / schedule_file.NAME)
        stored = {rank.number: rank.digests for rank in order.ranks}
        for position, report in enumerate(run.reports):
            number, digests = report.rank or 0, _digests(report)
            same = [name for name in _OWN_TABLES if stored[number].get(name) == digests[name]]
            changed = replace(report, **dict.fromkeys([*same, "ranks"], ())) if position else report  # type: ignore[arg-type]
            (folder / messages.report_name(position)).write_bytes(msgspec.json.encode(changed))
            parsed.ranks.append(messages.ParsedRank(number, messages.rank_events(number), digests))
    (folder / messages.RESULT).write_bytes(msgspec.json.encode(parsed))


def _outcomes(ranks: list[messages.RankToJoin], parsed: messages.Parsed) -> Iterator[Outcome]:
    """Load the ranks' results, and note their name and sources in `parsed`."""
    sources = RunSources()
    for rank in ranks:
        try:
            if rank.result is None:
                raise InputError(rank.error)
            stored = read_result(Path(rank.result))
            if isinstance(stored.result, str):
                raise SeveralRunsError(stored.result)
            parsed.sources = sources.share(stored.sources) | parsed.sources
            parsed.name = parsed.name or stored.name
            yield rank.number, stored.result
        except DamagedResultError:
            parsed.to_read_again.append(rank.number)
        except InputError as error:
            yield rank.number, error


def _digests(report: Report) -> dict[str, str]:
    tables = {name: getattr(report, name) for name in _OWN_TABLES}
    tables[messages.STEPS] = [report.steps.each_us, report.steps.unprofiled_us]
    return {name: hashlib.sha256(msgspec.json.encode(rows)).hexdigest()[:16] for name, rows in tables.items()}
