"""A run in local files and a run on a service, which answer the same questions."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import msgspec

from backspan.comparison.build import ComparedRun
from backspan.errors import InputError
from backspan.lookup.references import Reference, StoredReference, resolve
from backspan.lookup.service import Service
from backspan.model.given_peaks import PEAKS_VARIABLE
from backspan.model.recording import Recording
from backspan.model.report import Report
from backspan.model.stored_reports import open_report
from backspan.model.what_if import WhatIf
from backspan.pipeline import AnalysedRun, OnRank, of_rank, read_run
from backspan.render.terminal.text import plain, title_of


class Read(Protocol):
    """Reads files as one run. A command passes one that shows its progress."""

    def __call__(
        self, paths: list[Path], on_rank: OnRank | None = None, *, keep_source: bool = True, peaks: str | None = None
    ) -> AnalysedRun: ...


def read_quietly(
    paths: list[Path], on_rank: OnRank | None = None, *, keep_source: bool = True, peaks: str | None = None
) -> AnalysedRun:
    try:
        return read_run(paths, on_rank=on_rank, keep_source=keep_source, peaks=peaks)
    except InputError as error:
        raise InputError(plain(f"{paths[0]}: {error}" if len(paths) == 1 else str(error))) from error


class LocalRun:
    """Each question reads the files again."""

    # Only a link names a rank.
    rank: int | None = None

    def __init__(self, paths: list[Path], read: Read) -> None:
        self.paths, self._read = paths, read
        self.name = title_of(paths)
        # The name of its series: the one that the file recorded, once `compared` has read it.
        self.series_name = self.name

    def report(self, rank: int | None = None, *, keep_source: bool = True, peaks: str | None = None) -> Report:
        return of_rank(self.reports(keep_source=keep_source, peaks=peaks), rank)

    def reports(self, *, keep_source: bool = True, peaks: str | None = None) -> list[Report]:
        """Return each rank's report, lowest first."""
        return self._read(self.paths, keep_source=keep_source, peaks=peaks).reports

    def compared(self, rank: int | None = None) -> ComparedRun:
        """Return a rank's report with the source files."""
        sources: dict[str, str] = {}

        def collect(recording: Recording, _: object) -> None:
            sources.update(recording.sources)
            self.series_name = recording.origin.name or self.name

        reports = self._read(self.paths, collect).reports
        try:
            return ComparedRun(self.name, of_rank(reports, rank), sources)
        except InputError as error:
            raise InputError(plain(f"{self.paths[0]}: {error}")) from error

    def what_if(self, scales: Sequence[str], rank: int | None = None) -> WhatIf:
        from backspan.analysis.replay import what_if as replaying
        from backspan.analysis.replay.targets import parse_scales

        parsed = parse_scales(scales)
        read = self._read(self.paths, keep_source=False)
        if read.schedule is None:
            raise replaying.cannot_replay(read.reports[0])
        return replaying.what_if(read.schedule, parsed, rank)

    @contextlib.contextmanager
    def files(self) -> Iterator[list[Path]]:
        yield self.paths


class StoredRun:
    """Where a method is given no rank, it takes that of the link, and else the lowest."""

    def __init__(self, reference: StoredReference, service: Service, read: Read) -> None:
        self.id, self.rank, self._read = reference.id, reference.rank, read
        self.client, self.record = service.find(reference)
        self.name = self.series_name = str(self.record["name"])

    def report(self, rank: int | None = None, *, keep_source: bool = True, peaks: str | None = None) -> Report:
        if _is_as_stored(keep_source, peaks):
            return open_report(self._get("report", rank))
        return of_rank(self.reports(keep_source=keep_source, peaks=peaks), self.rank if rank is None else rank)

    def reports(self, *, keep_source: bool = True, peaks: str | None = None) -> list[Report]:
        if not _is_as_stored(keep_source, peaks):
            with self.files() as paths:
                return self._read(paths, keep_source=keep_source, peaks=peaks).reports
        first = self.report()
        return [first if row.rank == first.rank else self.report(row.rank) for row in first.ranks] or [first]

    def compared(self, rank: int | None = None) -> ComparedRun:
        report = open_report(self._get("report", rank))
        report.provenance.hardware, report.provenance.git_commit = self.record["hardware"], self.record["git_commit"]
        files = {row.file for row in report.lines if row.source is not None}
        sources = {
            file: self.client.request("GET", f"/runs/{self.id}/source", params={"path": file}).json()["text"]
            for file in files
        }
        return ComparedRun(self.name, report, sources)

    def what_if(self, scales: Sequence[str], rank: int | None = None) -> WhatIf:
        return msgspec.convert(self._get("what-if", rank, scale=list(scales)), WhatIf)

    @contextlib.contextmanager
    def files(self) -> Iterator[list[Path]]:
        """Download what was uploaded. It is deleted after the block."""
        with tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
            self.client.download(f"/runs/{self.id}/file", path := Path(scratch, self.id))
            yield [path]

    def _get(self, part: str, rank: int | None, **params: Any) -> Any:
        rank = self.rank if rank is None else rank
        return self.client.get(f"/runs/{self.id}/{part}", **params, **({} if rank is None else {"rank": rank}))


def _is_as_stored(keep_source: bool, peaks: str | None) -> bool:
    """Tell whether the service's report will do. If not, the run is downloaded and read here."""
    return keep_source and not (peaks or os.environ.get(PEAKS_VARIABLE))


FoundRun = LocalRun | StoredRun


def find_run(references: Sequence[Reference], service: Service, read: Read = read_quietly) -> FoundRun:
    """Return the one run that is named: by an id or a link, or by its files, folder or archive."""
    if not references:
        raise InputError("Name a run: a file, a folder, or a stored run's id or link.")
    found = [resolve(one) for one in references]
    if len(found) == 1 and isinstance(found[0], StoredReference):
        return StoredRun(found[0], service, read)
    paths = [one for one in found if isinstance(one, Path)]
    if len(paths) < len(found):
        raise InputError("Give one stored run, or the files of one run.")
    return LocalRun(paths, read)
