"""Packs a job's code into a zip archive."""

import contextlib
import io
import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from backspan.capture.provenance import git
from backspan.errors import InputError
from backspan.masking.files import HEAD_BYTES, holds_credentials
from backspan.remote.job_code import MAX_CODE_BYTES
from backspan.render.terminal.text import plain

_Rules = list[tuple[Path, GitIgnoreSpec]]
_MOST_LISTED = 10


def pack_file(path: Path) -> bytes:
    return _pack(path.parent, [path])


def pack_folder(root: Path, named: Sequence[Path] = ()) -> bytes:
    """Pack a folder without credentials, ignored files, git's data, virtual environments, caches and run files.

    Files in `named` are always included. Their paths are relative to the folder or to the current directory.
    """
    included = [inside(root, path) for path in named]
    above = list(root.parents)
    top = next((index for index, folder in enumerate([root, *above]) if (folder / ".git").exists()), 0)
    rules = [rule for folder in reversed(above[:top]) for rule in _rules_in(folder)]
    tracked = {root / name for name in (git(root, "ls-files", "-z") or "").split("\0") if name}
    wanted = dict.fromkeys([*_walk(root, rules), *sorted(tracked)])
    files = [path for path in wanted if path not in included and _can_send(root, path)]
    if private := dict.fromkeys(path for path in files if _holds_credentials(root, path)):
        names = ", ".join(plain(str(path.relative_to(root))) for path in list(private)[:_MOST_LISTED])
        more = f" and {len(private) - _MOST_LISTED} more" if len(private) > _MOST_LISTED else ""
        print(f"Left out as credentials: {names}{more}. To send one, name it with --include.", file=sys.stderr)
    return _pack(root, [*(path for path in files if path not in private), *dict.fromkeys(included)])


def inside(root: Path, name: Path) -> Path:
    """Return the file of the folder that `--include` names."""
    for path in (root / name, name.absolute()):
        if path.is_file() and (path := path.parent.resolve() / path.name).is_relative_to(root):
            return path
    raise InputError(f"--include takes a file in {root}, and {name} is none.")


def _holds_credentials(root: Path, path: Path) -> bool:
    """Return whether the file looks like a credential. A symlink is judged by its own name and its target's."""
    if not path.is_file():
        return False
    head = b""
    # A file that cannot be read is reported when it is packed.
    with contextlib.suppress(OSError), path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    names = (one.relative_to(root) for one in {path, path.resolve()} if one.is_relative_to(root))
    return any(holds_credentials(name, head) for name in names)


def _rules_in(folder: Path) -> _Rules:
    files = [path for path in (folder / ".git/info/exclude", folder / ".gitignore") if path.is_file()]
    lines = [line for path in files for line in path.read_text("utf-8-sig", "replace").splitlines()]
    return [(folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines)))] if lines else []


def _is_pattern(line: str) -> bool:
    """Return whether the line is a valid pattern. Git skips lines that are not."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _is_ignored(path: Path, rules: _Rules) -> bool:
    if path.name in (".git", "__pycache__") or path.suffix == ".backspan" or (path / "pyvenv.cfg").is_file():
        return True
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + ("/" if path.is_dir() else "")).include
        if verdict is not None:
            return verdict
    return False


def _walk(folder: Path, inherited: _Rules) -> Iterator[Path]:
    """Yield the paths that are not ignored. Folders are included, since a script may write into an empty one."""
    rules = inherited + _rules_in(folder)
    for path in sorted(folder.iterdir()):
        if not _is_ignored(path, rules):
            yield path
            if path.is_dir() and not path.is_symlink():
                yield from _walk(path, rules)


def _can_send(root: Path, path: Path) -> bool:
    if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(root)):
        print(f"Left out {path.relative_to(root)}: it links to a folder or outside this one.", file=sys.stderr)
        return False
    return path.is_file() or path.is_dir()


def _pack(root: Path, files: list[Path]) -> bytes:
    buffer = io.BytesIO()
    try:
        sizes = {path: path.stat().st_size for path in files}
        if sum(sizes.values()) > MAX_CODE_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            raise InputError(
                f"{root} holds {sum(sizes.values()) >> 20} MiB, and a job takes {MAX_CODE_BYTES >> 20}. The largest "
                f"file is {largest.relative_to(root)}. List data and checkpoints in .gitignore."
            )
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for path in files:
                archive.write(path, path.relative_to(root).as_posix())
    except UnicodeEncodeError as error:
        raise InputError(
            f"The name {error.object!a} is not valid UTF-8. Rename it, or list it in .gitignore."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return buffer.getvalue()
