"""Merges the ranks' run files and outcomes into one of each. Importable without torch."""

import re
import shutil
import signal
from dataclasses import replace
from pathlib import Path

from backspan.capture.processes.launchers import RankLaunches
from backspan.capture.request import RESCUE_FILE, Outcome
from backspan.runfile.joining import join_ranks

# Files in a rank's folder. NUMBER holds the rank, and exists only where that may differ from the folder's name.
RUN_FILE = "run.backspan"
NUMBER = "number"
# Matches the errors that a rank raises when it loses another rank.
_LOST_PEER = re.compile(r"Connection (closed|reset)|Broken pipe|Read error|Dist(Network|Backend|Store)Error")


def merge_rank_results(launches: RankLaunches, own: Outcome, out: Path) -> Outcome:
    """Write the joined run file and return the overall outcome.

    `own` is the launcher's outcome, which counts only where the ranks do not explain it.
    """
    folders = dict(sorted((_number(folder), folder) for folder in launches.ranks))
    outcomes = {rank: Outcome.read(folder) for rank, folder in folders.items()}
    files = {rank: folders[rank] / RUN_FILE for rank, outcome in outcomes.items() if outcome and outcome.wrote_run}
    for rank, folder in folders.items():
        is_killed = launches.returncode(folder) == -signal.SIGKILL and not launches.were_stopped
        if is_killed and outcomes[rank] is None and (folder / RESCUE_FILE).exists():
            files = dict(sorted({**files, rank: folder / RESCUE_FILE}.items()))
    outcome = _cause(outcomes, {rank: launches.returncode(folder) for rank, folder in folders.items()})
    if outcome is None and not launches.were_stopped and own.status == "failed":
        outcome = own
    if outcome is None and not files:
        refused = (_of_rank(rank, one) for rank, one in outcomes.items() if one and one.status == "refused")
        outcome = next(refused, Outcome("refused", "The ranks were ended before any had written a run."))
    try:
        if files and list(folders) == [0]:
            shutil.move(files[0], out)
        elif files:
            join_ranks(files, out)
    except OSError as error:
        return Outcome("refused", f"Could not write {out}: {error.strerror or error}.")
    return replace(outcome or Outcome("done"), wrote_run=bool(files))


def _number(folder: Path) -> int:
    return int((folder / NUMBER).read_text() if (folder / NUMBER).exists() else folder.name)


def _cause(outcomes: dict[int, Outcome | None], returncodes: dict[int, int | None]) -> Outcome | None:
    """Return the failure that caused the others. When one rank fails, the rest lose their connection or are ended."""
    failed = [_of_rank(rank, one) for rank, one in outcomes.items() if one and one.status == "failed"]
    own_fault = [one for one in failed if not _LOST_PEER.search(one.message)]
    if not own_fault and any(one and one.ending == "was interrupted" for one in outcomes.values()):
        return None
    # A rank's backend may abort it when another has died.
    by_blame = sorted(returncodes.items(), key=lambda item: item[1] == -signal.SIGABRT)
    died = [
        _of_rank(rank, Outcome.of_exit(code))
        for rank, code in by_blame
        if outcomes[rank] is None and code is not None and code not in (-signal.SIGTERM, -signal.SIGINT)
    ]
    causes = own_fault or died or failed
    if not causes:
        return None
    left = [rank for rank, one in outcomes.items() if one and one.status != "failed" and one.ending == "ended"]
    if causes is failed and left:
        return replace(failed[0], message=f"Rank {left[0]} ended while others were training. {failed[0].message}")
    return causes[0]


def _of_rank(rank: int, outcome: Outcome) -> Outcome:
    return replace(outcome, message=f"Rank {rank}: {outcome.message}", rank=rank)
