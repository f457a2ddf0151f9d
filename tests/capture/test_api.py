"""`backspan.profile`, in this process."""

import gc
import sys
import threading
import time
import weakref

import pytest
import torch
from torch.autograd.profiler import record_function

import backspan
from backspan.capture.hooks.torch_internals import _private, sequence_number
from backspan.capture.steps import warmup
from backspan.errors import InputError
from support.commands import Script
from support.reports import assert_adds_up, costliest_backward, row


def train(steps, after_step):
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.5))
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for _ in range(steps):
        hidden = model(torch.randn(4, 8))
        hidden = hidden.tanh()
        hidden.register_hook(lambda grad: time.sleep(0.01))
        hidden.square().sum().backward()
        optimizer.step()
        losses.append(hidden.sum().item())
        after_step()
    return losses


@pytest.mark.slow
def test_a_loop_is_profiled_without_being_stopped_or_changed(tmp_path):
    with backspan.profile(tmp_path / "loop.backspan", steps=3) as profile:
        losses = train(25, profile.step)
        assert profile.path == tmp_path / "loop.backspan"
    assert losses == train(25, lambda: None)
    report = profile.report()
    assert (report.steps.count, report.provenance.step_on) == (3, "step")
    assert costliest_backward(report.lines).source == "hidden = hidden.tanh()"
    assert_adds_up(report)


@pytest.fixture
def recordings(monkeypatch):
    """The profilers made during the test that are still alive.

    A scan of the heap would not do: inside a traced step, a large heap uses up the warm-up's budget.
    """
    alive, create = weakref.WeakSet(), torch.autograd.profiler.profile.__init__

    def created(self, *args, **options):
        alive.add(self)
        create(self, *args, **options)

    monkeypatch.setattr(torch.autograd.profiler.profile, "__init__", created)
    return alive


@pytest.mark.slow
def test_a_large_warmup_is_out_of_memory_during_the_baseline_and_still_the_fallback(tmp_path, monkeypatch, recordings):
    monkeypatch.setattr(warmup, "_MANY_NODES", 1)
    with backspan.profile(tmp_path / "short.backspan") as profile:
        train(5, profile.step)
        assert not recordings
        assert list(tmp_path.iterdir()) == []
    report = profile.report()
    assert (report.steps.traced, len(report.steps.unprofiled_us)) == (True, 2)
    assert "tanh" in costliest_backward(report.lines).source


@pytest.mark.slow
def test_recordings_are_freed_while_the_loop_goes_on(tmp_path, recordings):
    def batches():
        while True:
            yield torch.randn(4)

    weight, source = torch.ones(4, requires_grad=True), batches()
    with backspan.profile(tmp_path / "loop.backspan") as profile:
        while profile.path is None:
            held = len(recordings)
            (weight * next(source)).sum().backward()
            profile.step()
        assert held == 3
        assert not recordings
    assert profile.report().steps.count == 5


@pytest.mark.parametrize("starts_a_thread", [False, True])
@pytest.mark.slow
def test_the_programs_variables_are_freed_when_their_function_returns(tmp_path, starts_a_thread):
    """Otherwise a tensor would count as memory in later steps, and a loader would take 5 s to end its workers."""
    weight, kept = torch.ones(4, requires_grad=True), []

    def step(profile):
        hidden = weight * 2
        if starts_a_thread:
            threading.Thread().start()
        hidden.sum().backward()
        profile.step()
        return weakref.ref(hidden)

    gc.disable()
    try:
        with backspan.profile(tmp_path / "loop.backspan") as profile:
            while profile.path is None:
                kept.append(step(profile)() is not None)
    finally:
        gc.enable()
    assert not any(kept), kept


@pytest.mark.parametrize("steps", [11, 25])
@pytest.mark.slow
def test_a_loop_on_another_thread_leaves_no_profiler_running(tmp_path, steps):
    with backspan.profile(tmp_path / "thread.backspan") as profile:
        thread = threading.Thread(target=train, args=(steps, profile.step))
        thread.start()
        thread.join()
    assert not torch.autograd._profiler_enabled()
    assert not profile.report().steps.traced


@pytest.mark.slow
def test_a_recording_that_is_cut_off_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(warmup, "_MARK_BUDGET", 40)
    with backspan.profile(tmp_path / "long.backspan") as profile:
        weights = torch.ones(2, requires_grad=True)
        for _ in range(500):
            weights.sum().backward()
    assert any("cut off" in warning for warning in profile.report().warnings)


@pytest.mark.slow
def test_a_block_with_no_step_is_one_step(tmp_path):
    with backspan.profile(tmp_path / "once.backspan") as profile:
        train(2, lambda: None)
    report = profile.report()
    assert (report.steps.count, report.steps.unprofiled_median_us) == (1, None)
    assert row(report.ops, name="aten::tanh").calls == 2


@pytest.mark.slow
def test_torch_and_the_trace_function_are_restored_after_an_exception(tmp_path):
    def state():
        hooks = dict(torch.nn.modules.module._global_forward_pre_hooks)
        return sys.gettrace(), record_function.__enter__, torch.autograd._engine_run_backward, hooks

    def fail():
        raise KeyError("mine")

    outer = sys.gettrace()
    sys.settrace(lambda *_: None)
    try:
        before = state()
        with pytest.raises(KeyError, match="mine"), backspan.profile(tmp_path / "failed.backspan") as profile:
            train(5, fail)
        assert state() == before
    finally:
        sys.settrace(outer)
    assert not torch.autograd._profiler_enabled()
    assert "raised an exception" in profile.report().warnings[0]


def test_a_block_with_no_torch_work_warns_and_writes_nothing(tmp_path):
    with pytest.warns(UserWarning, match="before it ran any PyTorch"), backspan.profile(tmp_path / "none") as profile:
        pass
    assert profile.path is None


def test_bad_options_are_refused_before_training_starts(tmp_path):
    with pytest.raises(InputError, match="steps must be at least 1"):
        backspan.profile(tmp_path / "a", steps=0)
    with pytest.raises(InputError, match="folder that exists"):
        backspan.profile(tmp_path / "missing" / "a")


def test_under_backspan_run_its_steps_are_the_ones_reported(tmp_path):
    script = Script(
        tmp_path,
        """
        import backspan
        weights = torch.ones(4, requires_grad=True)
        with backspan.profile() as profile:
            for _ in range(100):
                for _ in range(2):
                    Slow.apply(weights).sum().backward()
                profile.step()
        """,
    )
    assert row(script.report().ops, name="Slow").calls == 2


def test_the_private_counter_gives_the_number_of_the_next_node():
    expected = sequence_number()
    assert torch.ones(1, requires_grad=True).sin().grad_fn._sequence_nr() == expected


def test_a_missing_private_part_of_torch_is_named():
    with pytest.raises(InputError, match=r"it has no torch\._C\._gone"):
        _private("_C._gone")
