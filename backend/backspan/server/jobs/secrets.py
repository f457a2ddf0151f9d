"""A job's secrets. Only its worker is given them, and they are erased from its row when it ends."""

from collections.abc import Mapping
from typing import Any

from backspan.masking.commands import mask_command, mask_command_line, mask_word, secrets_in, split_line
from backspan.masking.text import mask_log, mask_source
from backspan.remote.revision_jobs import Bisection
from backspan.server.jobs.tables import JobRecord

# These columns may hold secrets. So may `error` and `traceback`, which quote the script's output.
COLUMNS = ("args", "env", "git_url", "capture")


def without_secrets(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the masked values of `COLUMNS`. The backup of an earlier release may have no `git_url`."""
    against = row["capture"].get("against")
    return {
        "args": mask_command(row["args"]),
        "env": dict.fromkeys(row["env"], ""),
        "capture": row["capture"] | ({"against": mask_command_line(against)} if against else {}),
        **({"git_url": mask_word(row["git_url"])} if row.get("git_url") else {}),
    }


def values_in(row: Mapping[str, Any]) -> list[str]:
    """Return the secret values that the script was given, and so may print."""
    commands = row["args"], split_line(row["capture"].get("against") or ""), [row.get("git_url") or ""]
    return [*(value for words in commands for value in secrets_in(words)), *secrets_in([], row["env"])]


def row_of(job: JobRecord) -> dict[str, Any]:
    return {name: getattr(job, name) for name in COLUMNS}


def mask_output(job: JobRecord, text: str) -> str:
    return mask_log(text, values_in(row_of(job))) if text else text


def masked_bisection(job: JobRecord, bisection: Bisection) -> dict[str, Any]:
    """Return the column's value. A skipped commit's reason quotes the script's error."""
    fields = bisection.model_dump()
    for tried in fields["tried"]:
        tried["reason"] = tried["reason"] and mask_output(job, tried["reason"])
    if (line := fields["line"]) and line["source"]:
        line["source"] = mask_source(line["source"]) if job.capture.get("keep_source", True) else None
    return fields


def erase(job: JobRecord) -> None:
    job.error = job.error and mask_output(job, job.error)
    job.traceback = job.traceback and mask_output(job, job.traceback)
    for name, value in without_secrets(row_of(job)).items():
        setattr(job, name, value)
