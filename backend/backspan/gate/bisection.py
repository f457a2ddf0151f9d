"""Finds the first slow commit between two, and compares it with the commit before it."""

import contextlib
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from backspan.capture.options import Target
from backspan.comparison.schema import Comparison
from backspan.comparison.verdict import Judgement
from backspan.errors import InputError
from backspan.gate.history import History, Search, Trial
from backspan.gate.pacing import Pace
from backspan.gate.pairs import Pairs, PairSettings, Stop
from backspan.launch.checkouts import MissingFileError, Revision
from backspan.launch.groups import RunGroup
from backspan.launch.variants import variants_of_revisions

# A commit counts as slow if it has half of BAD's slowdown, or this much. So of two slowdowns the first is found.
_SLOW = 0.07
_SEEMS_SLOWER = 0.02
# A commit is placed once one answer is this many times as likely as the other.
_ODDS = 200
# The scatter of a few pairs is uncertain, so it is taken this much larger, and as no less than the second figure.
_SCATTER_FACTOR = 1.5
_LEAST_SCATTER = 0.02
_CAREFUL_PAIRS = 3
# A commit that has less than this share of BAD's slowdown leaves more to find.
_MOST_OF_IT = 0.6


@dataclass
class BisectResult:
    status: Literal["found", "not_slower", "undecided"]
    summary: str
    # The first slow commit's full hash and its subject. They are None unless it was found.
    commit: str | None
    subject: str | None
    # That commit against the one before it, or BAD against GOOD if BAD is not slower.
    comparison: Comparison | None
    trials: list[Trial]
    # The commits that could each be the first slow one, where the answer is undecided.
    suspects: list[str] = field(default_factory=list)


class CommitError(Exception):
    """The script failed in a commit that cannot be skipped."""

    def __init__(self, revision: Revision, stop: Stop) -> None:
        super().__init__(f"At {revision.name}: {stop.outcome.message}")
        self.revision, self.outcome = revision, stop.outcome


