"""The two sides of a comparison: what each runs, in which folder, and where its code lies."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from backspan.capture.options import Target
from backspan.capture.own_imports import CodeRoots
from backspan.launch.checkouts import MissingFileError, Repository, Revision, try_git


@dataclass(frozen=True)
class Variant:
    target: Target
    working_folder: Path
    # None if both variants are code of one folder.
    roots: CodeRoots | None = None
    # The modules that only this variant checkpoints.
    checkpoint: Sequence[str] = ()


def repository_of(target: Target, here: Path) -> Repository:
    """Return the repository that holds the script, or else the current folder."""
    script = _script_of(target, here)
    is_inside = script is not None and try_git(script.parent, "rev-parse", "--show-toplevel")
    return Repository.around(script.parent if script and is_inside else here)


def variants_of_commands(base: Target, new: Target, here: Path) -> tuple[Variant, Variant]:
    """Return BASE and NEW for two commands that both run in the folder `here`."""
    scripts = [_script_of(target, here) for target in (base, new)]
    if scripts[0] is None or scripts[1] is None:
        return Variant(base, here), Variant(new, here)
    ours, theirs = map(str, _project_folders(scripts[0], scripts[1]))
    if ours == theirs:
        return Variant(base, here), Variant(new, here)
    return Variant(base, here, CodeRoots(ours, theirs, theirs)), Variant(new, here, CodeRoots(theirs, ours, ours))


@contextlib.contextmanager
def variants_of_revisions(
    repository: Repository, base: Revision, new: Revision | None, target: Target, here: Path
) -> Iterator[tuple[Variant, Variant]]:
    """Check out BASE, and NEW unless it is None for the working tree. `target` and `here` are in the working tree."""
    root, here = repository.root, here.resolve()
    needed = [here, *filter(None, [_script_of(target, here)])]
    with contextlib.ExitStack() as stack:
        copies = [stack.enter_context(repository.checked_out(one, needed)) if one else root for one in (base, new)]
        found = []
        for revision, own, rival in zip((base, new), copies, reversed(copies), strict=True):
            if revision is None:
                found.append(Variant(target, here, CodeRoots(str(own), str(rival), str(rival))))
            else:
                found.append(_in_copy(target, here, CodeRoots(str(own), str(root), str(rival), True), revision))
        yield found[0], found[1]


def _in_copy(target: Target, here: Path, roots: CodeRoots, revision: Revision) -> Variant:
    folder = roots.counterpart(str(here)) or here
    folder.mkdir(parents=True, exist_ok=True)

    def moved(word: str, *, must_exist: bool) -> str:
        """Redirect a path that would lead from the copy into the working tree, or that would lead nowhere."""
        with contextlib.suppress(OSError, ValueError):
            if Path(word).is_absolute() or ".." in Path(word).parts or folder == here:
                own = roots.counterpart(str(here / word))
                if own and (own.exists() or not must_exist) and own != Path(os.path.normpath(folder / word)):
                    return str(own)
                if own is None and (here / word).exists() and not (folder / word).exists():
                    return str((here / word).resolve())
        return word

    words = [word.rpartition("=") for word in target.args]
    args = [option + sign + (path and moved(path, must_exist=True)) for option, sign, path in words]
    source = target.source if target.kind == "module" else moved(target.source, must_exist=False)
    if target.kind != "module" and not (folder / source).exists():
        raise MissingFileError(f"{revision.name} has no file {target.source}.")
    return Variant(replace(target, source=source, args=args), folder, roots)


def _script_of(target: Target, here: Path) -> Path | None:
    """Return the file that the target runs. A launcher such as torchrun has it among its arguments."""
    words = [word for word in target.args if word.endswith(".py")] if target.kind == "module" else [target.source]
    return next(((here / word).resolve() for word in words if os.path.exists(here / word)), None)  # noqa: PTH110


def _project_folders(base: Path, new: Path) -> tuple[Path, Path]:
    """Return the roots of two checkouts, or else the folders at which the scripts' paths begin to be the same."""
    ours, theirs = (path if path.is_dir() else path.parent for path in (base, new))
    if ours == theirs:
        return ours, theirs
    tops = [try_git(folder, "rev-parse", "--show-toplevel") for folder in (ours, theirs)]
    if tops[0] and tops[1] and tops[0] != tops[1]:
        return Path(tops[0]).resolve(), Path(tops[1]).resolve()
    while ours.name and ours.name == theirs.name:
        ours, theirs = ours.parent, theirs.parent
    return ours, theirs
