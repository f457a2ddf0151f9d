"""The commits between a good one and a bad one, and the order in which to try them."""

from dataclasses import dataclass, field
from typing import Literal

from backspan.errors import InputError
from backspan.launch.checkouts import Repository, Revision, git, try_git

Finding = Literal["fast", "slow", "skipped"]


@dataclass(frozen=True)
class Trial:
    """One commit that was measured against GOOD."""

    commit: str
    subject: str
    finding: Finding
    # Its step time divided by GOOD's, or else why it was skipped.
    ratio: float | None = None
    reason: str | None = None


@dataclass
class Search:
    """All that a bisection has learnt, so that it can go on after an interruption."""

    # The trials in order. The first is BAD's.
    trials: list[Trial] = field(default_factory=list)
    # The standard deviation of a pair's log ratio, as BAD's pairs showed it.
    scatter: float = 0.0
    # Set once a quick search has led to a commit that is no slower than its parent.
    is_careful: bool = False


@dataclass(frozen=True)
class History:
    repository: Repository
    good: Revision
    bad: Revision

    def check(self) -> None:
        if self.good.commit == self.bad.commit:
            raise InputError(f"{self.good.name} and {self.bad.name} are the same commit.")
        if try_git(self.repository.root, "merge-base", "--is-ancestor", self.good.commit, self.bad.commit) is None:
            cure = "Run `git fetch --unshallow`." if self.repository.is_shallow else "Give the older commit first."
            raise InputError(f"{self.good.name} is not an ancestor of {self.bad.name}. {cure}")

    def subject(self, commit: str) -> str:
        return git(self.repository.root, "log", "-1", "--no-show-signature", "--format=%s", commit)

    def first_parent(self, commit: str) -> str | None:
        return try_git(self.repository.root, "rev-parse", "--verify", "--quiet", f"{commit}^")

    def first_slow(self, trials: list[Trial]) -> str:
        """Return the earliest commit that is known to be slow."""
        return [self.bad.commit, *(one.commit for one in trials if one.finding == "slow")][-1]

    def suspects(self, trials: list[Trial]) -> list[str]:
        """List the commits that may be the first slow one, those first that would best halve the rest."""
        fast = [self.good.commit, *(one.commit for one in trials if one.finding == "fast")]
        listed = git(self.repository.root, "rev-list", "--bisect-all", self.first_slow(trials), "--not", *fast, "--")
        return [line.split()[0] for line in listed.splitlines()]

    def next_commit(self, trials: list[Trial]) -> str | None:
        tried = {one.commit for one in trials}
        return next((commit for commit in self.suspects(trials) if commit not in tried), None)