@dataclass
class Bisection:
    history: History
    # The script and the current folder, as they are in the working tree.
    target: Target
    here: Path
    settings: PairSettings
    run_group: RunGroup
    scratch: Path
    say: Callable[[str], None]
    # Called after each commit that was tried. Pass what it got as `search` to go on from there.
    on_trial: Callable[[Search], None] = lambda search: None
    search: Search = field(default_factory=Search)
    # The pairs of the result's comparison, whose run files stay in `scratch`.
    compared: Pairs | None = field(default=None, init=False)
    _pace: Pace | None = field(default=None, init=False)

    def run(self) -> BisectResult:
        """Raise CommitError if GOOD or BAD fails, and KeyboardInterrupt if a script was interrupted."""
        history, search = self.history, self.search
        history.check()
        if not search.trials and (result := self._compare_ends()):
            return result
        while True:
            while commit := history.next_commit(search.trials):
                self._record(self._try(commit))
            result = self._confirm()
            if result.status == "found" or result.suspects[1:] or search.is_careful or len(search.trials) == 1:
                return result
            self.say(
                "that commit is not clearly slower than the one before, so the search starts again with more pairs"
            )
            search.is_careful, search.trials = True, [search.trials[0], *(it for it in search.trials if it.reason)]

    def _compare_ends(self) -> BisectResult | None:
        good, bad = self.history.good, self.history.bad
        comparison, found = self._compare(good, bad, _is_settled)
        if found.verdict == "inconclusive":
            summary = f"Whether {bad.name} is slower than {good.name} was not decided within the time budget."
            return BisectResult("undecided", summary, None, None, comparison, [])
        if found.verdict != "slower":
            how = "is faster than" if found.verdict == "faster" else "does not differ in speed from"
            bound = f" It is at most {found.interval[1] - 1:.1%} slower." if found.high > 0 else ""
            summary = f"{bad.name} {how} {good.name}, so there is no slow commit to find.{bound}"
            return BisectResult("not_slower", summary, None, None, comparison, [])
        self.search.scatter = max(_scatter(found), found.step_error)
        self._record(Trial(bad.commit, self.history.subject(bad.commit), "slow", found.ratio))
        return None

    def _try(self, commit: str) -> Trial:
        """Place a commit by Wald's sequential test of "as fast as GOOD" against "twice the limit slower"."""
        search, subject, revision = self.search, self.history.subject(commit), _revision(commit)
        limit = min(math.log(search.trials[0].ratio or 1) / 2, math.log1p(_SLOW))
        self.say(f"{len(self.history.suspects(search.trials))} commits are left; trying {revision.name} {subject}")

        def is_placed(found: Judgement) -> bool:
            scatter = max(_SCATTER_FACTOR * search.scatter, _scatter(found), found.step_error, _LEAST_SCATTER)
            pairs = max(len(found.pair_changes), 1)
            return pairs * 2 * limit * abs(found.change - limit) / scatter**2 >= math.log(_ODDS)

        try:
            with self._pairs(self.history.good, revision) as pairs:
                stop = pairs.run(is_placed, _CAREFUL_PAIRS if search.is_careful else 1)
        except MissingFileError as error:
            return Trial(commit, subject, "skipped", reason=str(error))
        if stop and stop.side and not stop.is_interrupt:
            return Trial(commit, subject, "skipped", reason=stop.outcome.message)
        _raise_if_stopped(stop, self.history.good, revision)
        found = pairs.judgement()
        return Trial(commit, subject, "slow" if found.change > limit else "fast", found.ratio)

    def _confirm(self) -> BisectResult:
        """Measure the commit afresh against the one before it. A wrong turn in the search shows here."""
        history, trials = self.history, self.search.trials
        commit, suspects = history.first_slow(trials), history.suspects(trials)
        before: str | None = commit
        while before in suspects:
            before = history.first_parent(before or commit)
        base, new = _revision(before) if before else history.good, _revision(commit)
        self.say(f"comparing {new.name} with {base.name}")
        try:
            comparison, found = self._compare(base, new, _is_settled)
        except (CommitError, MissingFileError):
            # A merge's first parent may never have been tried.
            comparison, found = self._compare(history.good, new, _is_settled)
        if len(suspects) > 1:
            summary = f"The first slow commit is one of {len(suspects)}, of which only {new.name} could be run."
            return BisectResult("undecided", summary, None, None, comparison, trials, suspects)
        if found.verdict != "slower":
            summary = (
                f"The search ended at {new.name}, which is not clearly slower than the commit before it. "
                "The slowdown may be spread over several commits."
            )
            return BisectResult("undecided", summary, None, None, comparison, trials, suspects)
        subject, whole = history.subject(commit), trials[0].ratio or 1
        summary = f"The first slow commit is {new.name}: {subject}"
        if found.change < _MOST_OF_IT * math.log(whole) and commit != history.bad.commit:
            summary += (
                f"\nIt explains only a part: {history.bad.name} takes {whole:#.3g}× as long as {history.good.name}. "
                f"Bisect from {new.name} to find the rest."
            )
        return BisectResult("found", summary, commit, subject, comparison, trials)

    def _compare(
        self, base: Revision, new: Revision, rule: Callable[[Judgement], bool]
    ) -> tuple[Comparison, Judgement]:
        with self._pairs(base, new) as pairs:
            _raise_if_stopped(pairs.run(rule), base, new)
        self.compared = pairs
        return pairs.comparison(self.target.default_name, self.target.default_name), pairs.judgement()

    @contextlib.contextmanager
    def _pairs(self, base: Revision, new: Revision) -> Iterator[Pairs]:
        with variants_of_revisions(self.history.repository, base, new, self.target, self.here) as variants:
            scratch = Path(tempfile.mkdtemp(dir=self.scratch))
            pairs = Pairs(variants, self.settings, self.run_group, scratch, self.say, self._pace)
            self._pace = pairs.pace
            yield pairs

    def _record(self, trial: Trial) -> None:
        self.search.trials.append(trial)
        self.say(f"{_revision(trial.commit).name} is {trial.finding}{f'. {trial.reason}' if trial.reason else ''}")
        self.on_trial(self.search)


def _is_settled(found: Judgement) -> bool:
    """`no_change` allows for 5%, so a smaller slowdown that seems to be there is measured on."""
    return found.verdict != "inconclusive" and not (found.verdict == "no_change" and found.change > _SEEMS_SLOWER)


def _revision(commit: str) -> Revision:
    return Revision(commit, commit[:8])


def _scatter(found: Judgement) -> float:
    return statistics.stdev(found.pair_changes) if len(found.pair_changes) > 1 else 0.0


def _raise_if_stopped(stop: Stop | None, base: Revision, new: Revision) -> None:
    if stop and stop.is_interrupt:
        raise KeyboardInterrupt
    if stop and stop.outcome.status == "refused":
        raise InputError(f"At {(base, new)[stop.side].name}: {stop.outcome.message}")
    if stop:
        raise CommitError((base, new)[stop.side], stop)
