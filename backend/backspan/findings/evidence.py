"""The queries that rules make about a traced recording."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import Rest
from backspan.findings.overhead import Floats, Overhead
from backspan.findings.shape_sizes import ShapeSizes
from backspan.model.columns import NONE, Columns, Ints, Mask, distinct, pick, rows_of, unset
from backspan.model.event_names import NODE_WRAPPER_PREFIX
from backspan.model.op_kinds import FrameworkKind, NameKind
from backspan.model.report import Report
from backspan.model.units import duration

_Derived = TypeVar("_Derived")


@dataclass
class Nodes(Columns):
    """The backward nodes that ran in the steps."""

    event: Ints
    name: Ints
    step: Ints
    op: Ints  # The forward op that created the node.
    site: Ints  # The source location of that op.
    gradient_shape: Ints  # The shape of the incoming gradient.
    op_shape: Ints  # The shapes of the forward op's inputs.


class Evidence:
    """What a rule can ask about one traced recording.

    The ledger divides the steps into pieces of time, and a rule selects time with a mask over those pieces. Times are
    in microseconds per step. A site is an index into `labels.sites`, which holds source lines or functions.
    """

    def __init__(self, attribution: Attribution, report: Report, overhead: Overhead | None = None) -> None:
        self.attribution, self.report = attribution, report
        self.recording, self.links = attribution.structure.recording, attribution.structure.links
        self.events, self.labels = self.recording.events, attribution.labels
        self.charges, self.pieces = attribution.ledger.charges, attribution.ledger.charges.pieces
        self.step_count = len(attribution.ledger.steps)
        self.on_device = attribution.clock == "device"
        self.overhead = overhead or Overhead(attribution, report)
        self.step_us = self.overhead.step_us
        self.derived: dict[object, Any] = {}

    @property
    def detailed(self) -> "Evidence":
        """The evidence of the detail steps, which record all shapes and memory.

        Its sites have the same indexes as these. Tracing may have inflated its times.
        """
        return self._detailed or self

    @cached_property
    def _detailed(self) -> "Evidence | None":
        detailed = self.attribution.detailed
        # The overhead is that of the report's steps, of which there may be fewer than detail steps.
        return None if detailed is self.attribution else Evidence(detailed, self.report, self.overhead)

    @cached_property
    def shapes(self) -> ShapeSizes:
        return ShapeSizes(self.labels.shapes)

    @cached_property
    def nodes(self) -> Nodes:
        events, links = self.events, self.links
        rows = rows_of(links.is_node)
        step = self.recording.steps.containing(events.start_ns[rows])
        rows, step = rows[step != NONE], step[step != NONE]
        op, following = links.origin[rows], np.minimum(rows + 1, len(events) - 1)
        is_wrapper = self.recording.names_of_kind(FrameworkKind.NODE_WRAPPER)[events.name[rows]]
        body = np.where(is_wrapper, np.where(links.ops.parent[following] == rows, following, NONE), rows)
        shape = self.labels.shape
        return Nodes(rows, events.name[rows], step, op, pick(self.labels.site, op), pick(shape, body), pick(shape, op))

    @cached_property
    def node_of(self) -> Ints:
        """For each piece, its index into `nodes`, or NONE.

        Recomputation and communication inside a node do not count as the node's time.
        """
        position = unset(len(self.events))
        position[self.nodes.event] = np.arange(len(self.nodes))
        is_own = (self.charges.rest != Rest.RECOMPUTATION) & (self.charges.rest != Rest.COMMUNICATION)
        return np.where(is_own, pick(position, pick(self.links.node, self.pieces.event)), NONE)

    @cached_property
    def site_of(self) -> Ints:
        """For each piece, the site that it is charged to."""
        return pick(self.labels.site, self.charges.labelled)

    def nodes_of_kind(self, *kinds: NameKind) -> Mask:
        """Return, for each node, whether it has any of these kinds."""
        return pick(self.recording.names_of_kind(*kinds), self.nodes.name)

    def nodes_named(self, pattern: re.Pattern[str]) -> Mask:
        """Return, for each node, whether its name matches. This is for rules about one specific torch op."""
        passes = self.recording.names_that(lambda name: pattern.search(name.removeprefix(NODE_WRAPPER_PREFIX)))
        return pick(passes, self.nodes.name)

    def in_nodes(self, nodes: Mask) -> Mask:
        """Return the pieces of backward time that these nodes spent."""
        return pick(nodes, self.node_of, False)

    def in_forward_ops(self, nodes: Mask) -> Mask:
        """Return the pieces of forward time of the ops that created these nodes."""
        is_maker = np.zeros(len(self.events), np.bool_)
        is_maker[self.nodes.op[nodes & (self.nodes.op != NONE)]] = True
        return np.where(self.charges.is_backward, False, pick(is_maker, pick(self.links.owner, self.charges.op), False))

    def by_site(self, nodes: Mask) -> Iterator[tuple[int, Mask]]:
        for site in distinct(self.nodes.site[nodes]).tolist():
            yield site, nodes & (self.nodes.site == site)

    def count(self, these: Mask) -> float:
        """Return the mean number of selected items per step."""
        return np.count_nonzero(these) / self.step_count

    def how_often(self, these: Mask) -> str:
        count = self.count(these)
        return "once a step" if count == 1 else f"{count:,.{0 if count >= 10 else 1}f} times a step".replace(".0 ", " ")

    def each_us(self, pieces: Mask) -> Floats:
        """Return the profiled time of these pieces in each step."""
        return np.bincount(self.pieces.step[pieces], self.pieces.duration_ns[pieces], self.step_count) / 1e3

    def mean_us(self, pieces: Mask) -> float:
        """Return the mean profiled time of these pieces, as the report's tables show it."""
        return float(self.each_us(pieces).mean())

    def true_us(self, pieces: Mask) -> float:
        """Estimate the time that these pieces take in a median step without the profiler."""
        overhead_us = 0 if self.on_device else self.overhead.within_us(rows_of(pieces))
        true_us = self.overhead.typical_us(self.each_us(pieces) - overhead_us)
        # A function workload's backward pass was also timed alone, and no part of it can take longer.
        most_us = self.report.gradient.backward_us
        return min(true_us, most_us) if most_us and self.charges.is_backward[pieces].all() else true_us

    def costliest_site(self, pieces: Mask) -> int:
        return next(iter(self._sites(pieces)), (NONE, 0.0))[0]

    def other_sites(self, pieces: Mask) -> list[str]:
        """Return a sentence on up to three more sites that each have a tenth of the time, or an empty list."""
        least_us = self.mean_us(pieces) / 10
        others = [f"{self.place(site)} ({duration(us)})" for site, us in self._sites(pieces)[1:4] if us >= least_us]
        return [f"More of it is at {', '.join(others)}."] if others else []

    def _sites(self, pieces: Mask) -> list[tuple[int, float]]:
        pieces = pieces & (self.site_of != NONE)
        each_us = np.bincount(self.site_of[pieces], self.pieces.duration_ns[pieces]) / self.step_count / 1e3
        return [(site, float(each_us[site])) for site in np.argsort(-each_us)[:4].tolist() if each_us[site]]

    def place(self, site: int) -> str:
        at = self.labels.sites[site]
        return f"{at.file}:{at.line}" if self.labels.sites_are_lines else f"`{at.function}`"

    def part(self, us: float) -> str:
        """Format a mean time together with its share of the profiled step."""
        return f"{duration(us)} ({us / self.report.steps.mean_us:.0%} of the profiled step)"

    def commonest_name(self, events: Ints) -> str:
        name = self.recording.names[int(np.bincount(self.events.name[events]).argmax())]
        return name.removeprefix(NODE_WRAPPER_PREFIX)

    def site_at(self, time_ns: Ints) -> Ints:
        """Return the site that was running at each time, even between ops. It is NONE without line tracing."""
        marks = self.recording.marks
        return pick(marks.site, marks.at(time_ns)) if marks else unset(len(time_ns))


def cached(derive: Callable[[Evidence], _Derived]) -> Callable[[Evidence], _Derived]:
    """Cache a function's result on its argument, so that several rules can share it."""

    @wraps(derive)
    def lookup(evidence: Evidence) -> _Derived:
        if derive not in evidence.derived:
            evidence.derived[derive] = derive(evidence)
        found: _Derived = evidence.derived[derive]
        return found

    return lookup


def commonest(values: Ints, weights: Ints | None = None) -> int:
    """Return the value with the largest count or total weight, ignoring NONE. Return NONE if there is no other."""
    known = values != NONE
    return (
        int(np.bincount(values[known], None if weights is None else weights[known]).argmax()) if known.any() else NONE
    )
