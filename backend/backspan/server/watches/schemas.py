"""The requests and replies about watched jobs."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter

from backspan.model.watch import CaptureRequest, JobSummary, RankReport, RankState, StepHistory
from backspan.remote.fields import Name
from backspan.server.web.fields import Limit, Offset

_MOST_RANKS, _LARGEST = 100_000, 1e15
_NAME: TypeAdapter[str] = TypeAdapter(Name)


def _check_numbers(value: Any) -> None:
    if isinstance(value, int | float):
        if not 0 <= value <= _LARGEST:
            raise ValueError(f"every number must be from 0 to {_LARGEST:.0e}")
    elif isinstance(value, list):
        for item in value:
            _check_numbers(item)
    elif hasattr(value, "__dataclass_fields__"):
        _check_numbers(list(vars(value).values()))


def _checked(report: RankReport) -> RankReport:
    _check_numbers(report)
    report.key, report.name = map(_NAME.validate_python, (report.key, report.name))
    if not report.status.rank < (report.world_size or _MOST_RANKS) <= _MOST_RANKS:
        raise ValueError(f"`rank` counts from 0, and must be below `world_size`, which is at most {_MOST_RANKS:,}")
    return report


CheckedReport = Annotated[RankReport, AfterValidator(_checked)]


class ReportReply(BaseModel):
    id: str
    request: CaptureRequest | None


class WatchFilter(BaseModel):
    q: str = Field(default="", max_length=200, description="Words in the name.")
    project: str | None = None
    limit: Limit = 50
    offset: Offset = 0


class ListedWatch(BaseModel):
    id: str
    project: str
    name: str
    state: RankState
    steps: int
    recent_us: float | None
    world_size: int | None
    created_at: datetime
    seen_at: datetime
    top_finding: str | None = Field(description="The title of the gravest alarm that the lowest ranks show.")


class Watch(BaseModel):
    id: str
    project: str
    command: list[str]
    world_size: int | None
    created_at: datetime
    seen_at: datetime
    report_interval_s: float
    summary: JobSummary
    # The rank that `history` is of.
    rank: int
    history: StepHistory
    # A capture that has been asked for and has not yet begun on all ranks.
    pending: CaptureRequest | None
