"""The `backspan capture` command."""

import re
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from backspan.cli import parameters as p
from backspan.errors import CommandError, InputError

if TYPE_CHECKING:
    from backspan.remote.client import Client

_LIVE = ("running", "silent")


def capture(
    job: Annotated[
        str | None, typer.Argument(help="A watched job's id, link or name.", show_default="the only one that runs")
    ] = None,
    server: p.Server = p.DEFAULT_SERVER,
    token: p.Token = None,
    wait: Annotated[bool, typer.Option(help="Wait for the capture, and print its run's link.")] = True,
    as_json: p.AsJson = False,
) -> None:
    """Capture a watched job now, on all of its ranks at the same step."""
    from backspan.remote.client import Client
    from backspan.render.terminal.console import print_json

    client = Client(server, token)
    watch_id = _find(client, job)
    known = {one["step"] for one in client.get(f"/watches/{watch_id}")["summary"]["captures"]} if wait else set()
    request = client.post(f"/watches/{watch_id}/captures")
    when = "its next step" if request["step"] is None else f"step {request['step']:,}"
    print(f"The job will be captured at {when}: {client.url}/watches/{watch_id}", file=sys.stderr)
    result = _await(client, watch_id, request["step"], known) if wait else {"step": request["step"], "run_id": None}
    if as_json:
        print_json({"watch_id": watch_id, **result})
    elif wait:
        print(f"Run: {client.url}/runs/{result['run_id']}")


def _find(client: "Client", job: str | None) -> str:
    from backspan.render.terminal.text import plain

    if job and (found := re.fullmatch(r"(?:.*/watches/)?([0-9a-f]{16})(?:[/?#].*)?", job)):
        return found[1]
    listed = client.get("/watches", q=(job or "")[:200], limit=500)["items"]
    named = [one for one in listed if job in (None, one["name"])]
    live = [one for one in named if one["state"] in _LIVE]
    if len(live) == 1:
        return str(live[0]["id"])
    if not live:
        raise InputError(f"No watched job{f' named {job!r}' if job else ''} is running on {client.url}.")
    choices = ", ".join(f"{one['id']} ({plain(one['project'])}/{plain(one['name'])})" for one in live[:10])
    raise InputError(f"Several watched jobs are running. Name one by its id: {choices}")


def _await(client: "Client", watch_id: str, step: int | None, known: set[int]) -> dict[str, Any]:
    from backspan.render.terminal.text import plain

    ended_s = None
    while True:
        summary = client.get(f"/watches/{watch_id}")["summary"]
        new = (one for one in summary["captures"] if one["step"] not in known and one["reason"] == "requested")
        ours = next(new if step is None else (one for one in summary["captures"] if one["step"] == step), None)
        if ours and ours["run_id"] and not ours["is_running"]:
            client.wait_for_run(ours["run_id"])
            return {"step": ours["step"], "run_id": ours["run_id"]}
        ended_s = None if summary["state"] in _LIVE else ended_s or time.monotonic()
        problem = ours["problem"] if ours and ours["ranks"] == 0 and not ours["is_running"] else None
        # A job that has just ended may still be uploading.
        if problem or (ended_s and time.monotonic() - ended_s > 15):
            raise CommandError("job", f"No capture was taken. {plain(problem or 'The job is no longer running.')}")
        time.sleep(0.5)
