"""Masks the secrets in the rows and blobs that go into a backup, whichever release stored them."""

import itertools
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path, PurePosixPath

import msgspec

from backspan.masking.commands import mask_command
from backspan.masking.files import HEAD_BYTES, holds_credentials
from backspan.masking.run_files import masked_copy
from backspan.masking.text import mask_log, mask_source
from backspan.remote import job_code
from backspan.remote.edits import Edits, decode_edits
from backspan.server.jobs import secrets
from backspan.server.storage.blobs import Blobs
from backspan.server.storage.database import now
from backspan.server.storage.transfer import Row

_NOT_RESTARTED = "The job had not ended when the backup was made, and a backup holds no secrets. Submit it again."
# These formats quote every string, so an unquoted value in them is a variable or a number, and is left alone.
_QUOTING_SUFFIXES = (".py", ".jl", ".json", ".jsonl", ".ipynb", ".toml")


class Masker:
    """Masks one backup. Give it each table after the tables that it refers to, and the blobs last."""

    def __init__(self) -> None:
        self._known: dict[str, list[str]] = {}
        self._ended_jobs: set[str] = set()
        self._masked_runs: set[str] = set()
        self._masked_parts: set[str] = set()

    def rows(self, table: str, rows: Iterable[Row]) -> Iterable[Row]:
        if table == "log_chunks":
            return self._logs(rows)
        if table == "alert_destinations":
            return (row | {"address": None} for row in rows)
        if table == "alert_deliveries":
            # The service that was backed up goes on to send these, so a restored one would repeat them.
            return ()
        mask = {"jobs": self._job, "attempts": self._attempt, "parts": self._part}.get(table, self._of_run)
        return map(mask, rows)

    def blob(self, blobs: Blobs, name: str, scratch: Path) -> Path | None:
        """Return a local file to back up in the blob's place, or None if the blob needs no masking.

        Raise InputError if the blob cannot be checked for secrets.
        """
        kind, key, *rest = name.split("/")
        is_upload = key not in self._masked_parts if kind == "parts" else rest == ["upload"]
        if kind != "jobs" and (not is_upload or key in self._masked_runs):
            return None
        file, masked = blobs.fetch(blobs.root / name, scratch), scratch / "masked"
        if kind != "jobs":
            return masked_copy(file, scratch) or file
        content = file.read_bytes()
        masked.write_bytes(
            job_code.rewritten(content, _masked_file) if name.endswith(".zip") else _masked_edits(content)
        )
        return masked

    def _job(self, row: Row) -> Row:
        known = self._known[row["id"]] = secrets.values_in(row)
        output = {name: row[name] and mask_log(row[name], known) for name in ("error", "traceback")}
        clean = row | secrets.without_secrets(row)
        if clean == row or row["finished_at"]:
            return clean | output
        self._ended_jobs.add(row["id"])
        return clean | {"status": "failed", "error": _NOT_RESTARTED, "finished_at": now()}

    def _attempt(self, row: Row) -> Row:
        """End the lease of a job that the backup fails, since the lease's expiry would queue the job again."""
        return row | {"lease_until": None} if row["job_id"] in self._ended_jobs else row

    def _logs(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Join each job's chunks into one and mask that, since an earlier release could split a secret between two."""
        for job_id, group in itertools.groupby(rows, itemgetter("job_id")):
            chunks = list(group)
            yield chunks[-1] | {"text": mask_log("".join(one["text"] for one in chunks), self._known[job_id])}

    def _part(self, row: Row) -> Row:
        if row["run_id"] in self._masked_runs:
            self._masked_parts.add(row["blob_id"])
        return row

    def _of_run(self, row: Row) -> Row:
        if row.get("is_masked"):
            self._masked_runs.add(row["id"])
        if row.get("is_masked") or row.get("run_id") in self._masked_runs:
            return row
        summary = row.get("summary") or {}
        if command := summary.get("provenance", {}).get("command"):
            summary["provenance"]["command"] = mask_command(command)
        for holder in (*summary.get("findings", []), row.get("details") or {}):
            if holder.get("source"):
                holder["source"] = mask_source(holder["source"])
        return row | {"text": mask_source(row["text"])} if "text" in row else row


def _masked_file(name: str, content: bytes) -> bytes | None:
    """Return one of a job's files with its secrets masked, or None if it is a file of credentials."""
    path = PurePosixPath(name)
    if holds_credentials(path, content[:HEAD_BYTES]):
        return None
    if not job_code.is_text(content):
        return content
    mask = mask_source if path.suffix in _QUOTING_SUFFIXES else mask_log
    return mask(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _masked_edits(content: bytes) -> bytes:
    edits = decode_edits(content)
    base, new = ({path: mask_source(text) for path, text in texts.items()} for texts in (edits.base, edits.new))
    return msgspec.json.encode(Edits(base, new))
