"""Checkpoints the modules that the user names, in a script that does not do so itself."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial, wraps
from typing import Any

import torch
from torch.nn import Module, Sequential
from torch.utils.checkpoint import checkpoint

from backspan.capture.hooks.patches import Patches
from backspan.capture.lines.labels import LabelRegistry
from backspan.model.memory import SEGMENT


class Checkpointing:
    """A name is that of the report's table of modules, a pattern such as `model.blocks.*`, or `model.net[0:4]`.

    Classes are patched: a hook or an attribute on the instance would go into its copies and checkpoints.
    """

    def __init__(self, names: Sequence[str], labels: LabelRegistry, patches: Patches) -> None:
        self._names, self._labels, self._patches = names, labels, patches
        self._matched: set[str] = set()
        self._known: set[int] = set()
        # The names that match each module, by its id. A name counts as matched once its checkpoint has run.
        self._names_of: defaultdict[int, set[str]] = defaultdict(set)
        self._whole: set[int] = set()
        self._segments: dict[int, dict[int, int]] = {}
        self._patched: set[tuple[type, str]] = set()

    @property
    def unmatched(self) -> list[str]:
        return [name for name in self._names if name not in self._matched]

    def warnings(self) -> list[str]:
        names = ", ".join(name for name in self._names if name in self._matched)
        return [f"Backspan checkpointed these modules, which the script does not: {names}."] * bool(names)

    def module_called(self, outermost: Module) -> None:
        """Find the named modules, each time that a model shows itself."""
        if not self._names or id(outermost) in self._known or next(outermost.parameters(), None) is None:
            return
        for module, path in self._labels.named_modules():
            if id(module) not in self._known:
                self._known.add(id(module))
                self._match(module, ".".join(filter(None, (path.root, path.path))))

    def _match(self, module: Module, full_name: str) -> None:
        for name in self._names:
            segment = SEGMENT.fullmatch(name)
            if segment and segment[1] == full_name and type(module).forward is Sequential.forward:
                self._segments.setdefault(id(module), {})[int(segment[2])] = int(segment[3])
                self._patch(Sequential, "forward", self._run_sequence)
            elif not segment and name.count(".") == full_name.count(".") and fnmatchcase(full_name, name):
                self._whole.add(id(module))
                self._patch(type(module), "__call__", partial(self._call, type(module)))
            else:
                continue
            self._names_of[id(module)].add(name)

    def _patch(self, kind: type, name: str, around: Callable[..., Any]) -> None:
        if (kind, name) not in self._patched:
            self._patched.add((kind, name))
            original = getattr(kind, name)

            @wraps(original)
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                return around(original, *args, **kwargs)

            self._patches.replace(kind, name, wrapper)

    def _call(self, kind: type, call: Callable[..., Any], module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if type(module) is not kind or id(module) not in self._whole or not torch.is_grad_enabled():
            return call(module, *args, **kwargs)
        self._matched |= self._names_of[id(module)]
        run = partial(call, module, **{key: _without_cache(value) for key, value in kwargs.items()})
        return checkpoint(run, *map(_without_cache, args), use_reentrant=False)

    def _run_sequence(self, forward: Callable[..., Any], sequence: Sequential, value: Any) -> Any:
        if id(sequence) not in self._segments or not torch.is_grad_enabled():
            return forward(sequence, value)
        self._matched |= self._names_of[id(sequence)]
        layers, ends, at = list(sequence), self._segments[id(sequence)], 0
        while at < len(layers):
            if (end := ends.get(at, 0)) > at:
                value = checkpoint(partial(_run_layers, layers[at:end]), value, use_reentrant=False)
            else:
                value, end = layers[at](value), at + 1
            at = end
        return value


def _run_layers(layers: list[Module], value: Any) -> Any:
    for layer in layers:
        value = layer(value)
    return value


def _without_cache(value: Any) -> Any:
    """Drop a cache of keys and values, as transformers itself does. The second forward pass would add to it again."""
    return None if type(value).__module__ == "transformers.cache_utils" else value
