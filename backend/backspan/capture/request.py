"""The two files through which a launcher and the captured process talk. Importable without torch."""

import json
import signal
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from backspan.capture.options import Options, Target
from backspan.capture.own_imports import CodeRoots
from backspan.capture.processes.turns import TurnPlan

# The run file, in a process's folder, that stands in for the one that it could not write if the system killed it.
RESCUE_FILE = "last-known.backspan"
Ending = Literal["ended", "failed", "was interrupted", "was stopped"]


@dataclass(frozen=True)
class Request:
    target: Target
    options: Options
    out: str
    seed: int | None = 0
    # Set if this process takes turns with another.
    baton: TurnPlan | None = None
    # Set if the other variant's code lies in another folder.
    roots: CodeRoots | None = None

    def write(self, folder: Path) -> None:
        """Write the request, and remove any outcome that an earlier process left in the folder."""
        for name in ("outcome.json", RESCUE_FILE):
            (folder / name).unlink(missing_ok=True)
        (folder / "request.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> "Request":
        fields = json.loads((folder / "request.json").read_text())
        fields["target"], fields["options"] = Target(**fields["target"]), Options(**fields["options"])
        fields["baton"] = TurnPlan(*fields["baton"]) if fields.get("baton") else None
        fields["roots"] = CodeRoots(*fields["roots"]) if fields.get("roots") else None
        return cls(**fields)


@dataclass(frozen=True)
class Outcome:
    """How a captured process ended. `failed` is the script's own error, and `refused` means that no run was made."""

    status: Literal["done", "failed", "refused"]
    message: str = ""
    traceback: str = ""
    wrote_run: bool = False
    ending: Ending = "ended"
    # Whether SIGKILL ended the process, as it does when the system runs out of memory.
    killed: bool = False
    # The rank that the message is about.
    rank: int | None = None
    lacked_memory: bool = False

    @classmethod
    def of_exit(cls, returncode: int) -> "Outcome":
        """Describe a process that recorded no outcome, from its exit status."""
        if returncode >= 0:
            return cls("failed", f"The script's process exited with status {returncode} before a run was written.")
        killed = returncode == -signal.SIGKILL
        hint = " The system may have run out of memory." if killed else ""
        message = f"The script was killed by signal {-returncode} ({signal.strsignal(-returncode)}).{hint}"
        return cls("failed", message, killed=killed)

    def write(self, folder: Path) -> None:
        partial = folder / "outcome.partial"
        partial.write_text(json.dumps(asdict(self)))
        partial.replace(folder / "outcome.json")

    @classmethod
    def read(cls, folder: Path) -> "Outcome | None":
        path = folder / "outcome.json"
        return cls(**json.loads(path.read_text())) if path.exists() else None
