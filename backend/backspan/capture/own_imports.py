"""Makes one of two variants import its own code, wherever the environment points. Importable without torch.

An editable install, PYTHONPATH and a script's own `sys.path.insert` all name one folder, which only one variant is in.
"""

import contextlib
import filecmp
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

_NOTES = "imports.jsonl"
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
# The folders of a project in which its packages usually lie.
_SOURCE_FOLDERS = ("", "src", "python", "lib")
_MOST_NAMED = 5


class CodeRoots(NamedTuple):
    """Absolute folders with no links in them. One may lie inside another."""

    own: str
    # The folder that the environment may point to in its place.
    foreign: str
    # The folder of the variant that this one is compared with.
    rival: str
    # Whether `own` is a whole revision, so that a module which it lacks does not exist.
    is_whole: bool = False

    def counterpart(self, path: str) -> Path | None:
        """Return the place in the own folder of a path in the foreign one, or None for any other path."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.foreign) or self.holds(real):
            return None
        inner = real.relative_to(self.foreign)
        is_environment = any(
            real.is_relative_to(prefix) and not Path(self.foreign).is_relative_to(prefix)
            for prefix in map(os.path.realpath, {sys.prefix, sys.base_prefix})
        )
        return None if is_environment or _PACKAGE_FOLDERS & set(inner.parts) else self.own / inner

    def is_other_version(self, path: str) -> bool:
        """Tell whether the path is a file in the foreign folder whose counterpart has other contents."""
        own = self.counterpart(path)
        return bool(own and own.is_file() and Path(path).is_file() and not filecmp.cmp(own, path, shallow=False))

    def holds(self, real: Path) -> bool:
        """Tell whether the path is in the own folder, and not in a foreign folder inside that."""
        is_nested = self.foreign != self.own and Path(self.foreign).is_relative_to(self.own)
        return real.is_relative_to(self.own) and not (is_nested and real.is_relative_to(self.foreign))


@dataclass
class ImportNotes:
    """The files that a variant imported and that are not its own."""

    # Files of the other folder that this one has no version of.
    shared: list[str] = field(default_factory=list)
    # Files that were imported although this variant has a version of its own, which differs from the other's.
    wrong: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "ImportNotes":
        notes = cls()
        with contextlib.suppress(OSError, ValueError):
            for line in dict.fromkeys((folder / _NOTES).read_text().splitlines()):
                is_wrong, path = json.loads(line)
                (notes.wrong if is_wrong else notes.shared).append(path)
        return notes

    def warnings(self) -> list[str]:
        more = f" and {len(self.shared) - _MOST_NAMED} more" if len(self.shared) > _MOST_NAMED else ""
        names = ", ".join(self.shared[:_MOST_NAMED]).encode(errors="replace").decode() + more
        return [f"It has no version of its own of {names}, so a change there is not measured."] if self.shared else []


def install(roots: CodeRoots, folder: Path) -> None:
    """Redirect this process's imports, and note in `folder` those that cannot be."""
    sys.path[:] = _redirected(sys.path, roots)
    if entries := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(_redirected(entries.split(os.pathsep), roots))
    finder = _Finder(roots, folder)
    # A .pth file or sitecustomize may have imported some already.
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None)
        if name.partition(".")[0] not in ("backspan", "__main__") and file and roots.is_other_version(file):
            finder.note(file, is_wrong=True)
    sys.meta_path.insert(0, finder)


def _redirected(entries: Sequence[str], roots: CodeRoots) -> list[str]:
    found = []
    for entry in entries:
        own = roots.counterpart(entry) if Path(entry).is_absolute() else None
        found += [entry] if own is None else [str(own)] if roots.is_whole else [str(own), entry]
    return found


class _Finder:
    """Asks the finders after it, and replaces what they find in the foreign folder."""

    def __init__(self, roots: CodeRoots, folder: Path) -> None:
        self._roots = roots
        self._notes = folder / _NOTES

    def note(self, path: str, *, is_wrong: bool) -> None:
        with contextlib.suppress(OSError), self._notes.open("a") as notes:
            notes.write(json.dumps([is_wrong, path]) + "\n")

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top == "backspan" or (top == "torch" and path):
            return None
        later = [one for one in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(one, "find_spec")]
        spec = next(filter(None, (one.find_spec(name, path, target) for one in later)), None)
        if spec is None or not (spec.has_location and spec.origin):
            return spec
        if own := self._roots.counterpart(spec.origin):
            # With `import v1.model`, a script in v2 asks for the other's code on purpose.
            is_asked_for = not self._roots.is_whole and Path(self._roots.foreign).name in name.split(".")
            depth = len(own.relative_to(self._roots.own).parts) - (spec.submodule_search_locations is not None)
            return spec if is_asked_for and name.count(".") >= depth else self._own_version(spec, spec.origin, own)
        if top not in sys.stdlib_module_names:
            self._check_copy(spec, spec.origin)
        return spec

    def _own_version(self, spec: ModuleSpec, origin: str, own: Path) -> ModuleSpec:
        entry = own.parent if spec.submodule_search_locations is not None else own
        is_named_alike = entry.name.partition(".")[0] == spec.name.rpartition(".")[2]
        # A module may have become a package, or the reverse.
        found = PathFinder.find_spec(spec.name, [str(entry.parent)]) if is_named_alike else None
        if own.is_file() and not (found and found.origin):
            found = importlib.util.spec_from_file_location(spec.name, own)
        if not (found and found.origin) and self._roots.is_whole:
            raise ModuleNotFoundError(f"No module named {spec.name!r} in this revision", name=spec.name)
        if not (found and found.origin) or self._roots.counterpart(found.origin):
            self.note(origin, is_wrong=False)
            return found if found and found.origin else spec
        if is_named_alike and "." not in spec.name and str(entry.parent) not in sys.path:
            # A spawned worker gets the path but not this finder, and looks there before it asks an installed finder.
            sys.path.append(str(entry.parent))
        return found

    def _check_copy(self, spec: ModuleSpec, origin: str) -> None:
        """Note a module that the variants differ in, and that comes from a third place, such as an installed copy."""
        roots, parts = self._roots, spec.name.split(".")
        real = Path(os.path.realpath(origin))
        if not origin.endswith(".py") or (roots.holds(real) and not _PACKAGE_FOLDERS & set(real.parts)):
            return
        inner = Path(*parts, "__init__.py") if spec.submodule_search_locations else Path(*parts[:-1], real.name)
        for folder in _SOURCE_FOLDERS:
            own, rival = Path(roots.own, folder, inner), Path(roots.rival, folder, inner)
            if own.is_file() and rival.is_file() and not filecmp.cmp(own, rival, shallow=False):
                self.note(origin, is_wrong=True)
