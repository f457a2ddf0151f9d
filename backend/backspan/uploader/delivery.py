"""Uploads one file or one spool entry, for the background sender and for `backspan push`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from backspan.errors import InputError
from backspan.remote.client import Client, ServerError
from backspan.uploader.spool import SpoolEntry

_GROUP_PARAMS = ("group", "rank", "world_size")
_REFUSAL_STATUSES = (400, 413, 415, 422)


def upload(client: Client, file: Path, params: dict[str, Any], key: str, warn: Callable[[str], None]) -> str:
    """Upload a file and return the run's id. A rank that cannot join its group's run becomes a run of its own."""
    try:
        return client.upload("/runs", file, params=params, headers={"Idempotency-Key": key})
    except ServerError as error:
        if error.status != 409 or "group" not in params:
            raise
        alone = {name: value for name, value in params.items() if name not in _GROUP_PARAMS}
        run_id = upload(client, file, alone, f"{key}-alone", warn)
        warn(f"Rank {params.get('rank')} of {params['group']} became a run of its own. {error}")
        return run_id


def deliver(client: Client, entry: SpoolEntry, params: dict[str, Any], warn: Callable[[str], None]) -> str | None:
    """Upload a spool entry and return the id of its run or watch, or None if another process sent it first.

    The caller removes the entry. An entry that the server refuses for good is marked as refused.
    """
    try:
        if entry.is_watch_report:
            with entry.file_to_send().open("rb") as report:
                return str(client.send_watch_report(report, params.get("project"))["id"])
        try:
            return upload(client, entry.file_to_send(), params, entry.key, warn)
        except FileNotFoundError:
            # Another process has just replaced the file by its compressed form.
            return upload(client, entry.file_to_send(), params, entry.key, warn)
    except (InputError, OSError) as error:
        if entry.is_gone:
            return None
        if is_refusal(error):
            entry.mark_refused(str(error))
        raise


def is_refusal(error: Exception) -> bool:
    """Return whether the entry itself is at fault, so that neither a retry nor another token would help."""
    return error.status in _REFUSAL_STATUSES if isinstance(error, ServerError) else isinstance(error, InputError)
