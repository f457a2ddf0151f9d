"""Chooses and names the source files that go into a run file."""

import sys
from dataclasses import dataclass
from pathlib import Path

from backspan.capture.lines.labels import LabelRegistry
from backspan.capture.lines.user_code import UserFile, UserFiles
from backspan.capture.steps.profiler_window import ProfilerWindow


@dataclass(frozen=True)
class NamedFile:
    """A source file, and the name that it has in the run file."""

    name: str
    file: UserFile


def marks_in_steps(window: ProfilerWindow) -> set[int]:
    return set(window.marks[window.steps[0][0] : window.steps[-1][1]]).union(*window.thread_marks)


def find_sources(
    labels: LabelRegistry, window: ProfilerWindow | None, named_files: set[str], files: UserFiles, root: Path
) -> dict[str, NamedFile]:
    """Return the files to keep, keyed by `co_filename`.

    A package's files that ran only in set-up are left out, unless they are among the `named_files`.
    """
    used, in_steps = (
        (set(window.marks).union(*window.thread_marks), marks_in_steps(window)) if window else (set(), set())
    )
    kept = {name: file for name in sorted(named_files) if (file := files[name])}
    for (site, _, caller), label in list(labels.ids.items()):
        for line in filter(None, (site, caller)):
            if (file := files[line.filename]) and label in (in_steps if file.installed_as else used):
                kept[line.filename] = file
    sources: dict[str, NamedFile] = {}
    named: dict[str, UserFile] = {}
    for filename, file in sorted(kept.items(), key=lambda item: item[1].installed_as is not None):
        name = display_name(filename, file, root)
        # Two files can get one name, as when the program has a folder named like a package. The second keeps its full
        # path.
        if named.setdefault(name, file) != file:
            name = filename
        sources[filename] = NamedFile(name, file)
    return sources


def display_name(filename: str, file: UserFile, root: Path) -> str:
    return file.installed_as or _cell_name(filename) or _own_name(filename, root)


def _own_name(filename: str, root: Path) -> str:
    path = Path(filename).resolve() if Path(filename).exists() else Path(filename)
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _cell_name(filename: str) -> str | None:
    """Return `<cell N>` for the made-up file name under which IPython compiled a cell, or else None."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    compiler = getattr(get_shell() if get_shell else None, "compile", None)
    number = getattr(compiler, "_filename_map", {}).get(filename)
    return None if number is None else f"<cell {number}>"
