"""Pauses the tracer while a library is imported. That runs no step, and takes twice as long when it is traced."""

import importlib
import threading
from collections.abc import Callable
from typing import Any

from backspan.capture.hooks.patches import Patches


class _Imports(threading.local):
    def __init__(self) -> None:
        # For each import that is under way on this thread, what to call when it ends.
        self.on_end: list[Callable[[], None] | None] = []


_imports = _Imports()


def install(patches: Patches) -> None:
    """Follow the lock that every import holds. A wrapper around the import itself would show in its warnings."""
    lock: Any = getattr(importlib._bootstrap, "_ModuleLockManager", None)
    if lock is None:
        return
    enter, leave = lock.__enter__, lock.__exit__

    def enter_and_count(manager: object) -> None:
        enter(manager)
        _imports.on_end.append(None)

    def leave_and_call(manager: object, *error: object) -> None:
        leave(manager, *error)
        if _imports.on_end and (call := _imports.on_end.pop()):
            call()

    patches.replace(lock, "__enter__", enter_and_count)
    patches.replace(lock, "__exit__", leave_and_call)


def is_under_way() -> bool:
    return bool(_imports.on_end)


def when_it_ends(call: Callable[[], None]) -> None:
    _imports.on_end[-1] = call
