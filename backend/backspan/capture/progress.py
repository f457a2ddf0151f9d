"""The file through which a capture tells its launcher how far it has come. Importable without torch."""

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

StageName = Literal[
    "starting", "compiling", "warm-up", "unprofiled", "profiled", "detail", "loader", "waiting", "writing"
]
# In a launcher's folder, a link to the folder of its first rank, whose progress is that of the run.
FIRST_RANK = "first-rank"
_NAME = "progress.json"


@dataclass(frozen=True)
class Progress:
    stage: StageName
    # The step of the stage that is running, from 1, and the number that the stage plans to take.
    step: int | None = None
    steps: int | None = None
    # When the capture expects to end, in seconds since the epoch.
    ends_at: float | None = None

    def write(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            partial = folder / f"{_NAME}.partial"
            partial.write_text(json.dumps(asdict(self)))
            partial.replace(folder / _NAME)

    @classmethod
    def read(cls, folder: Path) -> "Progress":
        """Return the latest progress. A process that has written none is still starting."""
        folder = folder / FIRST_RANK if (folder / FIRST_RANK).is_dir() else folder
        try:
            return cls(**json.loads((folder / _NAME).read_text()))
        except (OSError, ValueError, TypeError):
            return cls("starting")
