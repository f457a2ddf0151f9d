"""The settings and results of jobs that compare revisions: a gate, and a bisect."""

from typing import Annotated, Literal

from pydantic import Field

from backspan.remote.fields import Input, Revision, Text

_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Percent = Annotated[float, Field(ge=0, lt=10**6)]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Commit = Annotated[str, Field(pattern="^[0-9a-f]{40,64}$")]


class GateSettings(Input):
    """The options of `backspan run --against-rev`."""

    against_rev: Revision = Field(description="The base: a revision of `git_url`, or the commit of `base_archive`.")
    fail_slower: _Percent | None = None
    fail_gradients: bool = False
    allow_undecided: bool = False
    time_budget_s: _Seconds | None = None


class BisectSettings(Input):
    good: Revision = Field(description="A fast revision of `git_url`. The slow one is `git_revision`.")
    time_budget_s: _Seconds | None = Field(default=None, description="For each commit.")


class Decision(Input):
    """What a gate or a bisect came to. The job succeeds only if it passed, or is allowed to be undecided."""

    result: Literal["passed", "failed", "refused", "undecided"]
    message: Text


class TriedCommit(Input):
    commit: _Commit
    subject: Text
    verdict: Literal["fast", "slow", "undecided", "skipped"]
    ratio: _Finite | None = Field(default=None, description="Its step time divided by that of the good revision.")
    reason: Text | None = Field(default=None, description="Why it was skipped.")


class SlowLine(Input):
    file: Text
    line: int
    function: Text
    source: Text | None
    delta_us: _Finite


class Bisection(Input):
    tried: list[TriedCommit] = Field(default_factory=list, max_length=10_000, description="In the order of trial.")
    commit: _Commit | None = Field(default=None, description="The first slow commit, once it is known.")
    subject: Text | None = None
    line: SlowLine | None = Field(default=None, description="The line that this commit slowed most.")
