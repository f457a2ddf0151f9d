"""`python -m backspan_worker.comparing SCRATCH` runs a job that has variants: a comparison, a rerun or a bisect.

It is a process of its own because it adopts and ends all its descendants, which a worker with several jobs cannot.
"""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from backspan.capture.own_imports import CodeRoots
from backspan.capture.request import Outcome
from backspan.comparison.schema import Comparison
from backspan.errors import InputError
from backspan.gate.bisection import Bisection, CommitError
from backspan.gate.history import History, Search, Trial
from backspan.gate.pairs import SIDES, Pairs, PairSettings, gate_is_decided
from backspan.launch.checkouts import MissingFileError, Repository, Revision
from backspan.launch.forking import ForkingGroups
from backspan.launch.groups import Launch
from backspan.launch.memory import MemoryWatch
from backspan.launch.repeats import DEFAULT_BUDGET_S, target_of
from backspan.launch.variants import Variant, variants_of_commands, variants_of_revisions
from backspan.remote import revision_jobs as sent
from backspan.remote.worker_protocol import Result
from backspan_worker import checkout, guardian
from backspan_worker.comparing_files import BASE_CODE, RUN_FILES, Order, State
from backspan_worker.execution import refusal, script_failure, sendable

# The comparison of the first slow commit with its parent takes about as long as this many other commits.
_CONFIRMING = 2
_RERUN_SIDES = ("The original", "The edit")


class ComparingJob:
    """It is the `Watcher` of its own processes."""

    def __init__(self, scratch: Path) -> None:
        order = Order.read(scratch)
        self._scratch, self._code, self._claim = scratch, scratch / guardian.CODE, order.claim
        self._target = order.claim.parsed_target()
        self._groups = ForkingGroups(order.python, watcher=self, environment=order.environment)
        self._state = State(bisection=order.claim.bisection)
        self._label = ""
        # For each failure that a lack of memory explains, the message that says so.
        self._lacks: dict[Outcome, str | None] = {}

    def run(self) -> None:
        os.chdir(self._code)
        claim = self._claim
        try:
            with self._groups:
                result = self._bisect(claim.bisect) if claim.bisect else self._gate(claim.gate or sent.GateSettings())
        except InputError as error:
            result = refusal(str(error)).result
        self._update(result=result)

    def started(self, launches: list[Launch]) -> None:
        self._update(running={one.folder: f"{self._label}{one.title}" for one in launches})

    def running(self, launches: list[Launch]) -> None:
        """The supervisor reads the processes' progress itself."""

    def ended(self) -> None:
        self._update(running={})

    def _gate(self, given: sent.GateSettings) -> Result:
        gate, settings, began_s = given.gate(), self._settings(given, self._claim.capture.repeats), time.time()

        def say(text: str) -> None:
            _say(text)
            if settings.repeats and pairs.count:
                self._update(ends_at=began_s + (time.time() - began_s) * settings.repeats / pairs.count)

        if settings.repeats is None:
            self._update(ends_at=began_s + settings.budget_s, is_limit=True)
        with self._variants() as variants:
            pairs = Pairs(variants, settings, self._run_group, self._scratch, say)
            stop = pairs.run(gate_is_decided(gate))
        self._keep(pairs)
        if stop:
            return self._failure((_RERUN_SIDES if self._claim.is_rerun else SIDES)[stop.side], stop.outcome)
        found = gate.decide(pairs.comparison(*SIDES)) if gate.is_set else None
        if found is None:
            return Result(status="succeeded")
        return _decided(sent.Decision(result=found.status, message=_text(found.reason)), found.exit_status == 0)

    @contextlib.contextmanager
    def _variants(self) -> Iterator[tuple[Variant, Variant]]:
        claim, target, code, base = self._claim, self._target, self._code, self._scratch / BASE_CODE
        if claim.capture.against is not None:
            yield variants_of_commands(target_of(claim.capture.against), target, code)
        elif claim.against_rev and claim.git_url:
            with variants_of_revisions(Repository(code), self._other(claim.against_rev), None, target, code) as both:
                yield both
        elif target.kind != "module" and not (base / target.source).exists():
            raise MissingFileError(f"{_short(claim.against_rev or 'The original')} has no file {target.source}.")
        else:
            roots = CodeRoots(str(base), str(code), str(code), True), CodeRoots(str(code), str(base), str(base))
            yield Variant(target, base, roots[0]), Variant(target, code, roots[1])

    def _bisect(self, given: sent.BisectSettings) -> Result:
        repository, began_s = Repository(self._code), time.time()
        bad = Revision(repository.resolve("HEAD").commit, _short(self._claim.git_revision or "HEAD"))
        history = History(repository, self._other(given.good), bad)
        search, tried = _search_from(self._claim.bisection, bad), 0

        def note(search: Search) -> None:
            nonlocal tried
            tried += 1
            left = math.ceil(math.log2(max(len(history.suspects(search.trials)), 1))) + _CONFIRMING
            commit = history.next_commit(search.trials)
            self._label = f"commit {(commit or history.first_slow(search.trials))[:8]}, "
            self._update(
                bisection=_sendable_search(search), ends_at=time.time() + left * (time.time() - began_s) / tried
            )

        settings = self._settings(given, None)
        bisection = Bisection(
            history, self._target, self._code, settings, self._run_group, self._scratch, _say, note, search
        )
        try:
            found = bisection.run()
        except CommitError as error:
            return self._failure(f"At {error.revision.name}", error.outcome)
        whole = _sendable_search(search)
        whole.commit, whole.subject, whole.suspects = (
            found.commit,
            found.subject and _text(found.subject),
            found.suspects,
        )
        whole.line = _slowest_line(found.comparison) if found.commit and found.comparison else None
        self._update(bisection=whole)
        if bisection.compared:
            self._keep(bisection.compared)
        is_decided = found.status != "undecided"
        decision = sent.Decision(result="passed" if is_decided else "undecided", message=_text(found.summary))
        return _decided(decision, is_decided)

    def _settings(self, given: sent.GateSettings | sent.BisectSettings, repeats: int | None) -> PairSettings:
        capture = self._claim.capture
        # The pair that is running when the budget ends must still finish before the timeout.
        budget_s = (
            min(DEFAULT_BUDGET_S, self._claim.timeout_s / 2) if given.time_budget_s is None else given.time_budget_s
        )
        return PairSettings(capture.options(), capture.seed, budget_s, repeats, given.together, capture.keep_source)

    def _other(self, name: str) -> Revision:
        return Revision(Repository(self._code).resolve(checkout.OTHER).commit, _short(name))

    def _run_group(self, launches: list[Launch]) -> list[Outcome]:
        watch = MemoryWatch("The job")
        outcomes = self._groups(launches)
        for launch, outcome in zip(launches, outcomes, strict=True):
            self._lacks[outcome] = watch.lack(Outcome.read(launch.folder) or outcome)
        return outcomes

    def _failure(self, where: str, outcome: Outcome) -> Result:
        if outcome.status == "refused":
            return refusal(f"{where}: {outcome.message}").result
        return script_failure(outcome, self._lacks.get(outcome), self._claim, self._scratch, where).result

    def _keep(self, pairs: Pairs) -> None:
        for side, name in zip(pairs.sides if pairs.count else (), RUN_FILES, strict=False):
            side.join(self._scratch / name)

    def _update(self, **changes: object) -> None:
        self._state = self._state.model_copy(update=changes)
        self._state.write(self._scratch)


