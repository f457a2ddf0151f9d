"""Checks a revision out beside a working tree. The working tree, its index and its .git are only read."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from backspan.errors import InputError

# A git hook that runs Backspan has these set, and they would send every command to the user's own index.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
# These settings would leave files out, or write into the user's .git.
_PLAIN_CHECKOUT = (
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
)
_SUBMODULE_MODE = "160000"
_NEVER_SHARED = re.compile(r"__pycache__|\.git|\.backspan-.*|.*\.backspan")


class MissingFileError(InputError):
    """The revision does not have the script."""


def git(folder: Path, *args: str, index: Path | None = None) -> str:
    """Return a git command's output. Raise InputError with git's own message if it fails."""
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    environment |= {"GIT_INDEX_FILE": str(index)} if index else {}
    try:
        done = subprocess.run(["git", "--no-optional-locks", *args], cwd=folder, env=environment, capture_output=True)
    except OSError as error:
        raise InputError(f"Cannot run git in {folder}: {error.strerror}.") from error
    if done.returncode:
        raise InputError(f"git failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def try_git(folder: Path, *args: str) -> str | None:
    try:
        return git(folder, *args)
    except InputError:
        return None


@dataclass(frozen=True)
class Revision:
    commit: str
    # The name that the user gave, and the branch if that is one.
    name: str
    branch: str | None = None


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        try:
            return cls(Path(git(folder, "rev-parse", "--show-toplevel")).resolve())
        except InputError as error:
            raise InputError(f"Comparing revisions needs a git repository. {error}") from error

    @property
    def is_shallow(self) -> bool:
        return git(self.root, "rev-parse", "--is-shallow-repository") == "true"

    def resolve(self, name: str) -> Revision:
        """Find a revision. A branch that only `origin` has counts too, as is usual in CI."""
        for spelled in () if name.startswith("-") else (name, f"origin/{name}"):
            if commit := try_git(self.root, "rev-parse", "--verify", "--quiet", f"{spelled}^{{commit}}"):
                full = (try_git(self.root, "rev-parse", "--symbolic-full-name", spelled) or "").split("/")
                branch = {"heads": full[2:], "remotes": full[3:]}.get("".join(full[1:2]), [])
                return Revision(commit, name, "/".join(branch) or None)
        hint = " This clone is shallow: fetch the revision, or run `git fetch --unshallow`." if self.is_shallow else ""
        raise InputError(f"The repository {self.root} has no revision {name!r}.{hint}")

    @contextlib.contextmanager
    def checked_out(self, revision: Revision, needed: Sequence[Path] = ()) -> Iterator[Path]:
        """Yield a temporary copy of the revision, in which the working tree's untracked files appear too.

        It is a sibling of the working tree where possible, so that a path like ../data leads to the same place.
        `needed` holds the paths in the working tree, such as the current folder, that must not lie behind a link.
        """
        beside = self.root.parent if os.access(self.root.parent, os.W_OK) and self.root.name else None
        with tempfile.TemporaryDirectory(prefix=".backspan-", dir=beside, ignore_cleanup_errors=True) as folder:
            copy = Path(folder).resolve()
            _check_out(self.root, revision, copy, needed)
            yield copy


def _check_out(root: Path, revision: Revision, copy: Path, needed: Sequence[Path]) -> None:
    _borrow_objects(root, revision, copy)
    # This runs in the user's repository, whose settings have its filters, such as LFS, and a partial clone's remote.
    settings = [word for setting in _PLAIN_CHECKOUT for word in ("-c", setting)]
    reading = ["read-tree", "--reset", "-u", "--no-recurse-submodules", revision.commit]
    git(root, *settings, f"--work-tree={copy}", *reading, index=copy / ".git" / "index")
    for entry in git(root, "ls-tree", "-rz", revision.commit).split("\0"):
        if entry.startswith(_SUBMODULE_MODE):
            details, _, name = entry.partition("\t")
            _check_out_submodule(root / name, details.split()[2], copy / name, needed)
    for name in filter(None, git(root, "ls-files", "-z", "--others", "--directory").split("\0")):
        _share(root / name, copy / name, needed)


def _borrow_objects(root: Path, revision: Revision, copy: Path) -> None:
    """Make `copy` a repository whose HEAD is the revision, so that a run there records its commit."""
    git(copy, "init", "--quiet", "--template=", f"--object-format={git(root, 'rev-parse', '--show-object-format')}")
    objects, shallow = (root / git(root, "rev-parse", "--git-path", name) for name in ("objects", "shallow"))
    (copy / ".git/objects/info").mkdir(exist_ok=True)
    (copy / ".git/objects/info/alternates").write_bytes(os.fsencode(objects.resolve()) + b"\n")
    if shallow.exists():
        shutil.copyfile(shallow, copy / ".git/shallow")
    if revision.branch:
        git(copy, "symbolic-ref", "HEAD", f"refs/heads/{revision.branch}")
    git(copy, "update-ref", *([] if revision.branch else ["--no-deref"]), "HEAD", revision.commit)


def _check_out_submodule(root: Path, commit: str, copy: Path, needed: Sequence[Path]) -> None:
    """A submodule that the working tree has not initialised stays empty, as it is there."""
    if not (root / ".git").exists():
        return
    if try_git(root, "cat-file", "-e", f"{commit}^{{commit}}") is None:
        raise InputError(f"The submodule {root} lacks the commit {commit[:12]}. Run `git fetch` in it.")
    copy.mkdir(parents=True, exist_ok=True)
    _check_out(root, Revision(commit, commit), copy, needed)


def _share(path: Path, place: Path, needed: Sequence[Path]) -> None:
    """Make an untracked file or folder appear in the copy, unless the revision has its own.

    Data is linked. Code is copied, since Python looks for a script's modules beside the target of its link.
    """
    if _NEVER_SHARED.fullmatch(path.name):
        return
    with contextlib.suppress(OSError):
        if place.is_symlink():
            return
        is_folder = path.is_dir() and not path.is_symlink()
        # A module that has become a package would hide the revision's version of itself.
        if is_folder and _is_package(path) and _module_beside(place) and not _module_beside(path):
            return
        if is_folder and (place.is_dir() or any(one.is_relative_to(path) for one in needed) or _is_package(path)):
            place.mkdir(parents=True, exist_ok=True)
            for child in path.iterdir():
                _share(child, place / child.name, needed)
        elif not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, place) if path.suffix in (".py", ".jl") and path.is_file() else place.symlink_to(path)


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").exists()


def _module_beside(folder: Path) -> bool:
    return folder.with_name(f"{folder.name}.py").exists()
