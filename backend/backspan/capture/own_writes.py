"""Keeps a revision's script from writing into the working tree. Importable without torch.

A revision's checkout has links to the working tree's untracked files, such as data and checkpoints. Before a path is
changed, the links on the way to it are replaced by folders and files of the checkout's own.
"""

import fcntl
import os
import posix
import shutil
from io import BufferedWriter, FileIO
from pathlib import Path

from backspan.capture.own_imports import CodeRoots


def make_own(roots: CodeRoots, name: str, *, keeps_contents: bool = True) -> None:
    """Let `name` be changed with no effect on the working tree. A file that is about to be replaced is not copied."""
    path = Path(os.path.abspath(name))  # noqa: PTH100
    if not path.is_relative_to(roots.own):
        return
    inner = path.relative_to(roots.own)
    for part in (*reversed(inner.parents), inner):
        link, shared = roots.own / part, roots.foreign / part
        if _leads_to(link, shared):
            # Ranks and threads may come here at once.
            lock = os.open(roots.own, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if _leads_to(link, shared):
                    _replace(link, shared, keeps_contents)
            except OSError as error:
                # The caller ignores an OSError, and the write would then reach the working tree.
                raise RuntimeError(f"Backspan could not make a private copy of {shared}: {error}") from error
            finally:
                os.close(lock)


def _leads_to(link: Path, shared: Path) -> bool:
    return link.is_symlink() and link.readlink() == shared


def _replace(link: Path, shared: Path, keeps_contents: bool) -> None:
    """Build the replacement aside, and swap it in with calls that the capture has not wrapped."""
    aside = link.with_name(f".backspan-{os.getpid()}")
    if shared.is_dir():
        posix.mkdir(aside)
        for child in shared.iterdir():
            (aside / child.name).symlink_to(child)
        posix.unlink(link)
    else:
        with BufferedWriter(FileIO(aside, "w")) as copy:
            if keeps_contents and shared.is_file():
                with shared.open("rb") as original:
                    shutil.copyfileobj(original, copy)
    posix.rename(aside, link)
