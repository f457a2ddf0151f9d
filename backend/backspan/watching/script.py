"""Runs an unmodified script, or one of its ranks, as Python would, and watches it once it has imported torch."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING

from backspan.capture import targets
from backspan.capture.hooks.import_hook import when_imported
from backspan.capture.options import Target
from backspan.capture.processes.launchers import RankLaunches
from backspan.capture.provenance import Subject
from backspan.capture.script_errors import ending_of
from backspan.errors import InputError
from backspan.model.watch import Ending
from backspan.uploader.notices import harmless
from backspan.watching.folder import BOOT, FolderSamples, WatchFolder

if TYPE_CHECKING:
    from backspan.capture.watching.step_finder import StepFinder
    from backspan.watching.watch import Watch

_OWN_FILES = (str(Path(__file__).parent), targets.__file__)


class WatchedScript:
    def __init__(self, folder: Path) -> None:
        self._folder = WatchFolder(folder)
        self._request = self._folder.read_request()
        self._pid = os.getpid()
        self._ending: Ending = "ended"
        self._watching: tuple[Watch, StepFinder] | None = None

    def run_main(self) -> None:
        # Exit handlers run last to first, so this one follows the script's own.
        atexit.register(self._wait_for_summary)
        RankLaunches(self._folder.path, lambda: None, ranks_unwind=True, boot=BOOT).install()
        self._run_target(self._request.target)

    def run_rank(self, words: list[str]) -> None:
        is_module = words[0] == "-m"
        self._run_target(Target("module" if is_module else "script", words[is_module], args=words[is_module + 1 :]))

    def run_function(self, function: Callable[[], object]) -> None:
        with harmless("A process will not be watched."):
            self._start(targets.home(self._request.target), is_rank=False)
        try:
            function()
        except BaseException as error:
            self._note(error)
            raise
        finally:
            self._finish()

    def _run_target(self, target: Target) -> None:
        atexit.register(self._finish)
        try:
            home = targets.prepare(target)
        except InputError as error:
            self._ending = "failed"
            print(f"backspan: {error}", file=sys.stderr)
            sys.exit(2)

        def start(torch: ModuleType) -> None:
            with harmless("The script will not be watched."):
                if os.getpid() == self._pid:
                    self._start(home, is_rank=True)

        # Torch is left for the script to import: it may first set variables such as CUDA_VISIBLE_DEVICES.
        when_imported("torch", start)
        try:
            targets.run(target, lambda: None)
        except BaseException as error:
            self._note(error)
            _hide_own_frames_from_excepthook()
            raise

    def _start(self, home: Path, *, is_rank: bool) -> None:
        """`is_rank` says that any rank in the environment is this process's, and not inherited by a helper."""
        from backspan.capture.lines.user_code import UserFiles
        from backspan.capture.watching.step_finder import StepFinder
        from backspan.uploader.sampler import Sampler
        from backspan.watching.captures import FIRST_CAPTURE_STEP, Captures
        from backspan.watching.identity import Identity
        from backspan.watching.watch import Watch

        request = self._request
        subject, files = Subject(request.name, request.target.command, home), UserFiles(home, request.options.packages)
        sampler = Sampler(FolderSamples(self._folder), request.options, subject, takes_fingerprint=False)
        captures = Captures(sampler, request.every, min(FIRST_CAPTURE_STEP, request.every or FIRST_CAPTURE_STEP))
        identity = Identity(request.name, None if request.joins_ranks else False)
        watch = Watch(subject, files, identity, captures, self._folder)
        finder = StepFinder(files, watch.guard, watch.step, watch.steps_found, lambda: sampler.is_running)
        sampler.after_backward = watch.guard.proxy(finder).deliver_deferred
        watch.finds_steps = True
        finder.install()
        watch.start(reports_at_once=is_rank)
        self._watching = watch, finder

    def _note(self, error: BaseException) -> None:
        self._ending = ending_of(error)
        if self._ending == "failed":
            with harmless("The script's error could not be noted."):
                self._folder.note_error(error)
        if self._watching:
            self._watching[0].note_error(error)

    def _finish(self) -> None:
        if self._watching and os.getpid() == self._pid:
            (watch, finder), self._watching = self._watching, None
            with harmless("The watch's last report was lost."):
                watch.captures.stop()
                finder.finish()
                report = watch.close("The script ended")
                # A launcher or a helper has no steps, and has not reported.
                if report and (report.status.steps.count or report.sequence > 1):
                    self._folder.publish(report)

    def _wait_for_summary(self) -> None:
        if os.getpid() == self._pid:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError, AttributeError):
                    stream.flush()
            self._folder.end_and_wait_for_agent(self._ending)


def _hide_own_frames_from_excepthook() -> None:
    """Python itself then prints the error and chooses the exit status, as it would for the script alone."""
    hook = sys.excepthook

    def without_own_frames(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        while trace and trace.tb_frame.f_code.co_filename.startswith(_OWN_FILES):
            trace = trace.tb_next
        hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = without_own_frames
