"""The watch of `backspan.profile(every=N)`, which runs inside the program."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from backspan.capture.lines.user_code import UserFiles
from backspan.capture.provenance import Subject
from backspan.masking.watches import masked_report
from backspan.model.watch import JobSummary
from backspan.render.watch_text import summary_text
from backspan.trends.job import SeenRank, summarise
from backspan.uploader.destination import Destination
from backspan.uploader.sample_uploads import SampleUploads
from backspan.uploader.sampler import Sampler
from backspan.watching.captures import Captures
from backspan.watching.identity import Identity
from backspan.watching.reporter import Reporter
from backspan.watching.watch import Watch


class InsideWatch:
    def __init__(
        self,
        subject: Subject,
        sampler: Sampler,
        uploads: SampleUploads,
        destination: Destination,
        *,
        every: int,
        group: str | Literal[False] | None,
        packages: Sequence[str] | None,
        keep_source: bool,
    ) -> None:
        self.summary: JobSummary | None = None
        self._uploads, self._keep_source = uploads, keep_source
        self._reporter = Reporter(destination, keep_source=keep_source)
        identity = Identity(subject.name, group)
        uploads.watch_key = lambda: identity.key
        files = UserFiles(subject.home, packages)
        self.watch = Watch(subject, files, identity, Captures(sampler, every, 0), self._reporter)

    def close(self, error: BaseException | None, why: str, folder: Path | None) -> None:
        """Send the last report, and print the summary on the first rank. `folder` holds the samples that are kept."""
        if error:
            self.watch.note_error(error)
        report = self.watch.close(why)
        self._reporter.stop()
        if report is None:
            return
        self._reporter.publish_last(report)
        status = masked_report(report, keep_source=self._keep_source).status
        self.summary = summarise(report.name, report.world_size, [SeenRank(status)])
        for capture in self.summary.captures:
            capture.file = str(folder / self._uploads.file_name(capture.step)) if folder and capture.ranks else None
        if status.rank == 0:
            with contextlib.suppress(OSError, ValueError):
                print(summary_text(self.summary, self._reporter.links.get(report.key)), file=sys.stderr, flush=True)
