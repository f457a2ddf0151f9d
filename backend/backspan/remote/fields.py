"""Validated field types, shared by the API's schemas and the worker protocol."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints


def _one_line(text: str) -> str:
    if any(ord(character) < 32 or ord(character) == 127 for character in text):
        raise ValueError("must not hold line breaks or other control characters")
    return text


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def no_option(text: str) -> str:
    if text.startswith("-"):
        raise ValueError("cannot start with '-'")
    return text


def _revision(text: str) -> str:
    if any(character in text for character in " :*") or text.startswith(("+", "^")):
        raise ValueError("must be a branch, a tag or a commit")
    return no_option(text)


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), AfterValidator(_one_line)]
Revision = Annotated[Name, AfterValidator(_revision)]
Text = Annotated[str, StringConstraints(max_length=100_000), AfterValidator(_without_nul)]


class Input(BaseModel):
    """A request's body, in which a misspelt field is an error rather than a silent default."""

    model_config = ConfigDict(extra="forbid")
