"""Runs a `backspan` command in a process of its own, which reports progress and can be cancelled."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import anyio
import msgspec

from backspan.errors import InputError
from backspan.masking.commands import secrets_in
from backspan.masking.text import mask_log

_PROGRESS_S = 1.0
_TRACEBACK_CHARS = 1500

Tell = Callable[[str], Awaitable[None]]


async def run_command(arguments: list[str], folder: Path, tell: Tell, log: Path | None = None) -> Any:
    """Return the JSON document of a command that runs in `folder`, or raise InputError with the cause of its failure.

    `tell` gets what the command is doing, every second. `log` gets its standard error, with the script's output.
    """
    if any("\0" in word for word in arguments):
        raise InputError("An argument holds a NUL character, which no command line can.")
    with tempfile.TemporaryDirectory(prefix="backspan-", ignore_cleanup_errors=True) as scratch:
        progress, answer = Path(scratch, "progress"), Path(scratch, "answer.json")
        with answer.open("wb") as stdout, log.open("wb") if log else contextlib.nullcontext() as stderr:
            # In a session of its own, it can still clean up after a client that kills the server's process group.
            process = await anyio.open_process(
                [sys.executable, "-m", "backspan.cli.supervised", str(progress), str(folder), *arguments],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                cwd=scratch,
                start_new_session=True,
            )
        try:
            while process.returncode is None:
                await tell(progress.read_text("utf-8") if progress.exists() else "working")
                with anyio.move_on_after(_PROGRESS_S):
                    await process.wait()
        finally:
            with anyio.CancelScope(shield=True):
                # This closes its standard input, which stops it, and waits until it has cleaned up.
                await process.aclose()
        return _document(answer, process.returncode, log, secrets_in(arguments, os.environ))


def _document(answer: Path, returncode: int, log: Path | None, secrets: list[str]) -> Any:
    where = f"\nThe script's output is in {log}." if log and log.stat().st_size else ""
    try:
        document = msgspec.json.decode(answer.read_bytes())
    except msgspec.DecodeError:
        raise InputError(f"Backspan's process ended with status {returncode} and no answer.{where}") from None
    if "error" not in document:
        return document
    error = document["error"]
    place = f"\nAt {error['file']}:{error['line']}." if error["file"] else ""
    traceback = mask_log(error["traceback"] or "", secrets)
    traceback = f"\n{'…' * (len(traceback) > _TRACEBACK_CHARS)}{traceback[-_TRACEBACK_CHARS:]}".rstrip()
    raise InputError(f"{mask_log(error['message'], secrets)}{place}{traceback}{where}")
