"""The requests and replies about reruns."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from backspan.launch.repeats import MAX_REPEATS
from backspan.masking.blanks import MOST_BLANKS
from backspan.remote.fields import Input, Name, Text
from backspan.server.jobs.schemas import LONGEST_TIMEOUT_S, Variables

CodeFrom = Literal["job", "git", "run_file"]


class Plan(BaseModel):
    code_from: CodeFrom = Field(description="A run file holds only the source files that its lines point to.")
    files: list[str] = Field(description="The files that can be edited.")
    command: list[str]
    project: str
    name: str
    pool: str
    python: str | None
    git_commit: str | None
    env_names: list[str] = Field(description="The variables that the run's job set. Their values are not kept.")
    secrets: list[str] = Field(
        description="What was masked in the command, the repository's URL or the code, such as `--wandb-key` or "
        "`train.py:12`. A rerun needs a value for each."
    )
    repeats: int | None = Field(description="Processes of each variant. Null means until the comparison is decided.")


class Offer(BaseModel):
    plan: Plan | None = None
    obstacle: str | None = Field(default=None, description="Why there is no plan.")


class NewRerun(Input):
    files: dict[str, Annotated[str, Field(max_length=5_000_000)]] = Field(
        max_length=200, description="The whole new text of each edited file, by its path."
    )
    env: Variables = Field(default_factory=dict)
    secrets: dict[str, Text] = Field(
        default_factory=dict, max_length=MOST_BLANKS, description="A value for each of the plan's `secrets`."
    )
    repeats: int | None = Field(default=None, ge=1, le=MAX_REPEATS, description="By default the plan's `repeats`.")
    name: Name | None = None
    pool: Name | None = None
    project: Name | None = Field(
        default=None, description="The plan's `project`. If the run has since moved to another, the answer is 409."
    )


class JobPlan(BaseModel):
    path: str
    script: str | None = Field(description="With secrets masked. Null if it is in a repository or an installed module.")
    env_names: list[str] = Field(description="The variables that the job set. Their values are not kept.")
    secrets: list[str] = Field(description="What was masked in the command or the repository's URL.")


class JobOffer(BaseModel):
    plan: JobPlan | None = None
    obstacle: str | None = Field(default=None, description="Why there is no plan.")


class Resubmission(Input):
    script: str | None = Field(default=None, max_length=5_000_000, description="By default the job's own.")
    env: Variables = Field(default_factory=dict)
    secrets: dict[str, Text] = Field(
        default_factory=dict, max_length=MOST_BLANKS, description="A value for each of the plan's `secrets`."
    )
    timeout_s: float | None = Field(default=None, gt=0, le=LONGEST_TIMEOUT_S, description="By default the job's own.")
