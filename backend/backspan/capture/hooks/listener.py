"""The callbacks through which the hooks report what the program does."""

from collections.abc import Hashable, Sequence
from typing import Any

from backspan.capture.options import SignalKind


class LoopListener:
    """Each callback does nothing by default. The hooks call them through a guard, so none can raise into training."""

    def signal(self, kind: SignalKind, key: Hashable) -> None:
        """Handle an event that may end a step. `key` tells apart the optimizers, loaders, modules or call sites."""

    def backward_begins(self, roots: Sequence[Any]) -> None:
        """Handle the start of an outermost backward pass."""

    def graph_is_complete(self, roots: Sequence[Any]) -> None:
        """Handle a graph just before its backward pass runs."""

    def engine_starts(self, name: str) -> None:
        """Handle the last moment before the engine runs. `name` is that of the pass's range."""

    def engine_stops(self, name: str, keeps_graph: bool) -> None:
        """Handle the first moment after the engine has run or failed."""

    def gradients_are_complete(self, roots: Sequence[Any], returned: list[tuple[Any, Any]]) -> None:
        """Handle the end of a backward pass. `returned` pairs the inputs of `autograd.grad` with its results."""

    def followed_module_begins(self) -> None:
        """Handle a call of one of the modules that were given to `ModuleHooks.follow`."""

    def any_module_begins(self) -> None:
        """Handle a call of any module, while `ModuleHooks.report_all_calls` is on."""

    def fetching(self, active: bool) -> None:
        """Handle the start or the end of a loader's fetch."""

    def other_profiler(self, active: bool) -> None:
        """Handle a profiler of the program's own that is about to start, or has stopped."""

    def thread_starts(self) -> None:
        """Handle this thread's starting another thread, or a rank."""

    def thread_ends(self) -> None:
        """Handle the end of this thread."""
