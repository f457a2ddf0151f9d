"""Backspan: find the line of your code that makes the gradient expensive."""

import importlib
from typing import TYPE_CHECKING, Any

from backspan.version import __version__

if TYPE_CHECKING:
    from backspan.api import profile
    from backspan.errors import InputError
    from backspan.scripting.answers import compare, report, sql, tables, what_if
    from backspan.scripting.history import runs, series
    from backspan.uploader.handler import trace_handler

__all__ = [
    "InputError",
    "__version__",
    "compare",
    "profile",
    "report",
    "runs",
    "series",
    "sql",
    "tables",
    "trace_handler",
    "what_if",
]
# Each name is imported when it is first used, because `profile` imports torch and all else must run without it.
_MODULES = {
    "profile": "api",
    "trace_handler": "uploader.handler",
    "InputError": "errors",
    **dict.fromkeys(("report", "compare", "what_if", "tables", "sql"), "scripting.answers"),
    **dict.fromkeys(("runs", "series"), "scripting.history"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'backspan' has no attribute {name!r}")
    return getattr(importlib.import_module(f"backspan.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
