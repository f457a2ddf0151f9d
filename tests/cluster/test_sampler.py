"""`backspan.profile(every=N)`, in this process."""

import io
import itertools
import sys
import threading
import time
import zipfile

import pytest
import torch
from torch.autograd.profiler import record_function

import backspan
from backspan.capture import session
from backspan.capture.lines.labels import LabelRegistry
from backspan.capture.session import Session
from backspan.capture.steps.profiler_window import ProfilerWindow
from backspan.capture.steps.warmup import Warmup
from backspan.capture.watching.recorder import StepRecorder
from backspan.errors import InputError
from support.cluster import ready_runs, train
from support.commands import until
from support.reports import assert_adds_up

# With these options a sample takes 6 steps.
SHORT = {"warmup": 2, "baseline": 1, "steps": 1, "detail": 1}


def hooks():
    return (
        sys.gettrace(),
        threading.Thread.start,
        record_function.__enter__,
        torch.autograd._engine_run_backward,
        dict(torch.nn.modules.module._global_forward_pre_hooks),
        torch.autograd._profiler_enabled(),
        Session.running,
    )


def notes(uploads):
    return [upload.params["notes"] for upload in uploads]


@pytest.mark.slow
def test_samples_form_a_series_and_nothing_is_hooked_between_them(service, tmp_path):
    bare, hooked = hooks(), []
    options = {"server": service.url, "token": service.token, "project": "sampled", "name": "mlp", **SHORT}
    with backspan.profile(tmp_path / "kept.backspan", every=10, **options) as profile:
        losses = train(23, lambda: (hooked.append(hooks() != bare), profile.step()))
    assert (losses, hooks()) == (train(23, lambda: None), bare)
    assert hooked == ([True] * 6 + [False] * 4) * 2 + [True] * 3
    runs = ready_runs(service, "sampled", 2)
    assert [(run["name"], run["notes"]) for run in runs] == [("mlp", f"The sample from step {n}.") for n in (0, 10)]
    assert sorted(path.name for path in tmp_path.glob("kept*")) == ["kept.step0.backspan", "kept.step10.backspan"]
    report = profile.report()
    assert {row.file.rpartition("/")[2] for row in report.lines if row.file} <= {"cluster.py", "test_sampler.py"}
    assert_adds_up(report)


def test_a_short_loop_gives_one_compressed_sample_and_no_local_file(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with backspan.profile(every=1000) as profile:
        train(3, profile.step)
    with zipfile.ZipFile(io.BytesIO(server.received(1)[0].body)) as run_file:
        assert {member.compress_type for member in run_file.infolist()} == {zipfile.ZIP_DEFLATED}
        assert b"before the capture was complete" in run_file.read("manifest.json")
    assert [path.name for path in tmp_path.iterdir()] == ["spool"]
    with pytest.raises(InputError, match="only if `out` names a file"):
        profile.report()


def test_a_server_in_the_environment_does_not_make_a_plain_profile_upload(server, spool, tmp_path):
    with backspan.profile(tmp_path / "plain.backspan", **SHORT) as profile:
        train(7, profile.step)
    assert (profile.path.exists(), spool.folder.exists()) == (True, False)


@pytest.mark.parametrize(
    ("owner", "name", "nth"),
    [
        (ProfilerWindow, "start", 1),
        (ProfilerWindow, "start", 3),
        (ProfilerWindow, "stop", 2),
        (LabelRegistry, "id_of", 1),
        (LabelRegistry, "id_of", 30),
        (LabelRegistry, "note_module", 1),
        (Warmup, "note", 1),
        (session, "write_run_file", 1),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)).rpartition(".")[2],
)
def test_a_capture_that_fails_costs_only_its_sample(server, spool, monkeypatch, caplog, owner, name, nth):
    original, calls, bare = getattr(owner, name), [], hooks()

    def failing(*args, **kwargs):
        calls.append(None)
        if len(calls) == nth:
            raise RuntimeError("planted")
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, failing)
    with backspan.profile(every=8, **SHORT) as profile:
        losses = train(15, profile.step)
    assert (losses, hooks()) == (train(15, lambda: None), bare)
    assert "The sample at step 0 was lost. RuntimeError: planted" in caplog.text
    assert notes(server.received(1)) == ["The sample from step 8."]
    until(lambda: len(list(spool.folder.iterdir())) == 1, "the spool to empty")


@pytest.mark.parametrize(
    ("wait", "told"),
    [(4, "step 8 was skipped"), (7, "step 8 was skipped"), (11, "step 8 was lost. Another profiler started")],
    ids=["recording", "warming up", "starting later"],
)
def test_another_profiler_comes_first(server, caplog, wait, told):
    calls = []

    def count_calls(done):
        calls.append(sum(event.name == "aten::addmm" for event in done.events()))

    schedule = torch.profiler.schedule(wait=wait, warmup=2, active=2, repeat=1)
    theirs = torch.profiler.profile(schedule=schedule, on_trace_ready=count_calls)
    with theirs, backspan.profile(every=8, **SHORT) as ours:
        train(23, lambda: (ours.step(), theirs.step()))
    assert (calls, told in caplog.text) == ([2], True)
    until(lambda: "The sample from step 16." in notes(server.uploads), "the next sample")


def test_the_scripts_own_exception_comes_through(server):
    bare = hooks()

    def sample_and_fail():
        with backspan.profile(every=8, **SHORT) as profile:
            train(12, profile.step)
            torch.ones(2) @ torch.ones(3)

    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        sample_and_fail()
    assert (hooks(), notes(server.received(1))) == (bare, ["The sample from step 0."])


@pytest.mark.parametrize("every", [0, 2.5])
def test_a_bad_interval_is_refused_before_training_starts(every):
    with pytest.raises(InputError, match="every must be a whole number"):
        backspan.profile(every=every)


def test_a_sampled_loop_is_watched_and_summed_up(server, capsys):
    steps = itertools.count()

    def stall_and_step():
        time.sleep(0.2 * (next(steps) % 20 == 10))
        profile.step()

    with backspan.profile(every=1000, name="stalling", **SHORT) as profile:
        train(200, stall_and_step)
    (stall,) = (one for one in profile.summary().findings if one.kind == "periodic_stall")
    assert (stall.function, stall.source.startswith("time.sleep")) == ("stall_and_step", True)
    assert "stalling ended after 200 steps" in capsys.readouterr().err
    last = until(lambda: [one for one in server.reports if one["status"]["ending"]], "the last report")[0]
    assert (last["status"]["steps"]["count"], server.received(1)[0].params["watch"]) == (200, last["key"])


def test_a_watch_that_fails_leaves_training_alone(server, monkeypatch, caplog):
    monkeypatch.setattr(StepRecorder, "_read_memory", lambda self, now_s: self.steps > 2 and 1 / 0)
    bare, left = hooks(), []
    with backspan.profile(every=8, **SHORT) as profile:
        losses = train(20, lambda: (profile.step(), left.append(hooks() == bare)))
    assert (losses, left[-1]) == (train(20, lambda: None), True)
    assert "Watching has stopped, and training goes on. ZeroDivisionError" in caplog.text
    assert "Watching stopped" in profile.summary().warnings[0]
