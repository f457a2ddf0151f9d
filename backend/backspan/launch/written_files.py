"""Lists the files that a script wrote, once all its processes are gone, and adds them to its run file.

The journal has what Python and `torch.save` opened. Native code and other programs leave no record, so the folders
where they are likely to write are searched for files that changed.
"""

import contextlib
import os
import stat
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterable
from pathlib import Path

from backspan.capture.own_imports import ImportNotes
from backspan.capture.request import Request
from backspan.capture.stopping import processes
from backspan.capture.stopping.journal import History, Journal
from backspan.runfile.amending import add_written_files

MAX_LISTED_FILES = 200
# The time limit for searching the working folder, and again for all other folders together.
_SEARCH_S = 1.0
_UNSEARCHED = {".git", ".hg", "node_modules", "site-packages"}


def add_to_run(folder: Path) -> None:
    """Add the list, and warnings about imports, to the run file of the request in `folder`, if it can be rewritten."""
    history = Journal(folder).read()
    # Reading a bench's request raises TypeError, since it has other options. A bench has no run file.
    with contextlib.suppress(OSError, TypeError):
        request = Request.read(folder)
        if history.working_folder and Path(request.out).is_file():
            names, warnings = _listing(history, Path(history.working_folder), request.target.args)
            add_written_files(Path(request.out), names, warnings + ImportNotes.read(folder).warnings())


def _listing(history: History, here: Path, args: list[str]) -> tuple[list[str], list[str]]:
    """Return the names of the written files, and warnings about the list."""
    noted = {path for path in history.written if not history.is_incidental(path) and _has_changed(path, history)}
    found, is_whole = _search([here], history)
    elsewhere = [*map(Path, sorted(history.folders)), *_folders_named(args, here)]
    found |= _search([one for one in elsewhere if not _is_shared(one, here)], history)[0]
    if found - noted:
        # The script's processes are gone, so a file that is still open is another program's, or this one's output.
        found -= {path for pid in processes.parents() for path in processes.files_being_written(pid)}
    names = _names(noted | found | history.cut, history)
    warnings = history.cut_warnings()
    if len(names) > MAX_LISTED_FILES:
        warnings.append(f"The script wrote {len(names):,} files, of which {MAX_LISTED_FILES} are listed.")
    if not is_whole:
        warnings.append(
            "The working folder is too large to search whole, so files that native code or another program wrote "
            "deep inside it may be missing from the list of written files."
        )
    return sorted(names[:MAX_LISTED_FILES]), warnings


def _names(paths: Iterable[str], history: History) -> list[str]:
    """Sort files in small folders first, so that a folder of thousands cannot push a checkpoint off the list."""
    names = [history.shortened(path) for path in paths]
    sizes = Counter(name.rpartition("/")[0] for name in names)
    return sorted(names, key=lambda name: (sizes[name.rpartition("/")[0]], name.count("/"), name))


def _has_changed(path: str, history: History) -> bool:
    """Test the file's ctime, which a rename updates too and which no program can set back."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_ctime_ns > history.began_ns


def _search(roots: list[Path], history: History) -> tuple[set[str], bool]:
    """Find changed files, nearest first, and say whether there was time to see all."""
    found: set[str] = set()
    queue, seen, deadline_s = deque(map(str, roots)), set(), time.monotonic() + _SEARCH_S
    while queue:
        if (folder := queue.popleft()) in seen or history.is_incidental(f"{folder}/"):
            continue
        seen.add(folder)
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if time.monotonic() > deadline_s:
                    return found, False
                if entry.is_dir(follow_symlinks=False):
                    queue += [] if entry.name in _UNSEARCHED else [entry.path]
                elif _has_changed(entry.path, history) and not entry.name.endswith(".backspan"):
                    found.add(entry.path)
    return found, True


def _folders_named(args: list[str], here: Path) -> list[Path]:
    """Return the folders that arguments point to or into, as in `--out DIR` and `output=DIR/FILE`."""
    folders = []
    for word in args:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            path = (here / word.rpartition("=")[2]).resolve()
            folders.append(path if path.is_dir() else path.parent)
    return folders


def _is_shared(folder: Path, here: Path) -> bool:
    """Return whether other programs are likely to write in the folder too."""
    shared = ("/tmp", "/var/tmp", "/dev", "/dev/shm", tempfile.gettempdir(), os.environ.get("HOME"))
    return here.is_relative_to(folder) or str(folder) in shared
