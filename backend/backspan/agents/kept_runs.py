"""Keeps the run files and the output of the latest calls, outside the working tree."""

import re
import shutil
import tempfile
import time
from pathlib import Path

import platformdirs

from backspan.errors import InputError

MOST_KEPT = 50
_OWN_NAME = re.compile(r"\d{8}-\d{6}-\w{8}")


def new_run_folder() -> Path:
    """Make a folder that only this user can read, and remove the oldest ones."""
    parent = platformdirs.user_cache_path("backspan") / "agent-runs"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        earlier = sorted(folder for folder in parent.iterdir() if _OWN_NAME.fullmatch(folder.name))
        for folder in earlier[: 1 - MOST_KEPT]:
            shutil.rmtree(folder, ignore_errors=True)
        return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-", time.gmtime()), dir=parent))
    except OSError as error:
        raise InputError(f"Cannot keep runs in {parent}: {error.strerror}.") from error
