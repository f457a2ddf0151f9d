"""Field types that the requests and replies of several features share."""

from typing import Annotated, Generic, TypeVar

from fastapi import Query
from pydantic import AfterValidator, BaseModel, Field

from backspan.remote.fields import Name

_Item = TypeVar("_Item")
PROJECT_HELP = "With a token that is limited to a project, the default is that project."


def _without_comma(text: str) -> str:
    if "," in text:
        raise ValueError("a tag cannot hold a comma; give each tag separately")
    return text


Tags = Annotated[list[Annotated[Name, AfterValidator(_without_comma)]], Field(max_length=50)]
Limit = Annotated[int, Query(ge=1, le=500)]
RankQuery = Annotated[
    int | None, Query(ge=0, lt=2**31, description="Selects one of a run's ranks. By default the lowest.")
]
Offset = Annotated[int, Query(ge=0, le=2**31)]


class Page(BaseModel, Generic[_Item]):
    items: list[_Item]
    total: int
    limit: int
    offset: int


class Created(BaseModel):
    id: str
