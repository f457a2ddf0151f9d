"""Uploads local files, folders and spools to a service, for `backspan push`."""

import contextlib
import hashlib
import json
import os
import shutil
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from backspan.cli.progress import showing_progress
from backspan.errors import InputError
from backspan.importers.runs import open_run
from backspan.masking.run_files import masked_copy
from backspan.remote.client import Client, ServerError
from backspan.render.terminal.text import plain
from backspan.uploader.delivery import deliver, upload
from backspan.uploader.destination import address_of
from backspan.uploader.spool import Spool


@dataclass
class Pusher:
    """Uploads runs and prints their links. A failed upload is added to `problems`, and does not stop the others."""

    client: Client
    # The query parameters that the user set for every run, such as its project and tags.
    labels: dict[str, Any]
    wait: bool
    links_to_stderr: bool
    # The service's record of each uploaded run.
    runs: list[Any] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # Whether a problem was that the service refused an upload or could not be reached.
    met_server_error: bool = False

    def push_spool(self, folder: Path, *, include_other_servers: bool, keep_projects: bool) -> None:
        """Upload a spool's entries. All are sent before any is awaited, so that a run is read with all its ranks."""
        try:
            for run_id, filename in self._send_entries(Spool(folder), include_other_servers, keep_projects).items():
                self._await_run(run_id, filename, folder / filename)
        except (InputError, OSError) as error:
            self.problems.append(f"{folder}: {error}")

    def push_files(self, paths: list[Path], group_params: dict[str, Any], *, keep_source: bool) -> None:
        """Upload the files as one run."""
        path = paths[0] if len(paths) == 1 else Path(os.path.commonpath([one.absolute() for one in paths]))
        path = paths[0] if path == Path(path.anchor) else path
        filename = os.fsencode(Path(os.path.normpath(path.absolute())).name).decode(errors="replace")
        params = {**self.labels, **group_params, **({"filename": filename} if filename else {})}
        try:
            with _as_one_file(paths) as file, tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
                sent = (None if keep_source else masked_copy(file, Path(scratch), keep_source=False)) or file
                run_id = upload(
                    self.client, sent, params, _idempotency_key(sent, {"project": "default", **params}), _warn
                )
            self._await_run(run_id, filename, path)
        except (InputError, OSError) as error:
            self.met_server_error |= isinstance(error, ServerError)
            self.problems.append(f"{path}: {error}")

    def _await_run(self, run_id: str, filename: str, path: Path) -> None:
        with showing_progress(f"The server is reading {plain(filename)}") as progress:
            run = self.client.wait_for_run(run_id, lambda _: not self.wait, progress)
        self.runs.append(run)
        if run["status"] != "processing" and run["error"]:
            self.problems.append(f"{path}: {run['error']}")
        if run["status"] != "failed":
            stream = sys.stderr if self.links_to_stderr else sys.stdout
            print(f"{filename}: {self.client.url}/runs/{run_id}", file=stream)

    def _send_entries(self, spool: Spool, include_other_servers: bool, keep_projects: bool) -> dict[str, str]:
        """Send and remove the spool's entries. Return a file name for the id of each run that they made."""
        spool.remove_abandoned()
        entries = spool.entries()
        if not entries:
            print(f"Nothing waits in {spool.folder}.", file=sys.stderr)
        sent: dict[str, str] = {}
        count_by_other_server: Counter[str] = Counter()
        for index, entry in enumerate(entries):
            try:
                metadata = entry.metadata()
                if metadata.server != address_of(self.client.url) and not include_other_servers:
                    count_by_other_server[metadata.server] += 1
                    continue
                params = metadata.params | self.labels
                if keep_projects and "project" in metadata.params:
                    params["project"] = metadata.params["project"]
                if run_id := deliver(self.client, entry, params, _warn):
                    if entry.is_watch_report:
                        print(f"A watched job's last report: {self.client.url}/watches/{run_id}", file=sys.stderr)
                    else:
                        sent.setdefault(run_id, plain(str(metadata.params.get("filename", entry.key))))
                    entry.remove()
            except (InputError, OSError) as error:
                self.met_server_error |= isinstance(error, ServerError)
                if isinstance(error, ServerError) and error.status in (None, 401):
                    self.problems.append(
                        f"{error} {len(entries) - index} of the samples in {spool.folder} were not sent."
                    )
                    break
                if not entry.is_gone:
                    self.problems.append(f"{entry.folder} is kept: {error}")
        self.problems += [
            f"{count} of the samples in {spool.folder} were meant for {plain(server)}. Name their server with --server."
            for server, count in count_by_other_server.items()
        ]
        return sent


def _warn(message: str) -> None:
    print(f"Warning: {plain(message)}", file=sys.stderr)


@contextlib.contextmanager
def _as_one_file(paths: list[Path]) -> Iterator[Path]:
    """Yield the file to upload: a single file as it is, or else a zip of the traces among the paths.

    The same traces always give the same bytes, so that the server recognises a repeated push.
    """
    if len(paths) == 1 and not paths[0].is_dir():
        yield paths[0]
        return
    with tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
        archive_path = Path(scratch, "traces.zip")
        with open_run(paths) as run, zipfile.ZipFile(archive_path, "w") as archive:
            for warning in run.warnings:
                _warn(warning)
            for source in (source for rank in run.ranks for source in rank.sources):
                member = zipfile.ZipInfo(source.name.encode(errors="replace").decode().lstrip("/"))
                member.compress_type = zipfile.ZIP_DEFLATED if source.name.endswith(".json") else zipfile.ZIP_STORED
                with source.open() as content, archive.open(member, "w", force_zip64=True) as stored:
                    shutil.copyfileobj(content, stored)
        yield archive_path


def _idempotency_key(path: Path, params: object) -> str:
    digest = hashlib.sha256(json.dumps(params, sort_keys=True).encode())
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
