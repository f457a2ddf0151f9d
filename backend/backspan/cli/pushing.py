"""Uploads files and folders to a service."""

import contextlib
import hashlib
import json
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from backspan.cli import parameters as p
from backspan.cli.progress import showing_progress
from backspan.cli.units import plain
from backspan.errors import InputError

if TYPE_CHECKING:
    from backspan.client import Client


def push(
    files: p.Files,
    server: p.Server = p.DEFAULT_SERVER,
    token: p.Token = None,
    project: p.Project = "default",
    name: p.Name = None,
    tags: p.Tags = None,
    notes: p.Notes = "",
    commit: Annotated[str | None, typer.Option(help="The git commit, for a trace that does not say.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait until the server has read each file.")] = True,
    as_json: p.AsJson = False,
    one_run: Annotated[bool, typer.Option("--one-run", help="Take the files as the ranks of one run.")] = False,
    branch: Annotated[str | None, typer.Option(help="The git branch, for a file that does not say.")] = None,
) -> None:
    """Upload run files or traces. Pushing a file again with the same options makes no second run."""
    from backspan.client import Client
    from backspan.importers import declared_ranks

    if missing := [path for path in files if not (path.is_file() or path.is_dir())]:
        raise InputError(f"There is no file {missing[0]}.")
    if not one_run and declared_ranks(files):
        print("These are ranks of one job, and each becomes a run. --one-run joins them.", file=sys.stderr)
    client = Client(server, token)
    given = {"project": project, "name": name, "tag": tags, "notes": notes, "git_commit": commit, "git_branch": branch}
    runs, problems = [], []
    for paths in [files] if one_run else [[path] for path in files]:
        path = paths[0] if len(paths) == 1 else Path(os.path.commonpath([one.absolute() for one in paths]))
        path = paths[0] if path == Path(path.anchor) else path
        filename = os.fsencode(Path(os.path.normpath(path.absolute())).name).decode(errors="replace")
        params = {key: value for key, value in {**given, "filename": filename}.items() if value}
        try:
            runs.append(_upload(client, paths, params, wait))
        except (InputError, OSError) as error:
            problems.append(f"{path}: {error}")
            continue
        if runs[-1]["status"] == "failed":
            problems.append(f"{path}: {runs[-1]['error']}")
        else:
            print(f"{filename}: {client.url}/runs/{runs[-1]['id']}", file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json.dumps(runs))
    if problems:
        raise InputError("\n".join(problems))


def _upload(client: "Client", paths: list[Path], params: dict[str, Any], wait: bool) -> Any:
    with _as_one_file(paths) as file:
        run_id = client.upload("/runs", file, params=params, headers={"Idempotency-Key": _digest(file, params)})
    with showing_progress(f"The server is reading {plain(params.get('filename', ''))}") as progress:
        return client.wait_for_run(run_id, lambda: not wait, progress)


@contextlib.contextmanager
def _as_one_file(paths: list[Path]) -> Iterator[Path]:
    """Of a folder only the traces are sent. The same traces always give the same bytes."""
    from backspan.importers import open_run

    if len(paths) == 1 and not paths[0].is_dir():
        yield paths[0]
        return
    with tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
        archive_path = Path(scratch, "traces.zip")
        with open_run(paths) as run, zipfile.ZipFile(archive_path, "w") as archive:
            for warning in run.warnings:
                print(f"Warning: {plain(warning)}", file=sys.stderr)
            for source in (source for rank in run.ranks for source in rank.sources):
                member = zipfile.ZipInfo(source.name.encode(errors="replace").decode().lstrip("/"))
                member.compress_type = zipfile.ZIP_DEFLATED if source.name.endswith(".json") else zipfile.ZIP_STORED
                with source.open() as content, archive.open(member, "w", force_zip64=True) as stored:
                    shutil.copyfileobj(content, stored)
        yield archive_path


def _digest(path: Path, params: object) -> str:
    digest = hashlib.sha256(json.dumps(params, sort_keys=True).encode())
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
