"""A report's warnings as data: each sentence has a code, so that no program has to read the English."""

from dataclasses import dataclass, replace
from typing import Literal

from backspan.model.text import shortened

MOST_WARNINGS = 100
_WARNING_CHARS = 2000

# docs/reports.md explains each code.
WarningCode = Literal[
    "disturbed",
    "recording",
    "light_recording",
    "missing_detail",
    "missing_events",
    "profiler_overhead",
    "page_faults",
    "ranks",
    "shortened",
    "check_failed",
    "unknown_peaks",
]


@dataclass(frozen=True)
class Notice:
    code: WarningCode
    text: str


def notices(code: WarningCode, texts: list[str]) -> list[Notice]:
    return [Notice(code, text) for text in texts]


def first_notices(all_notices: list[Notice]) -> list[Notice]:
    """Keep a list short enough to read. Its last entry then counts those that were left out."""
    kept = [replace(one, text=shortened(one.text, _WARNING_CHARS)) for one in all_notices[:MOST_WARNINGS]]
    if len(all_notices) > MOST_WARNINGS:
        kept[-1] = Notice("shortened", f"There are {len(all_notices) - MOST_WARNINGS + 1:,} more warnings.")
    return kept


def first_warnings(texts: list[str]) -> list[str]:
    """Like `first_notices`, for an importer's sentences, which all have the code `recording`."""
    return [one.text for one in first_notices(notices("recording", texts))]
