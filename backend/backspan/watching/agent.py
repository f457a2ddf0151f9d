"""The process beside a watched script. It has Backspan's libraries, and does all that needs them or the network."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import psutil

from backspan.masking.watches import masked_report
from backspan.model.watch import CaptureRequest, JobSummary, RankReport
from backspan.trends.job import SeenRank, is_pending, plan_capture, summarise
from backspan.uploader.notices import harmless
from backspan.watching.folder import WatchFolder
from backspan.watching.kept_samples import KeptSamples
from backspan.watching.reporter import Reporter

_POLL_S = 0.25
_KILLED = "A process was killed, so the steps of its last two seconds may be missing."


class Agent:
    def __init__(
        self,
        folder: WatchFolder,
        script: psutil.Process,
        samples: KeptSamples,
        reporter: Reporter | None,
        *,
        keep_source: bool,
    ) -> None:
        self._folder, self._script, self._samples, self._reporter = folder, script, samples, reporter
        self._keep_source = keep_source
        # By process id, in the order in which they first reported.
        self._reports: dict[int, RankReport] = {}
        self._read_ns: dict[Path, int] = {}
        self._processes: dict[int, psutil.Process] = {}
        self._requests: dict[str, CaptureRequest] = {}
        self._announced: set[str] = set()

    def follow(self) -> None:
        """Return once the script waits for its summary, or is gone with all of its ranks."""
        while True:
            is_over = self._folder.ending is not None or not any(
                map(_is_alive, [self._script, *self._processes.values()])
            )
            with harmless("A watched process's report could not be handled."):
                self._take_turn(is_over)
            if is_over:
                with harmless("A capture could not be kept."):
                    self._samples.finish()
                return
            time.sleep(_POLL_S)

    @property
    def key(self) -> str | None:
        """The watch to sum up: the latest launch of several ranks, or else the process with the most steps."""
        reports = [one for one in self._reports.values() if one.status.steps.count] or list(self._reports.values())
        launched = [report for report in reports if report.world_size != 1]
        latest = launched[-1] if launched else max(reports, key=lambda one: one.status.steps.count, default=None)
        return latest.key if latest else None

    def summary(self) -> JobSummary | None:
        if (key := self.key) is None:
            return None
        reports = [masked_report(one, keep_source=self._keep_source) for one in self._of(key)]
        summary = summarise(reports[0].name, reports[0].world_size, [SeenRank(one.status) for one in reports])
        for capture in summary.captures:
            capture.file = str(file) if (file := self._samples.files.get((key, capture.step))) else None
        if any(one.status.ending == "killed" for one in reports):
            summary.warnings.append(_KILLED)
        if others := len({one.key for one in self._reports.values() if one.status.steps.count} - {key}):
            summary.warnings.append(f"This leaves out the steps of {others} other launches or processes of the script.")
        return summary

    def _of(self, key: str) -> list[RankReport]:
        return [report for report in self._reports.values() if report.key == key]

    def _take_turn(self, is_over: bool) -> None:
        # A process that is found dead before its report is read has written its last.
        gone = [pid for pid, process in self._processes.items() if not _is_alive(process)]
        for file in self._folder.reports():
            if self._read_ns.get(file) != (written_ns := file.stat().st_mtime_ns):
                self._read_ns[file] = written_ns
                self._accept(msgspec.json.decode(file.read_bytes(), type=RankReport))
        for pid in list(self._reports) if is_over else gone:
            self._processes.pop(pid, None)
            if (last := self._reports[pid]).status.ending is None:
                self._accept(replace(last, sequence=last.sequence + 1, status=replace(last.status, ending="killed")))
        for pid, step, file in self._folder.samples():
            if report := self._reports.get(pid):
                with harmless("A capture was lost."):
                    self._samples.add(file, step, report, len(self._of(report.key)))
        for key in {report.key for report in self._reports.values() if report.status.ending is None}:
            self._pass_on_request(key)

    def _accept(self, report: RankReport) -> None:
        pid = report.status.pid
        if pid not in self._reports:
            with contextlib.suppress(psutil.Error):
                self._processes[pid] = psutil.Process(pid)
        self._reports[pid] = report
        if self._reporter:
            (self._reporter.publish_last if report.status.ending else self._reporter.publish)(report)

    def _pass_on_request(self, key: str) -> None:
        """The server plans the captures. With none, the agent does for the ranks on this machine."""
        last = request = self._requests.get(key)
        reports = self._of(key)
        if self._reporter:
            request = self._reporter.latest_request(key)
            has_first_rank = any(report.status.rank == 0 for report in reports)
            if has_first_rank and key not in self._announced and (link := self._reporter.links.get(key)):
                self._announced.add(key)
                os.write(2, f"backspan: watching at {link}\n".encode())
        elif reason := next((report.status.wants for report in reports if report.status.wants), None):
            seen, world_size = [SeenRank(report.status, 2.0) for report in reports], reports[0].world_size
            request = last if is_pending(last, seen, world_size) else plan_capture(last, reason, seen, world_size)
        if request and request != last:
            self._requests[key] = request
            self._folder.ask_for_capture(key, request)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
