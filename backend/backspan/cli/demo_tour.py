"""Fills the demo's dashboard: it profiles the bundled examples as jobs, and then watches a longer script."""

import atexit
import os
import subprocess
import sys

from backspan.cli.remote import follow_job
from backspan.packaged.examples import list_examples
from backspan.packaged.folders import bundled
from backspan.remote.client import Client

_PROJECT = "demo"
_COMPARED = ("interpolation-slow", "interpolation-fixed")


def give_tour(client: Client) -> None:
    """Print a link to each result as it appears. One thing runs at a time, so that none disturbs another."""
    runs = _profile_examples(client)
    if runs.keys() >= set(_COMPARED):
        _show("Did the fix work?", f"{client.url}/compare?runs={','.join(runs[name] for name in _COMPARED)}")
    _watch_long_job(client)


def _show(title: str, result: str) -> None:
    print(f"  {title} {result}", flush=True)


def _profile_examples(client: Client) -> dict[str, str]:
    """Return the id of each example's run, by its name."""
    examples = [one for one in list_examples() if not one.bench]
    common = {"project": _PROJECT, "tags": ["example"]}
    jobs = [
        client.post("/jobs", {**common, "name": one.name, "target": one.file, "script": one.script, "args": one.args})
        for one in examples
    ]
    print(f"Profiling {len(jobs)} examples. Their runs appear in the dashboard as they finish.", flush=True)
    runs = {}
    for example, queued in zip(examples, jobs, strict=True):
        job = follow_job(client, queued["id"], show_log=False)
        if job["status"] == "succeeded":
            runs[example.name] = job["run_id"]
        _show(f"{example.title}:", f"{client.url}/runs/{job['run_id']}" if example.name in runs else job["error"])
    return runs


def _watch_long_job(client: Client) -> None:
    print("Watching a longer job for 40 s. Follow it live, and try Capture now.", flush=True)
    command = [sys.executable, "-m", "backspan", "watch", "--server", client.url, "--project", _PROJECT, "long_job.py"]
    # A token in the environment is for another service. With none, the command takes the owner's.
    variables = {name: value for name, value in os.environ.items() if name != "BACKSPAN_TOKEN"}
    with subprocess.Popen(command, cwd=bundled("examples"), env=variables, stdout=subprocess.DEVNULL) as script:
        atexit.register(script.terminate)
