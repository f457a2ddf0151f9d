"""The queries that rules make about a sampled recording."""

import numpy as np
from numpy.typing import NDArray

from backspan.analysis.attribution.build import Attribution
from backspan.model.columns import NONE, Mask, pick
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.report import Report
from backspan.model.samples import DEFERRED, Samples, Work
from backspan.model.units import duration

# A gradient within this multiple of its function has little to gain, unless a cause is known.
USUAL_MULTIPLE = 4
# A gradient that costs this many times its function is not called healthy.
SUSPICIOUS_MULTIPLE = 10


class SampledEvidence:
    """What a rule can ask about sampled runs. As in `Evidence`, masks over the ledger's pieces select time."""

    def __init__(self, attribution: Attribution, samples: Samples, report: Report) -> None:
        charges = attribution.ledger.charges
        self.samples, self.report, self.is_backward = samples, report, charges.is_backward
        self.step_us = report.steps.unprofiled_median_us or report.steps.mean_us
        self.site = pick(attribution.labels.site, charges.op)
        self.is_indexing = samples.is_indexing[charges.pieces.event]
        self._recording = attribution.structure.recording
        # An event of other work than computing, such as GC, follows the event of the rule that it is nested in.
        rule = np.maximum.accumulate(np.where(samples.work == Work.COMPUTE, np.arange(len(samples.work)), NONE))
        self._op = pick(rule, charges.op)
        self.has_usual_multiple = report.gradient.multiple is not None and report.gradient.multiple < USUAL_MULTIPLE
        self._call = np.where(charges.op != NONE, samples.call[charges.pieces.event], NONE)
        self._work = samples.work[charges.pieces.event]
        self._shares = charges.pieces.duration_ns / charges.pieces.duration_ns.sum()

    def doing(self, *work: Work) -> Mask:
        pieces: Mask = np.isin(self._work, work) & (self._op != NONE)
        return pieces

    def of_kind(self, kind: OpKind | FrameworkKind) -> Mask:
        """Return, for each piece, whether the differentiation rule that was running has this kind."""
        return pick(self._recording.of_kind(kind), self._op, False)

    def in_function_of(self, site: int) -> Mask:
        sites = self.samples.sites
        alike = [(at.file, at.function) == (sites[site].file, sites[site].function) for at in sites]
        return pick(np.array(alike, np.bool_), self.site, False)

    def share(self, pieces: Mask) -> float:
        return float(self._shares[pieces].sum())

    def share_by_call(self, pieces: Mask) -> NDArray[np.float64]:
        """Return the share of these pieces for each call path."""
        pieces = pieces & (self._call != NONE)
        return np.bincount(self._call[pieces], self._shares[pieces], len(self.samples.calls)).astype(np.float64)

    def function_at(self, file: str, line: int) -> str:
        """Return the name of the function that was sampled on this line, or an empty string."""
        return next((at.function for at in self.samples.sites if (at.file, at.line) == (file, line)), "")

    def true_us(self, pieces: Mask) -> float:
        return self.share(pieces) * self.step_us

    def sites(self, pieces: Mask) -> list[int]:
        """Return the sites of these pieces, costliest first."""
        pieces = pieces & (self.site != NONE)
        shares = np.bincount(self.site[pieces], self._shares[pieces])
        return [site for site in np.argsort(-shares).tolist() if shares[site]]

    def costliest_site(self, pieces: Mask) -> int:
        return next(iter(self.sites(pieces)), NONE)

    def costliest_rule(self, pieces: Mask) -> tuple[str, Mask]:
        """Return the name of the differentiation rule that has most of these pieces, and those that it has."""
        pieces = pieces & self.of_kind(FrameworkKind.RULE)
        if not pieces.any():
            return "", pieces
        rules, rule_of_name = np.unique(
            [one.removesuffix(DEFERRED) for one in self._recording.names], return_inverse=True
        )
        rule = rule_of_name[self._recording.events.name[self._op]]
        costliest = np.bincount(rule[pieces], self._shares[pieces]).argmax()
        return str(rules[costliest]), pieces & (rule == costliest)

    def other_sites(self, pieces: Mask) -> list[str]:
        """Return a sentence on up to three more sites that each have 5% of all the time, or an empty list."""
        shares = {site: self.share(pieces & (self.site == site)) for site in self.sites(pieces)[1:4]}
        others = [f"{self._place(site)} ({share:.0%})" for site, share in shares.items() if share >= 0.05]
        return [f"More of it is at {', '.join(others)}."] if others else []

    def _place(self, site: int) -> str:
        at = self.samples.sites[site]
        return f"{at.file}:{at.line}" if self.samples.sites_are_lines else f"`{at.function}`"

    def against_function(self) -> list[str]:
        """Return a sentence that compares the gradient's time with the function's, if both were measured."""
        cost = self.report.gradient
        if cost.multiple is None or cost.function_us is None:
            return []
        return [f"The gradient costs {cost.multiple:,.0f} times the function's {duration(cost.function_us)}."]
