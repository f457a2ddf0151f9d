"""Names tensors as the program does, by following its variables. It does not scan the heap, which takes far longer."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from backspan.capture.lines.frame_variables import variables_of
from backspan.capture.lines.user_code import UserFiles

_MOST_OBJECTS = 20_000
_MOST_ITEMS = 5000
_MOST_DEPTH = 3


def user_variables(files: UserFiles, frame: FrameType | None) -> dict[str, Any]:
    """Return the variables of the program's frames from this one outwards. An inner one hides an outer one's name."""
    scopes: dict[int, Any] = {}
    while (frame := files.innermost(frame)) is not None:
        for scope in (variables_of(frame), frame.f_globals):
            scopes.setdefault(id(scope), scope)
        frame = frame.f_back
    variables: dict[str, Any] = {}
    for scope in scopes.values():
        for name, value in list(scope.items()):
            if isinstance(name, str) and not name.startswith("__"):
                variables.setdefault(name, value)
    return variables


class TensorNames:
    def __init__(self, variables: dict[str, Any], called: Iterable[Module]) -> None:
        """`called` are the modules that have run. No variable need lead to them."""
        self._names: dict[int, str] = {}
        self._modules: dict[int, Module] = {}
        self._follow(variables)
        self._modules |= {id(module): module for module in called}
        contained = {id(child) for module in self._modules.values() for child in _descendants(module)}
        paths: dict[int, str] = {}
        for root in (module for key, module in self._modules.items() if key not in contained):
            for path, parameter in root.named_parameters(prefix=self.of_module(root)):
                paths.setdefault(id(parameter), path.replace("._orig_mod.", "."))
        self._names |= paths

    def of_module(self, module: Module) -> str:
        name = self._names.get(id(module), "self")
        return type(module).__name__ if name == "self" else name

    def of(self, tensor: Tensor, fallback: str) -> str:
        return self._names.get(id(tensor), fallback)

    def of_parameters(self, optimizer: Optimizer) -> Iterator[tuple[str, Tensor]]:
        owner = self._names.get(id(optimizer), type(optimizer).__name__)
        for number, group in enumerate(optimizer.param_groups):
            given = group.get("param_names")
            for at, parameter in enumerate(group["params"]):
                place = given[at] if given else f"{owner}.param_groups[{number}]['params'][{at}]"
                yield self.of(parameter, place), parameter

    def _follow(self, variables: dict[str, Any]) -> None:
        """Go breadth first, so that each object gets its shortest name."""
        waiting: deque[tuple[str, Any, int]] = deque()
        for name, value in variables.items():
            waiting.append((name, value, 0))
            # A list's items come before later variables, so `layers[2]` wins over the `layer` that a loop left behind.
            if type(value) in (list, tuple, dict):
                waiting += ((*item, 1) for item in _members(name, value))
        seen = set()
        for _ in range(_MOST_OBJECTS):
            if not waiting:
                break
            name, value, depth = waiting.popleft()
            if id(value) in seen:
                continue
            seen.add(id(value))
            if issubclass(type(value), Tensor | Module | Optimizer):
                self._names[id(value)] = name
                if issubclass(type(value), Module) and "_modules" in vars(value):
                    self._modules[id(value)] = value
            if depth < _MOST_DEPTH and len(waiting) < _MOST_OBJECTS:
                waiting += ((*item, depth + 1) for item in _members(name, value))


def _descendants(module: Module) -> Iterator[Module]:
    return itertools.islice(module.modules(), 1, None)


def _members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the items or attributes that may lead to a parameter, without running any of the program's code."""
    kind = type(value)
    if issubclass(kind, dict):
        items = ((f"{name}[{key!a}]", item) for key, item in dict.items(value) if type(key) in (str, int))
    elif kind in (list, tuple):
        items = ((f"{name}[{at}]", item) for at, item in enumerate(value))
    elif issubclass(kind, Tensor | Optimizer | ModuleType | type) or not _has_attributes(kind):
        return
    else:
        attributes = object.__getattribute__(value, "__dict__")
        items = ((f"{name}.{key}", item) for key, item in attributes.items() if not str(key).startswith("_"))
    # A long collection that does not begin with a parameter is data.
    first = list(itertools.islice(items, 64))
    yield from first
    if any(
        issubclass(type(item), Module) or (issubclass(type(item), Tensor) and item.requires_grad) for _, item in first
    ):
        yield from itertools.islice(items, _MOST_ITEMS)


def _has_attributes(kind: type) -> bool:
    return kind is SimpleNamespace or (kind.__module__ != "builtins" and bool(kind.__dictoffset__))
