"""Finds the program's variables that hold tensors or collections, by the names that the program has for them."""

import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from backspan.capture.lines.frame_variables import variables_of
from backspan.capture.lines.user_code import UserFiles

COLLECTIONS = (list, dict, set, deque)
_MOST_OBJECTS, _MOST_DEPTH, _MOST_ITEMS = 20_000, 8, 32
# The most objects that are measured of one collection. The rest are assumed to be like them.
_MOST_SAMPLED, _MOST_MEASURED = 2000, 500_000
_PLAIN = (str, bytes, int, float, bool, type(None))
_OF_EVERY_MODULE = frozenset(vars(Module()))


@dataclass(frozen=True)
class Holder:
    # As in `trainer.history`, and the last name in that.
    name: str
    key: str
    value: Any


def find_holders(frames: Iterable[FrameType], files: UserFiles) -> list[Holder]:
    """Return the tensors and collections that the program's frames lead to, nearest first."""
    own = [frame for frame in frames if _is_own(frame.f_code.co_filename, files)]
    scopes = [scope for frame in own for scope in (variables_of(frame), frame.f_globals)]
    waiting = deque((Holder(key, key, value), 0) for scope in scopes for key, value in _named(scope))
    found, seen = [], set[int]()
    while waiting and len(seen) < _MOST_OBJECTS:
        holder, depth = waiting.popleft()
        if id(holder.value) in seen:
            continue
        seen.add(id(holder.value))
        if issubclass(type(holder.value), (Tensor, *COLLECTIONS)):
            found.append(holder)
        if depth < _MOST_DEPTH:
            waiting += ((inner, depth + 1) for inner in _inside(holder, files))
    return found


def lengths(holders: list[Holder]) -> dict[int, int]:
    """Return each collection's length by its id. Holding the collection itself could keep its tensors alive."""
    return {id(one.value): length_of(one.value) for one in holders if issubclass(type(one.value), COLLECTIONS)}


def grown_since(holders: list[Holder], earlier: dict[int, int]) -> list[Holder]:
    now = lengths(holders)
    return [one for one in holders if now.get(id(one.value), 0) > earlier.get(id(one.value), sys.maxsize)]


def length_of(collection: Any) -> int:
    """A subclass's own methods are the program's code, which must not run."""
    return int(_base_of(collection).__len__(collection))


def latest_items(collection: Any, count: int) -> list[Any]:
    base = _base_of(collection)
    items = iter(set.__iter__(collection)) if base is set else base.__reversed__(collection)
    latest = list(islice(items, count))
    return [dict.__getitem__(collection, key) for key in latest] if base is dict else latest


def tensors_held(items: list[Any]) -> Iterator[Tensor]:
    """Yield the tensors among the items and inside them, without entering a model, an optimizer or any code."""
    seen: set[int] = set()
    for _ in range(_MOST_DEPTH):
        new = {id(one): one for one in items[:_MOST_MEASURED] if _is_data(one) and id(one) not in seen}
        items = list(new.values())
        seen.update(new)
        yield from (one for one in items if issubclass(type(one), Tensor))
        items = gc.get_referents(*(one for one in items if not issubclass(type(one), Tensor)))


def object_bytes(collection: Any, count: int, skip: int = 0) -> int:
    """Return the size of the objects that only the `count` items before the latest `skip` keep alive."""
    sampled = min(count, _MOST_SAMPLED)
    level = latest_items(collection, skip + sampled)[skip:]
    # This object has one owner, like those that count.
    probe, total_bytes = [object()], 0
    for _ in range(_MOST_DEPTH):
        level = [*level[:_MOST_MEASURED], *probe]
        references = list(map(sys.getrefcount, level))
        level = [one for one, many in zip(level[:-1], references, strict=False) if many <= references[-1]]
        total_bytes += sum(map(_size_of, level))
        level = gc.get_referents(*level)
    return total_bytes * count // max(sampled, 1)


def _size_of(one: Any) -> int:
    """Some classes, such as a data frame's, count their contents too, which are counted when they are reached."""
    is_simple = type(one).__module__ in ("builtins", "numpy", "array", "collections")
    return sys.getsizeof(one) if is_simple else type(one).__basicsize__


def _base_of(collection: Any) -> Any:
    return next(base for base in COLLECTIONS if issubclass(type(collection), base))


def _is_data(one: Any) -> bool:
    return not (callable(one) or issubclass(type(one), (*_PLAIN, ModuleType, Optimizer, FrameType)))


def _is_own(filename: Any, files: UserFiles) -> bool:
    file = files[filename] if isinstance(filename, str) else None
    return file is not None and not file.installed_as


def _named(scope: Any) -> Iterator[tuple[str, Any]]:
    for key, value in list(scope.items()):
        if isinstance(key, str) and not key.startswith("__") and not issubclass(type(value), _PLAIN):
            yield key, value


def _inside(holder: Holder, files: UserFiles) -> Iterator[Holder]:
    """A key is left out of a name unless it is a word, since it may be the program's data."""
    name, value, kind = holder.name, holder.value, type(holder.value)
    if issubclass(kind, dict):
        for key, item in list(islice(dict.items(value), _MOST_ITEMS)):
            if not issubclass(type(item), _PLAIN):
                is_word = isinstance(key, str) and key.isidentifier() and len(key) < 20
                yield Holder(f'{name}["{key}"]' if is_word else f"{name}[...]", holder.key, item)
    elif issubclass(kind, list | tuple):
        items = islice((list if issubclass(kind, list) else tuple).__iter__(value), _MOST_ITEMS)
        yield from (Holder(f"{name}[{at}]", holder.key, one) for at, one in enumerate(items) if type(one) not in _PLAIN)
    else:
        prefix = "" if kind is FunctionType else f"{name}."
        yield from (Holder(f"{prefix}{key}", key, one) for key, one in _named(_attributes(value, files)))


def _attributes(value: Any, files: UserFiles) -> Any:
    kind = type(value)
    if issubclass(kind, Tensor | Optimizer):
        return {}
    if kind is FunctionType:
        return _closure_of(value) if _is_own(value.__code__.co_filename, files) else {}
    if issubclass(kind, type):
        home = sys.modules.get(vars(value).get("__module__", ""))
        return vars(value) if home and _is_own(_attributes_of(home).get("__file__"), files) else {}
    attributes = _attributes_of(value)
    if issubclass(kind, ModuleType):
        return attributes if _is_own(attributes.get("__file__"), files) else {}
    if issubclass(kind, Module):
        own = {key: one for key, one in attributes.items() if key not in _OF_EVERY_MODULE}
        return own | attributes.get("_modules", {})
    return attributes


def _closure_of(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    # An empty cell refers to nothing.
    return {name: value for name, cell in cells for value in gc.get_referents(cell)}


def _attributes_of(value: Any) -> Any:
    try:
        return object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
