"""A bug in the capture costs the profile and never reaches training."""

import signal
import sys
import threading
from types import SimpleNamespace

import pytest
import torch

import backspan
from backspan.capture.autograd import inspector
from backspan.capture.hooks.guard import FailureGuard
from backspan.capture.hooks.listener import LoopListener
from backspan.capture.hooks.optimizers import OptimizerTracker
from backspan.capture.hooks.patches import Patches
from backspan.capture.hooks.torch_hooks import TorchHooks
from backspan.capture.lines.labels import LabelRegistry
from backspan.capture.session import Session
from support.commands import Script
from support.warm import warm_python

SHORT = {"warmup": 2, "baseline": 1, "steps": 1, "detail": 1}


def train(after_step=lambda: None):
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.5))
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for batch in torch.utils.data.DataLoader(torch.randn(8, 4)):
        loss = model(batch).square().sum()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        after_step()
    return losses


def installed_hooks():
    profiling = torch.autograd._profiler_enabled()
    return sys.gettrace(), threading.Thread.start, torch.autograd._engine_run_backward, profiling, Session.running


def fail(*args, **kwargs):
    raise RuntimeError("planted")


def assert_only_the_profile_is_lost(out):
    bare, in_each_step = installed_hooks(), []
    with (
        pytest.warns(UserWarning, match="failed with RuntimeError: planted"),
        backspan.profile(out, **SHORT) as profile,
    ):
        losses = train(lambda: (profile.step(), in_each_step.append(installed_hooks())))
    assert losses == train()
    assert in_each_step == [bare] * len(losses)
    assert (profile.path, out.exists()) == (None, False)


def test_training_goes_on_when_a_newly_added_callback_fails(tmp_path, monkeypatch):
    begin_backward, returned = TorchHooks._begin_backward, []

    def with_a_new_callback(hooks, roots):
        returned.append(hooks._listener.brand_new_callback())
        return begin_backward(hooks, roots)

    monkeypatch.setattr(Session, "brand_new_callback", fail, raising=False)
    monkeypatch.setattr(TorchHooks, "_begin_backward", with_a_new_callback)
    assert_only_the_profile_is_lost(tmp_path / "run")
    assert returned == [None]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Session, "graph_is_complete"),
        (Session, "fetching"),
        (OptimizerTracker, "made"),
        (OptimizerTracker, "stepped"),
        (LabelRegistry, "note_module"),
    ],
    ids=["callback", "callback in a range", "wrapper", "range", "trace function"],
)
@pytest.mark.slow
def test_training_goes_on_wherever_the_capture_fails(tmp_path, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, fail)
    assert_only_the_profile_is_lost(tmp_path / "run")


def test_a_failing_wrapper_runs_the_original_once_and_passes_on_its_errors():
    calls, failures = [], []
    library = SimpleNamespace(before=calls.append, after=lambda x: calls.append(x) or x, broken=lambda: {}["theirs"])
    patches = Patches(FailureGuard(failures.append))
    patches.wrap(library, "broken", lambda original: original())
    with pytest.raises(KeyError, match="theirs"):
        library.broken()
    assert failures == []
    patches.wrap(library, "before", fail)
    patches.wrap(library, "after", lambda original, x: (original(x), fail()))
    assert (library.before(1), library.after(2), calls) == (None, 2, [1, 2])
    assert list(map(str, failures)) == ["planted"]


def test_an_exception_from_the_programs_signal_handler_reaches_the_program():
    class Interrupted(LoopListener):
        def backward_begins(self):
            signal.raise_signal(signal.SIGUSR1)

    def on_signal(number, frame):
        raise TimeoutError("theirs")

    failures, earlier = [], signal.signal(signal.SIGUSR1, on_signal)
    try:
        with pytest.raises(TimeoutError, match="theirs"):
            FailureGuard(failures.append).proxy(Interrupted()).backward_begins()
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert failures == []


@pytest.mark.slow
def test_a_graph_that_cannot_be_inspected_gives_a_run_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(inspector, "find_saved", fail)
    with backspan.profile(tmp_path / "run", **SHORT) as profile:
        train(profile.step)
    (warning,) = [text for text in profile.report().warnings if "planted" in text]
    assert "could not read the tensors saved for the backward pass" in warning


@pytest.mark.slow
def test_a_launched_script_is_stopped_with_the_cause_and_runs_no_handler(tmp_path):
    script = Script(
        tmp_path,
        """
        from backspan.capture.session import Session
        Session.graph_is_complete = lambda *_: 1 / 0
        weights = torch.ones(4, requires_grad=True)
        try:
            for _ in range(100):
                weights.sum().backward()
        finally:
            open("handler ran", "w").close()
        """,
    )
    done = script.run("--json", "--python", warm_python())
    assert (done.returncode, (tmp_path / "handler ran").exists()) == (2, False)
    assert "The capture failed with ZeroDivisionError" in done.stderr
