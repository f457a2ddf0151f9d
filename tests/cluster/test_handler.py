"""`trace_handler` and the sender behind it, in this process."""

import gzip
import json
import warnings
from pathlib import Path

import pytest
import torch

import backspan
from backspan.uploader.destination import Destination
from backspan.uploader.spool import TRACE, EntryMetadata
from support.cluster import ready_runs, spooled, train
from support.commands import until


def run_cycles(handler, count=1):
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=2, repeat=count)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=handler, acc_events=True) as profiler:
        return train(3 * count, profiler.step)


@pytest.mark.slow
def test_cycles_form_a_series_and_the_folder_gets_what_tensorboard_would_write(service, spool, tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    (logs / "old.1.pt.trace.json").write_text("{}")
    options = {"server": service.url, "token": service.token, "project": "cycles", "name": "mlp", "tags": ["a", "b"]}
    run_cycles(backspan.trace_handler(str(logs), "worker0", True, **options), 2)
    runs = ready_runs(service, "cycles", 2)
    assert [(run["name"], sorted(run["tags"])) for run in runs] == [("mlp", ["a", "b"])] * 2
    assert runs[0]["hardware"] == runs[1]["hardware"] is not None
    assert service.owner.get(f"/runs/{runs[0]['id']}/report").json()["steps"]["count"] == 2
    until(lambda: not spool.entries() and len(list(logs.glob("*.json"))) == 1, "the spool to empty")
    kept = sorted(logs.glob("worker0.*.pt.trace.json.gz"))
    assert [bool(json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]) for path in kept] == [True, True]
    assert sorted(logs.iterdir()) == [logs / "old.1.pt.trace.json", *kept]


def test_a_busy_server_gets_the_same_upload_again_until_it_takes_it(server, spool, monkeypatch, caplog):
    server.statuses = [503, 503, 429, 507, 202]
    monkeypatch.setenv("BACKSPAN_TOKEN", "secret")
    monkeypatch.setenv("BACKSPAN_PROJECT", "vision")
    run_cycles(backspan.trace_handler(server=f"{server.url}/backspan/"))
    uploads = server.received(5)
    assert len({(upload.headers["Idempotency-Key"], upload.body) for upload in uploads}) == 1
    last = uploads[-1]
    assert (last.path, last.params["project"]) == ("/backspan/api/v1/runs", "vision")
    assert last.headers["Authorization"] == "Bearer secret"
    until(lambda: not spool.entries(), "the spool to empty")
    assert caplog.text.count("Answer 503") == 1


def test_a_refused_token_keeps_the_sample_and_is_not_written_down(server, spool, caplog):
    server.statuses = [401]
    run_cycles(backspan.trace_handler(token="secret"))
    server.received(2)
    (entry,) = spool.entries()
    assert not entry.is_refused
    assert not any(b"secret" in file.read_bytes() for file in entry.folder.iterdir())
    assert "Answer 401" in caplog.text
    assert "secret" not in caplog.text


def test_a_refused_file_is_kept_and_holds_up_no_other(server, spool, caplog):
    server.statuses = [413, 202]
    run_cycles(backspan.trace_handler(), 2)
    first, second = server.received(2)
    until(lambda: len(spool.entries()) == 1, "the second to be removed")
    (entry,) = spool.entries()
    assert (entry.is_refused, entry.file_to_send().read_bytes()) == (True, first.body)
    assert first.body != second.body
    assert f"is kept in {entry.folder}" in caplog.text


def test_a_rank_that_its_run_cannot_take_is_sent_again_alone(server, monkeypatch):
    server.statuses = [409, 202]
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    run_cycles(backspan.trace_handler(group="job", name="mlp"))
    joined, alone = server.received(2)
    assert [joined.params.pop(key) for key in ("group", "rank", "world_size")] == ["job/mlp/trace-3", "1", "2"]
    assert (alone.params, alone.body) == (joined.params, joined.body)


def test_profilers_whose_steps_count_from_zero_again_get_new_groups(server, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("BACKSPAN_GROUP", "long\n" * 100)
    for _ in range(2):
        run_cycles(backspan.trace_handler())
    run_cycles(backspan.trace_handler(group=False))
    first, second, apart = (upload.params.get("group") for upload in server.received(3))
    assert (first != second, len(first) <= 200, first.isprintable(), apart) == (True, True, True, None)


def test_a_full_spool_drops_new_samples_only_while_the_server_is_away(server, spool, monkeypatch, caplog):
    old = spooled(spool.folder, "http://127.0.0.1:1", b"x" * 100_000, project="default")
    monkeypatch.setenv("BACKSPAN_SPOOL_MAX_BYTES", "100000")
    server.statuses = [503, 202]
    handler = backspan.trace_handler()
    run_cycles(handler)
    until(lambda: "A sample was dropped" in caplog.text, "the warning")
    assert spool.entries() == [old]
    run_cycles(handler)
    dropped, taken = server.received(2)
    assert dropped.body != taken.body


def test_a_later_job_sends_the_leftovers_of_its_own_server_and_project_only(server, spool):
    others = [
        spooled(spool.folder, "http://127.0.0.1:1", b"other server", project="vision"),
        spooled(spool.folder, server.url, b"other project", project="speech"),
    ]
    spooled(spool.folder, server.url, b"ours", project="vision")
    backspan.trace_handler(project="vision")
    until(lambda: spool.entries() == others, "ours to go")
    assert [gzip.decompress(upload.body) for upload in server.uploads] == [b"ours"]


def test_leftovers_that_name_no_project_wait_for_the_token_that_decides_it(server, spool):
    def leave(content, token):
        (draft := spool.draft(TRACE)).file.write_bytes(content)
        return draft.publish(EntryMetadata(server.url, {}, Destination.of(None, token, None, None).token_digest))

    theirs = leave(b"theirs", "bsp_speech")
    leave(b"ours", "bsp_vision")
    backspan.trace_handler(token="bsp_vision")
    until(lambda: spool.entries() == [theirs], "ours to go")
    assert [(gzip.decompress(upload.body), upload.params) for upload in server.uploads] == [(b"ours", {})]


def test_folders_that_cannot_be_written_lose_no_sample(server, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run_cycles(backspan.trace_handler(tmp_path / "file" / "logs", spool=tmp_path / "file" / "spool"))
    assert b"aten::addmm" in gzip.decompress(server.received(1)[0].body)
    assert "Cannot write to the spool" in caplog.text
    assert "could not be written to" in caplog.text


def test_bad_settings_are_logged_even_where_warnings_are_errors(spool, monkeypatch, caplog):
    monkeypatch.setenv("BACKSPAN_FLUSH_S", "soon")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        losses = run_cycles(backspan.trace_handler(server="http://127.0.0.1:port"), 3)
    assert losses == train(9, lambda: None)
    until(lambda: "is not a server's address" in caplog.text, "the warning")
    assert "BACKSPAN_FLUSH_S must be a number" in caplog.text
    assert len(spool.entries()) == 3


@pytest.mark.parametrize("written", [None, b'{"traceEvents": [{"name": "aten'])
def test_a_trace_that_torch_could_not_write_whole_is_not_sent(server, spool, caplog, written):
    class Profiler:
        step_num = 3

        def export_chrome_trace(self, path):
            if written:
                Path(path).write_bytes(written)

    backspan.trace_handler()(Profiler())
    assert "Is the disk full?" in caplog.text
    assert [path.name for path in spool.folder.iterdir()] == ["backspan-spool.txt"]
