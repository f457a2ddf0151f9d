"""Reads the ranks of a run on all cores."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import wait

from backspan.combine.ranks import RankResult
from backspan.errors import InputError
from backspan.files.source import Progress, Source
from backspan.importers.identity import SeveralRunsError
from backspan.importers.runs import RunInput
from backspan.launch.capacity import fit_in_memory, usable_cores
from backspan.pipeline import Outcome, RankFiles

# A process takes about as long to start as this much JSON takes to read, so each must get at least that.
_WORTH_A_PROCESS_BYTES = 24 << 20
# However small a rank is, analysing it costs about as much as reading this much more.
_RANK_BYTES = 2 << 20
_COMPRESSION_RATIO = 15
_Read = Callable[[RankFiles], RankResult]


def spread(run: RunInput, read: _Read, progress: Progress) -> Iterator[Outcome] | None:
    """Return None if the run is too small to gain, or if it is in a zip, which only this process has open."""
    sources = [source for rank in run.ranks for source in rank.sources]
    if not all(source.path for source in sources):
        return None
    work_bytes = sum(map(_content_bytes, sources)) + _RANK_BYTES * len(run.ranks)
    count = min(usable_cores(), len(run.ranks), work_bytes // _WORTH_A_PROCESS_BYTES)
    largest = sorted((rank.size_bytes for rank in run.ranks), reverse=True)
    while count > 1 and not fit_in_memory(largest[:count]):
        count -= 1
    ranks = [
        RankFiles(rank.number or 0, [(it.name, it.path) for it in rank.sources if it.path], len(run.ranks), not index)
        for index, rank in enumerate(run.ranks)
    ]
    return _outcomes(ranks, read, count, progress) if count > 1 else None


def _content_bytes(source: Source) -> int:
    return source.size_bytes * (1 if source.name.endswith(".json") else _COMPRESSION_RATIO)


def _outcomes(ranks: list[RankFiles], read: _Read, count: int, progress: Progress) -> Iterator[Outcome]:
    # Forking is unsafe here, since the progress bar has a thread.
    context = multiprocessing.get_context("spawn")
    others = set(context.active_children())
    with ProcessPoolExecutor(count, context, _follow_parent) as pool:
        try:
            for done, outcome in enumerate(pool.map(_outcome, [read] * len(ranks), ranks), 1):
                progress(done / len(ranks))
                yield outcome
        except BrokenProcessPool as error:
            raise InputError("A process that read a rank was killed, perhaps for lack of memory.") from error
        except BaseException:
            # The pool would finish its ranks first, and each may take minutes.
            for process in set(context.active_children()) - others:
                process.kill()
            raise


def _outcome(read: _Read, rank: RankFiles) -> Outcome:
    try:
        return rank.number, read(rank)
    except InputError as error:
        # Some subclasses cannot be pickled.
        return rank.number, (SeveralRunsError if isinstance(error, SeveralRunsError) else InputError)(str(error))


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            wait([parent.sentinel])
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
