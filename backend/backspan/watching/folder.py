"""The scratch folder through which the processes of `backspan watch` talk. Importable without torch."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import traceback
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from backspan.capture.options import Options, Target
from backspan.capture.processes.polling import wait_until
from backspan.model.watch import CaptureRequest, Ending, RankReport

BOOT = Path(__file__).with_name("boot.py")
_AGENT_PATIENCE_S = 600.0


@dataclass(frozen=True)
class WatchRequest:
    target: Target
    options: Options
    name: str
    every: int | None
    # Whether the tasks of one launch are ranks of one job.
    joins_ranks: bool = True


_to_json = json.JSONEncoder(default=vars, separators=(",", ":"), ensure_ascii=False).encode
# Most of a report is ranges of steps that the one before had too.
_range_to_json = functools.lru_cache(maxsize=1024)(_to_json)


def encode_report(report: RankReport) -> bytes:
    """A file name that is not UTF-8 loses its odd bytes, which JSON cannot hold."""
    fields = {name: _to_json(value) for name, value in vars(report).items() if name != "history"}
    ranges = {name: f"[{','.join(map(_range_to_json, some))}]" for name, some in vars(report.history).items()}
    return _joined(fields | {"history": _joined(ranges)}).encode(errors="replace")


def _joined(fields: dict[str, str]) -> str:
    return "{" + ",".join(f'"{name}":{text}' for name, text in fields.items()) + "}"


@dataclass(frozen=True)
class WatchFolder:
    """It is a watched process's `Outlet`. Every file is put in place by a rename."""

    path: Path

    def write_request(self, request: WatchRequest) -> None:
        self._write("watch.json", json.dumps(asdict(request)).encode())

    def read_request(self) -> WatchRequest:
        fields = json.loads((self.path / "watch.json").read_bytes())
        return WatchRequest(**fields | {"target": Target(**fields["target"]), "options": Options(**fields["options"])})

    def publish(self, report: RankReport) -> None:
        self._write(f"{os.getpid()}.report", encode_report(report))

    def reports(self) -> Iterator[Path]:
        return self.path.glob("*.report")

    def ask_for_capture(self, key: str, request: CaptureRequest) -> None:
        self._write(_request_name(key), json.dumps(asdict(request)).encode())

    def latest_request(self, key: str) -> CaptureRequest | None:
        try:
            return CaptureRequest(**json.loads((self.path / _request_name(key)).read_bytes()))
        except OSError:
            return None

    def sample_file(self, step: int) -> Path:
        return self.path / f"{os.getpid()}.{step}.sample"

    def samples(self) -> list[tuple[int, int, Path]]:
        """Return the process id, the first step and the file of each sample that waits."""
        return sorted(
            (int(file.name.split(".")[0]), int(file.name.split(".")[1]), file) for file in self.path.glob("*.sample")
        )

    @property
    def ending(self) -> str | None:
        """How the script's own process ended, once it waits for the summary."""
        with contextlib.suppress(FileNotFoundError):
            return (self.path / "ending").read_text()
        return None

    def note_error(self, error: BaseException) -> None:
        """Keep the first process's error. Those of other ranks and of their launcher usually follow from it."""
        with contextlib.suppress(OSError), (self.path / "error").open("xb") as file:
            file.write("".join(traceback.format_exception_only(error)).strip().encode(errors="replace"))

    @property
    def error(self) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return (self.path / "error").read_text("utf-8", "replace")
        return None

    def lock_for_agent(self) -> None:
        """Take the lock that a forked agent holds until it exits. An exec closes it in this process."""
        fcntl.flock(os.open(self.path / "agent.lock", os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX)

    def end_and_wait_for_agent(self, ending: Ending) -> None:
        with contextlib.suppress(OSError, KeyboardInterrupt), (self.path / "agent.lock").open("r+") as lock:

            def is_free() -> bool:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return True
                return False

            self._write("ending", ending.encode())
            wait_until(is_free, _AGENT_PATIENCE_S, 0.02)

    def _write(self, name: str, content: bytes) -> None:
        partial = self.path / f"{name}.partial"
        partial.write_bytes(content)
        partial.replace(self.path / name)


class FolderSamples:
    """The `SampleStore` of a watched script. The agent masks what it finds."""

    def __init__(self, folder: WatchFolder) -> None:
        self._folder = folder

    def announce(self, step: int) -> None:
        """The agent names a sample by its step alone, so nothing has to be counted."""

    def open(self) -> Path:
        return self._folder.path / f"{os.getpid()}.capturing"

    def keep(self, file: Path, step: int) -> None:
        file.replace(self._folder.sample_file(step))

    def discard(self) -> None:
        self.open().unlink(missing_ok=True)


def _request_name(key: str) -> str:
    return f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.request"
