"""Runs a request in the process that Backspan started. If the script starts ranks, their captures are the run."""

import threading
from dataclasses import replace
from pathlib import Path

from backspan.capture.processes.launchers import RankLaunches
from backspan.capture.processes.rank_results import merge_rank_results
from backspan.capture.request import Ending, Outcome, Request
from backspan.capture.runner import ProcessRunner
from backspan.capture.stopping import exits
from backspan.capture.stopping.journal import Journal


class MainRunner(ProcessRunner):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, Request.read(folder), Journal(folder))
        self._launches = RankLaunches(folder, self.stop_script, ranks_unwind=self._unwinder is not None)
        # The thread that waits for the ranks and the main thread may both try to record the outcome.
        self._outcome_lock = threading.Lock()

    def run(self) -> None:
        exits.prepare_process()
        self._launches.install()
        self._run_program(lambda: self._run_target(self._request.target))

    @property
    def _is_over(self) -> bool:
        return any(self._launches.returncode(rank) for rank in self._launches.ranks)

    @property
    def _has_ranks(self) -> bool:
        return bool(self._launches.ranks)

    def _record_outcome(self, outcome: Outcome, ending: Ending) -> None:
        with self._outcome_lock:
            if self._stopped:
                return
            if outcome.status == "failed" and (killed := self._launches.first_killed()) is not None:
                outcome = replace(outcome, killed=True, rank=killed)
            if not self._launches.ranks or (ending == "was stopped" and not self._launches.were_stopped):
                super()._record_outcome(outcome, ending)
                return
            if self._session and threading.get_ident() == threading.main_thread().ident:
                self._session.close(None)
            self._launches.wait(to_the_end=ending == "ended")
            self._stopped = ending == "was stopped" or (self._launches.were_stopped and self._unwinder is None)
            merge_rank_results(self._launches, outcome, Path(self._request.out)).write(self._folder)
        if self._stopped and ending != "was stopped":
            # The script ended before its ranks did. They are parked now, and the thread that waits for them ends
            # everything.
            exits.park()
