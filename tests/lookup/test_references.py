"""A run is named by a file, an id or a link, in every command that takes one."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from backspan.errors import InputError
from backspan.lookup.references import StoredReference, resolve
from support.archives import zip_of
from support.commands import backspan
from support.ranks import rank_trace

ID = "0123456789ab"


@pytest.mark.parametrize(
    ("text", "address", "rank"),
    [
        (ID, None, None),
        (f" {ID}\n", None, None),
        (f"localhost:8000/runs/{ID}", None, None),
        (f"http://host:8000/runs/{ID}", "http://host:8000", None),
        (f"https://host/tools/backspan/runs/{ID}/source?file=a/runs/b.py&rank=3#x", "https://host/tools/backspan", 3),
        (f"https://host/runs/runs/{ID}/?rank=0", "https://host/runs", 0),
        (f"https://host/backspan/api/v1/runs/{ID}/report?rank=12", "https://host/backspan", 12),
        (f"http://[::1]:8000/runs/{ID}/timeline?find={'x' * 5000}", "http://[::1]:8000", None),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_link_gives_the_service_with_its_prefix_the_run_and_the_rank(text, address, rank):
    assert resolve(text) == resolve(Path(text)) == StoredReference(ID, address, rank)


def test_a_file_comes_before_an_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(ID).touch()
    assert resolve(ID) == Path(ID)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nothing.json", "There is no file nothing.json"),
        (f"{ID}c", "There is no file"),
        ("http://host/#token=hunter2", "not to a page of a run"),
        (f"http://host/?next=/runs/{ID}", "not to a page of a run"),
        (f"http://host/runs/{ID}?rank=-1", "rank must be a whole number"),
    ],
)
def test_what_names_no_run_is_refused_and_a_token_in_it_is_not_repeated(text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        resolve(text)
    assert "hunter2" not in str(refusal.value)


@pytest.fixture(scope="module")
def ranks(service):
    traces = {f"rank{rank}.json": rank_trace(rank, slow=rank == 1) for rank in (0, 1)}
    return service.upload(zip_of(traces), project="references")["id"]


def answer(service, *args):
    done = backspan(*args, env=os.environ | {"BACKSPAN_SERVER": service.url})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_commands_take_an_id_or_a_link_with_its_rank(service, ranks):
    link = f"{service.url}/runs/{ranks}/ops?rank=1"
    assert answer(service, "report", "--json", ranks) == service.owner.get(f"/runs/{ranks}/report").json()
    assert [one["rank"] for one in answer(service, "report", "--json", link, ranks)] == [1, 0]
    assert answer(service, "report", "--json", "--rank", "0", link)["rank"] == 0
    assert answer(service, "report", "--json", "--no-source", link)["rank"] == 1
    replay = ["what-if", "--json", "--server", service.url, "--scale", "kernels=0.5", link]
    assert "Rank 1 cannot be replayed" in backspan(*replay).stderr
    replayed = service.owner.get(f"/runs/{ranks}/what-if", params={"scale": "kernels=0.5"}).json()
    assert answer(service, *replay, "--rank", "0") == replayed
    assert any(row["delta_us"] for row in answer(service, "compare", "--json", ranks, link)["phases"])


@pytest.mark.slow
def test_a_stored_run_gives_what_its_file_gives(service, run_file, tmp_path):
    stored = service.upload(run_file.read_bytes(), project="references")["id"]
    for options in (["--fit", "70%"], ["--peaks", "fp32=1,bandwidth=10"], ["--html", tmp_path / "run.html"]):
        of_service, of_file = (answer(service, "report", "--json", *options, run) for run in (stored, run_file))
        assert of_service == of_file


class _NeedsAToken(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("has_token", [True, False], ids=["a given token", "the owner's token"])
def test_no_token_goes_to_an_address_that_only_a_link_names(service, ranks, has_token):
    env = os.environ | {"BACKSPAN_SERVER": service.url} | ({"BACKSPAN_TOKEN": service.token} if has_token else {})
    with HTTPServer(("127.0.0.1", 0), _NeedsAToken) as other:
        other.asked, address = [], f"http://127.0.0.1:{other.server_port}/tools"
        threading.Thread(target=other.serve_forever, daemon=True).start()
        unknown, known = (backspan("report", f"{address}/runs/{run_id}", env=env) for run_id in (ID, ranks))
        other.shutdown()
    assert other.asked == [(f"/tools/api/v1/runs/{ID}", None)]
    assert (unknown.returncode, f"give --server {address} " in unknown.stderr) == (2, True)
    # The user's own service may have that address too.
    assert known.returncode == 0, known.stderr
