"""Where the profiled code comes from. Importable without torch."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Subject:
    """What is being profiled. `home` is the folder of its code."""

    name: str
    command: list[str]
    home: Path


@dataclass(frozen=True)
class Checkout:
    root: Path
    commit: str | None
    dirty: bool


def find_checkout(folder: Path) -> Checkout | None:
    """Describe the git checkout that holds `folder`, if there is one."""

    def git(*args: str) -> str | None:
        try:
            done = subprocess.run(
                ["git", "--no-optional-locks", *args], cwd=folder, capture_output=True, timeout=10, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return done.stdout.decode(errors="replace").strip()

    root = git("rev-parse", "--show-toplevel")
    if not root:
        return None
    changes = git("status", "--porcelain", "--untracked-files=no")
    return Checkout(Path(root), git("rev-parse", "--verify", "HEAD"), bool(changes))
