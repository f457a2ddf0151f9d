"""Packs a job's folder as it was at another revision."""

import io
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

from backspan.launch.checkouts import Repository, Revision, git
from backspan.remote.packing import inside, pack_folder


def pack_revision(
    repository: Repository, revision: Revision, root: Path, archive: bytes, named: Sequence[Path]
) -> bytes:
    """Return the revision's version of the folder `root`, whose present state is in `archive`.

    As in `backspan run --against-rev`, the base also gets the files that git does not track. `named` is `--include`.
    """
    with repository.checked_out(revision, [root]) as copy:
        folder = copy / root.relative_to(repository.root)
        folder.mkdir(parents=True, exist_ok=True)
        _remove_links_into(repository.root, folder)
        inner = [inside(root, name).relative_to(root) for name in named]
        buffer = io.BytesIO(pack_folder(folder, [name for name in inner if (folder / name).is_file()]))
    tracked = set(git(root, "ls-files", "-z", "--recurse-submodules").split("\0"))
    folders = {f"{parent}/" for name in tracked for parent in Path(name).parents}
    with zipfile.ZipFile(io.BytesIO(archive)) as new, zipfile.ZipFile(buffer, "a") as base:
        own = tracked | folders | set(base.namelist())
        for member in new.infolist():
            if member.filename not in own:
                base.writestr(member, new.read(member))
    return buffer.getvalue()


def _remove_links_into(tree: Path, folder: Path) -> None:
    """A checkout links to the working tree's untracked files, and packing would report each as left out."""
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            if path.is_symlink() and path.readlink().is_relative_to(tree):
                path.unlink()
