"""The settings and results of jobs that compare revisions: a gate, and a bisect."""

from typing import Annotated, Literal

from pydantic import Field

from backspan.comparison.gate import Gate
from backspan.remote.fields import Input, Revision, Text

_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Percent = Annotated[float, Field(ge=0, lt=10**6)]
_Commit = Annotated[str, Field(pattern="^[0-9a-f]{40,64}$")]


class _PairSettings(Input):
    time_budget_s: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = Field(
        default=None, description="A comparison starts no further pair of processes after this long."
    )
    together: bool = Field(default=True, description="Whether both variants may be in memory at once, and take turns.")


class GateSettings(_PairSettings):
    """The options of `backspan run` that compare two variants."""

    against_rev: Revision | None = Field(
        default=None, description="A revision of `git_url`, or the commit of `base_archive`. Or set `capture.against`."
    )
    fail_slower: _Percent | None = None
    fail_gradients: bool = False
    fail_memory: _Percent | None = None
    allow_undecided: bool = False

    def gate(self) -> Gate:
        return Gate(self.fail_slower, self.fail_gradients, self.allow_undecided, self.fail_memory)


class BisectSettings(_PairSettings):
    good: Revision = Field(description="A fast revision of `git_url`. The slow one is `git_revision`.")


class Decision(Input):
    """What a gate or a bisect came to. The job succeeds only if it passed, or is allowed to be undecided."""

    result: Literal["passed", "failed", "refused", "undecided"]
    message: Text


class TriedCommit(Input):
    commit: _Commit
    subject: Text
    finding: Literal["fast", "slow", "skipped"]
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
    suspects: list[_Commit] = Field(default_factory=list, description="The candidates, if the answer is undecided.")
    scatter: _Finite = Field(default=0, description="With `is_careful`, what another attempt needs to go on from here.")
    is_careful: bool = False
