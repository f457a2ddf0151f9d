"""The evidence for rules that compare the ranks of a distributed run."""

from dataclasses import dataclass

from backspan.model.report import Report


@dataclass(frozen=True)
class RankEvidence:
    # One rank's report, once the rows of all ranks have been added to it.
    report: Report
    # What the step gains if the straggler never holds the others up. None if the ranks cannot be replayed together.
    straggler_us: float | None = None