def _decided(decision: sent.Decision, succeeds: bool) -> Result:
    return Result(
        status="succeeded" if succeeds else "failed", error=None if succeeds else decision.message, decision=decision
    )


def _search_from(earlier: sent.Bisection | None, bad: Revision) -> Search:
    """Go on where an earlier attempt was lost, unless the slow revision is a branch that has moved since."""
    if earlier is None or [one.commit for one in earlier.tried[:1]] != [bad.commit]:
        return Search()
    return Search([Trial(**one.model_dump()) for one in earlier.tried], earlier.scatter, earlier.is_careful)


def _sendable_search(search: Search) -> sent.Bisection:
    tried = [
        sent.TriedCommit(
            commit=one.commit,
            subject=_text(one.subject),
            finding=one.finding,
            ratio=one.ratio,
            reason=one.reason and _text(one.reason),
        )
        for one in search.trials
    ]
    return sent.Bisection(tried=tried, scatter=search.scatter, is_careful=search.is_careful)


def _slowest_line(comparison: Comparison) -> sent.SlowLine | None:
    slower = [row for row in comparison.lines if row.significant and row.delta_us > 0]
    if not slower:
        return None
    row = max(slower, key=lambda row: row.delta_us)
    source = row.source and _text(row.source)
    return sent.SlowLine(
        file=_text(row.file), line=row.line, function=_text(row.function), source=source, delta_us=row.delta_us
    )


def _short(name: str) -> str:
    """Shorten a full hash as git would."""
    return name[:8] if len(name) >= 40 and name.isalnum() else name


def _text(text: str) -> str:
    return (sendable(text) or "").replace("\0", "\ufffd")


def _say(text: str) -> None:
    print(f"backspan: {_text(text)}", flush=True)


if __name__ == "__main__":
    ComparingJob(Path(sys.argv[1])).run()
