"""Profiling from inside a program."""

from __future__ import annotations

import html
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Literal

from backspan.capture.options import Options, RecordingKind
from backspan.capture.provenance import Subject
from backspan.capture.session import Session
from backspan.errors import InputError
from backspan.masking.commands import mask_command
from backspan.uploader.notices import harmless

if TYPE_CHECKING:
    from backspan.model.watch import JobSummary
    from backspan.render.notebook import NotebookReport
    from backspan.uploader.sample_uploads import SampleUploads
    from backspan.uploader.sampler import Sampler
    from backspan.watching.inside import InsideWatch


class profile:
    """Profile the steps of a loop and write a run file.

        with backspan.profile("train.backspan") as p:
            for batch in loader:
                train(batch)
                p.step()

    The loop is never stopped and the random generators are never touched. Once enough steps are
    recorded the file is written and `step` does nothing. With no call to `step` the block is one step.
    Under `backspan run`, that capture is the one that records, and `step` marks its steps.

    If the capture itself fails, training goes on, and a warning at the end of the block gives the cause.

    With `every=N` the loop is watched as by `backspan watch`, a sample is taken every N steps, and a summary is
    printed at the end. With `every`, `server`, `token`, `project`, `tags`, `spool` or `group`, samples are uploaded in
    the background as by `trace_handler`. Problems are then logged, and files are kept only if `out` is given.

    `packages` names the installed packages whose lines count as yours. By default all do, and with `[]` none.
    With `source=False` the run holds the numbers of its lines, and none of their text.
    `recording` is "full" for torch's profiler, or "light" to time lines and backward nodes without it. By default only
    huge graphs are recorded lightly.
    """

    def __init__(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        warmup: int = Options.warmup,
        baseline: int = Options.baseline,
        steps: int | None = None,
        detail: int | None = None,
        every: int | None = None,
        server: str | None = None,
        token: str | None = None,
        project: str | None = None,
        tags: Iterable[str] | None = None,
        spool: str | os.PathLike[str] | None = None,
        group: str | Literal[False] | None = None,
        packages: Sequence[str] | None = None,
        source: bool = True,
        recording: RecordingKind = "auto",
    ) -> None:
        if every is not None and not (isinstance(every, int) and every >= 1):
            raise InputError(f"every must be a whole number of steps, at least 1, not {every!r}.")
        self._uploads = any(option is not None for option in (every, server, token, project, tags, spool, group))
        self._out = Path("profile.backspan" if out is None else out).absolute()
        keeps_files = out is not None or not self._uploads
        if keeps_files and (self._out.is_dir() or not self._out.parent.is_dir()):
            raise InputError(f"Cannot write {self._out}: it must be a file in a folder that exists.")
        self._name = name or self._out.stem
        self._options = Options(warmup, baseline, steps, detail, step_on="step", packages=packages, recording=recording)
        self._session: Session | None = None
        self._keep_source = source
        self._is_masked = False
        self._owns_session = False
        self._sampler: Sampler | None = None
        self._samples: SampleUploads | None = None
        self._inside: InsideWatch | None = None
        self._kept_in = self._out.parent if keeps_files else None

        def start_sampling(home: Path) -> None:
            from backspan.uploader.destination import Destination
            from backspan.uploader.sample_uploads import SampleUploads
            from backspan.uploader.sampler import Sampler
            from backspan.uploader.series import SeriesUploader
            from backspan.watching.inside import InsideWatch

            destination = Destination.of(server, token, project, spool)
            series = SeriesUploader(destination, name, tags, group)
            subject, kept = Subject(series.name, mask_command(sys.argv), home), self._out if keeps_files else None
            self._samples = samples = SampleUploads(series, kept, is_periodic=every is not None, keep_source=source)
            # Periodic samples take no fingerprint, because no other run has gradients to compare with a later step's.
            self._sampler = sampler = Sampler(samples, self._options, subject, takes_fingerprint=every is None)
            if every is None:
                sampler.begin(0)
                return
            self._inside = InsideWatch(
                subject,
                sampler,
                samples,
                destination,
                every=every,
                group=group,
                packages=self._options.packages,
                keep_source=source,
            )
            self._inside.watch.start()

        self._start_sampling = start_sampling

    @property
    def path(self) -> Path | None:
        """The run file, once it is written. With several samples, this is the latest."""
        if self._samples:
            return self._samples.latest_file
        return self._session.written if self._session else None

    def __enter__(self) -> profile:
        if watching := sys.modules.get("backspan.watching.watch"):
            watching.Watch.give_way()
        self._session, self._sampler, self._samples, self._inside = Session.running, None, None, None
        self._owns_session, self._is_masked = self._session is None, False
        if self._session is None:
            caller = Path(sys._getframe(1).f_code.co_filename)
            home = caller.resolve().parent if caller.is_file() else Path.cwd()
            if self._uploads:
                with harmless("No sample will be taken."):
                    self._start_sampling(home)
                return self
            self._session = Session(self._options, Subject(self._name, mask_command(sys.argv), home), self._out)
            self._session.start()
        return self

    def step(self) -> None:
        """Mark the end of a step."""
        if self._inside is not None:
            self._inside.watch.step()
        elif self._sampler:
            self._sampler.step()
        elif self._session:
            self._session.signal("step", None)
            self._mask(self._session)
        elif not self._owns_session:
            raise InputError("step() was called outside the `with backspan.profile(...)` block.")

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        ending = "The block ended" if error is None else "The block raised an exception"
        if isinstance(error, Exception) and self._owns_session and Session.running:
            Session.running.note_error(error)
        if self._inside:
            with harmless("The watch could not be summed up."):
                self._inside.close(error, ending, self._kept_in)
        elif self._sampler:
            self._sampler.close(ending, failed=isinstance(error, Exception))
        elif self._session and self._owns_session:
            self._session.close(ending, failed=isinstance(error, Exception))
            self._mask(self._session)
            if self._session.problem and error is None:
                warnings.warn(f"Backspan wrote no run file. {self._session.problem}", stacklevel=2)

    def _mask(self, session: Session) -> None:
        """Mask the run file once it is written. A file that cannot be masked is deleted."""
        if self._owns_session and session.written and not self._is_masked:
            self._is_masked = True
            from backspan.masking.run_files import mask_run_file

            try:
                mask_run_file(session.written, keep_source=self._keep_source)
            except (InputError, OSError) as error:
                session.written.unlink(missing_ok=True)
                session.written, session.problem = None, f"Its secrets could not be masked: {error}"

    def report(self, *, peaks: str | None = None) -> NotebookReport:
        """Analyse the run file, and return the same report as `backspan report --json`, as dataclasses."""
        from backspan.pipeline import report

        if self.path is None:
            problem = self._session.problem if self._session else None
            if self._sampler:
                problem = "Samples that are uploaded are kept only if `out` names a file."
            raise InputError(f"No run file has been written. {problem or 'Call report() after the block.'}")
        return report(self.path, peaks=peaks)

    def summary(self) -> JobSummary:
        """With `every`, return this process's steps and findings, as `backspan watch --json` has them."""
        if self._inside is None or self._inside.summary is None:
            raise InputError("There is a summary only after the block, and only if `every` is given.")
        return self._inside.summary

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook shows: the report, or why there is none."""
        try:
            return self.report()._repr_html_()
        except InputError as error:
            return f"<p>{html.escape(str(error))}</p>"
