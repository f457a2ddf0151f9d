"""The `backspan push` command."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from backspan.cli import parameters as p
from backspan.errors import CommandError, InputError


def push(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE...", help="Run files, traces or spools. A folder or archive of traces is one run."
        ),
    ] = None,
    server: p.Server = p.DEFAULT_SERVER,
    token: p.Token = None,
    project: p.Project = None,
    name: p.Name = None,
    tags: p.Tags = None,
    notes: p.Notes = "",
    commit: Annotated[str | None, typer.Option(help="The git commit, for a trace that does not say.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait until the server has read each file.")] = True,
    as_json: p.AsJson = False,
    one_run: Annotated[bool, typer.Option("--one-run", help="Take the files as the ranks of one run.")] = False,
    branch: Annotated[str | None, typer.Option(help="The git branch, for a file that does not say.")] = None,
    spool: Annotated[bool, typer.Option("--spool", help="Send what waits in the default spool.")] = False,
    group: Annotated[str | None, typer.Option(help="Uploads with one group become the ranks of one run.")] = None,
    rank: Annotated[int | None, typer.Option(min=0, help="The file's rank in its group.")] = None,
    world_size: Annotated[int | None, typer.Option(min=1, help="How many ranks the group has.")] = None,
    no_source: p.NoSource = False,
) -> None:
    """Upload run files or traces. Pushing a file again with the same options makes no second run."""
    from backspan.cli.pushing import Pusher
    from backspan.importers.ranks import declared_ranks
    from backspan.remote.client import Client
    from backspan.uploader.spool import default_spool, is_spool

    if not files and not spool:
        raise InputError("Name the files to upload, or give --spool to send what waits in the default spool.")
    spools = [path for path in files or [] if is_spool(path)]
    files = [path for path in files or [] if path not in spools]
    spools += [default_spool()] if spool else []
    if spools and (one_run or group is not None):
        raise InputError("A spool's entries name their own runs, so --one-run and --group do not apply to it.")
    if spools and no_source:
        raise InputError("A spool's entries are sent as they are. Give `backspan.profile` source=False instead.")
    group_params = _group_params(group, rank, world_size, 1 if one_run else len(files))
    if missing := [path for path in files if not (path.is_file() or path.is_dir())]:
        raise InputError(f"There is no file {missing[0]}.")
    if files and not one_run and declared_ranks(files):
        print("These are ranks of one job, and each becomes a run. --one-run joins them.", file=sys.stderr)
    labels = {"project": project, "name": name, "tag": tags, "notes": notes, "git_commit": commit, "git_branch": branch}
    pusher = Pusher(Client(server, token), {key: value for key, value in labels.items() if value}, wait, as_json)
    # An entry that was spooled for another server goes to this one only if `--server` is on the command line.
    # Nor does a variable move it to another project.
    is_server_typed, is_project_typed = (
        getattr(context.get_parameter_source(option), "name", None) == "COMMANDLINE" for option in ("server", "project")
    )
    for folder in spools:
        pusher.push_spool(folder, include_other_servers=is_server_typed, keep_projects=not is_project_typed)
    for paths in [files] if one_run else [[path] for path in files]:
        pusher.push_files(paths, group_params, keep_source=not no_source)
    if as_json and (pusher.runs or not pusher.problems):
        print(json.dumps(pusher.runs))
    if pusher.problems:
        raise CommandError("server" if pusher.met_server_error else "input", "\n".join(pusher.problems), 2)


def _group_params(group: str | None, rank: int | None, world_size: int | None, uploads: int) -> dict[str, Any]:
    """Check `--group`, `--rank` and `--world-size` together, and return them as query parameters."""
    if group is None and rank is None and world_size is None:
        return {}
    if not group or rank is None:
        raise InputError("To join a run, give both --group and --rank.")
    if world_size is not None and rank >= world_size:
        raise InputError(f"Ranks count from 0, so --rank {rank} is not in a --world-size of {world_size}.")
    if uploads > 1:
        raise InputError(
            "--rank is the rank of one file. Push each rank by itself, or all with --one-run and no --group."
        )
    return {"group": group, "rank": rank, **({"world_size": world_size} if world_size else {})}
