"""Keeps a bug in the capture from raising into the program that is being profiled."""

import functools
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

from backspan.capture.hooks.signal_handlers import came_from_handler
from backspan.capture.hooks.torch_internals import never_compiled

_Target = TypeVar("_Target")


class FailureGuard:
    """Catches the capture's exceptions and keeps the first. The session then shuts down at a safe point.

    Use it as a context manager, or through `proxy`. KeyboardInterrupt and SystemExit pass.
    """

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self.failure: Exception | None = None
        self._on_failure = on_failure

    @never_compiled
    def absorb(self, error: BaseException) -> bool:
        """Record the error and return True, unless it is the program's own and must be raised again."""
        if not isinstance(error, Exception) or came_from_handler(error):
            return False
        if self.failure is None:
            self.failure = error
            self._on_failure(error)
        return True

    def proxy(self, target: _Target) -> _Target:
        """Return a stand-in that guards every method of `target`, whenever it was added. A failed call gives None."""
        return cast(_Target, _GuardedProxy(target, self))

    @never_compiled
    def __enter__(self) -> None:
        pass

    @never_compiled
    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        return error is not None and self.absorb(error)


class _GuardedProxy:
    def __init__(self, target: object, guard: FailureGuard) -> None:
        self.__target, self.__guard = target, guard

    @never_compiled
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self.__call, name)

    @never_compiled
    def __call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        with self.__guard:
            return getattr(self.__target, name)(*args, **kwargs)
        return None
