"""Runs one command for `backspan mcp`: `python -m backspan.cli.supervised PROGRESS_FILE FOLDER COMMAND [ARGS...]`.

Standard input is a pipe to which the server never writes. It closes when the call is cancelled or the server has ended,
even by SIGKILL. The command then exits as on SIGTERM, which ends the script's processes and removes any checkout.
"""

import contextlib
import os
import signal
import sys
import threading
from pathlib import Path

from backspan.cli import capture_status
from backspan.cli.main import main


def _run(progress_file: Path, folder: str, arguments: list[str]) -> None:
    # Python was started in another folder, so that no file of the project hides one of Backspan's imports.
    os.chdir(folder)
    os.environ["PWD"] = folder
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    threading.Thread(target=_stop_when_closed, args=(lifeline,), daemon=True).start()
    capture_status.listeners.append(lambda text: _note(progress_file, text))
    sys.argv = ["backspan", *arguments]
    main()


def _stop_when_closed(lifeline: int) -> None:
    os.read(lifeline, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _note(progress_file: Path, text: str) -> None:
    with contextlib.suppress(OSError):
        progress_file.with_suffix(".partial").write_text(text, "utf-8", "replace")
        progress_file.with_suffix(".partial").replace(progress_file)


if __name__ == "__main__":
    _run(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
