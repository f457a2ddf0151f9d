"""The processes of one variant that have run so far."""

from dataclasses import dataclass, field
from pathlib import Path

from backspan.combine.repeats import pool
from backspan.comparison.build import ComparedRun
from backspan.model.report import Report
from backspan.pipeline import read_reports
from backspan.runfile.joining import join_repeats


@dataclass
class Process:
    file: Path
    report: Report
    sources: dict[str, str]

    @classmethod
    def read(cls, file: Path, pairing: str, *, keep_source: bool) -> "Process":
        """Read the lowest rank, as a run file of repeats would hold it."""
        sources: dict[str, str] = {}
        report = read_reports([file], on_rank=lambda one, _: sources.update(one.sources), keep_source=keep_source)[0]
        report.provenance.pairing = pairing
        return cls(file, report, sources)


@dataclass
class Measured:
    pairing: str
    processes: list[Process] = field(default_factory=list)

    def report(self) -> Report:
        # The weights are those of `totals.linked_share`, which a comparison does not use.
        return pool([one.report for one in self.processes], [1.0] * len(self.processes))

    def compared(self, name: str) -> ComparedRun:
        return ComparedRun(name, self.report(), self.processes[0].sources)

    def join(self, out: Path) -> Path:
        """Write one run file that holds all the processes. Its secrets are not masked yet."""
        join_repeats([one.file for one in self.processes], out, self.pairing)
        return out
