"""The folder in which samples wait for the server. docs/clusters.md describes the layout.

There are no locks, which cluster file systems often lack and forked children would inherit. An entry is added or
removed by one atomic rename. If two processes send the same entry, its idempotency key makes them one run.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import secrets
import shutil
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from backspan.errors import InputError
from backspan.uploader.compression import compress

TRACE = "trace.json"
RUN_FILE = "run.zip"
# The last report of a watched rank. It is sent as it is.
WATCH_REPORT = "watch.json"
_COMPRESSED_NAMES = {TRACE: "trace.json.gz", RUN_FILE: "run.backspan"}

_VERSION = 1
_MARKER = "backspan-spool.txt"
_METADATA = "entry.json"
_REFUSAL = "refused.txt"
_ENTRY_NAME = re.compile(r"\d{20}-[0-9a-f]{16}(\.part|\.gone)?")
_ABANDONED_AFTER_S = 24 * 3600


def default_spool() -> Path:
    named = os.environ.get("BACKSPAN_SPOOL")
    return Path(named).expanduser() if named else platformdirs.user_state_path("backspan") / "spool"


def is_spool(folder: Path) -> bool:
    return (folder / _MARKER).is_file()


@dataclass(frozen=True)
class EntryMetadata:
    # This is only compared with the server that the user names, and never contacted: others may be able to change it.
    server: str
    # The upload's query parameters.
    params: dict[str, Any]
    # See `Destination.token_digest`.
    token_digest: str | None = None


@dataclass(frozen=True)
class SpoolEntry:
    """One sample in the spool. Another process may remove it at any time."""

    folder: Path

    @property
    def key(self) -> str:
        return self.folder.name

    @property
    def is_gone(self) -> bool:
        return not self.folder.exists()

    @property
    def is_refused(self) -> bool:
        return (self.folder / _REFUSAL).exists()

    @property
    def is_watch_report(self) -> bool:
        return (self.folder / WATCH_REPORT).exists()

    @property
    def size_bytes(self) -> int:
        total = 0
        with contextlib.suppress(OSError):
            for file in self.folder.iterdir():
                total += file.stat().st_size
        return total

    def metadata(self) -> EntryMetadata:
        try:
            match json.loads((self.folder / _METADATA).read_bytes()):
                case {"version": version} if version != _VERSION:
                    raise InputError(f"Its {_METADATA} is of version {version!a}. A newer Backspan can send it.")
                case {"server": str(server), "params": dict(params), **others}:
                    digest = others.get("token_digest")
                    return EntryMetadata(server, params, digest if isinstance(digest, str) else None)
        except (ValueError, FileNotFoundError) as error:
            raise InputError(f"Its {_METADATA} is missing or is not JSON.") from error
        raise InputError(f"Its {_METADATA} lacks `server` or `params`.")

    def file_to_send(self) -> Path:
        """Return the sample's file, compressing it first if needed. If that fails, return the uncompressed file."""
        if self.is_watch_report:
            return self.folder / WATCH_REPORT
        for plain, compressed in ((self.folder / one, self.folder / other) for one, other in _COMPRESSED_NAMES.items()):
            if not compressed.exists():
                with contextlib.suppress(OSError, zipfile.BadZipFile):
                    compress(plain, compressed)
            for file in (compressed, plain):
                if file.exists():
                    return file
        raise InputError("It holds no trace and no run file.")

    def mark_refused(self, why: str) -> None:
        with contextlib.suppress(OSError):
            (self.folder / _REFUSAL).write_text(f"{why}\n", errors="replace")

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.folder.rename(self.folder.with_suffix(".gone")), ignore_errors=True)


@dataclass(frozen=True)
class Draft:
    """An entry that no other process sees until it is published. The caller writes the sample to `file`."""

    file: Path

    def link_or_copy(self, original: Path) -> None:
        try:
            os.link(original, self.file)
        except OSError:
            shutil.copyfile(original, self.file)

    def publish(self, metadata: EntryMetadata) -> SpoolEntry:
        folder = self.file.parent
        fields = {name: value for name, value in vars(metadata).items() if value is not None}
        text = json.dumps({"version": _VERSION, **fields}, indent=1)
        (folder / _METADATA).write_text(text)
        return SpoolEntry(folder.rename(folder.with_suffix("")))

    def discard(self) -> None:
        shutil.rmtree(self.file.parent, ignore_errors=True)


@dataclass(frozen=True)
class Spool:
    """A spool folder. Files in it that are not entries are never read or changed."""

    folder: Path

    def draft(self, kind: str) -> Draft:
        # Run files hold source code, and the spool may be a folder that others can enter.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not is_spool(self.folder):
            (self.folder / _MARKER).write_text("`backspan push` on this folder sends the profiles that wait in it.\n")
        folder = self.folder / f"{time.time_ns():020d}-{secrets.token_hex(8)}.part"
        folder.mkdir(mode=0o700)
        return Draft(folder / kind)

    def entries(self) -> list[SpoolEntry]:
        """Return the published entries, oldest first."""
        return [SpoolEntry(path) for path in self._entry_folders() if not path.suffix]

    def size_bytes(self) -> int:
        return sum(entry.size_bytes for entry in self.entries())

    def remove_abandoned(self) -> None:
        """Remove what killed processes left half written or half removed."""
        for path in self._entry_folders():
            with contextlib.suppress(OSError):
                if path.suffix and time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                    shutil.rmtree(path)

    def _entry_folders(self) -> list[Path]:
        try:
            return sorted(path for path in self.folder.iterdir() if _ENTRY_NAME.fullmatch(path.name))
        except (FileNotFoundError, NotADirectoryError):
            return []
