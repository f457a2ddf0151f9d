"""On real torch: loops whose steps cease, give way to a CUDA graph, or are too large to record."""

import threading
import time
from types import SimpleNamespace

import pytest
import torch

import backspan
from backspan.capture.progress import Progress
from backspan.capture.steps import deadlines, memory_budget
from support.commands import Script, until
from support.reports import row

pytestmark = pytest.mark.slow

_TRAINING = """
        model = nn.Linear(4, 4)
        optimizer, static = torch.optim.SGD(model.parameters(), lr=0.1), torch.ones(2, 4)
        def train():
            optimizer.zero_grad()
            model(static).sum().backward()  # train
            optimizer.step()
"""
# A CPU build has the class, and its methods raise. The capture has wrapped `replay` by now, so it is set up again.
_GRAPH = """
        from backspan.capture.session import Session
        Session.running._hooks.uninstall()
        torch.cuda.CUDAGraph.replay = lambda graph: static.mul_(1)
        Session.running._hooks.install()
        class Graph:
            def replay(self):
                torch.cuda.CUDAGraph.replay(self)
        graph = Graph()
"""


@pytest.mark.parametrize("handlers", [[], ["--run-exit-handlers"]], ids=["halted", "unwound"])
def test_a_script_whose_steps_cease_is_stopped_with_the_steps_that_it_had(tmp_path, handlers):
    script = Script(
        tmp_path,
        _TRAINING
        + """
        try:
            for _ in range(11):
                train()
            while True:
                static.add_(0)
                time.sleep(0.001)
        finally:
            open("unwound", "w").close()
        """,
    )
    report = script.report("--patience", "3", *handlers)
    assert (report.steps.count, len(report.steps.unprofiled_us)) == (2, 5)
    assert row(report.lines, line=script.line("train")).backward_us > 0
    assert any("no step for" in warning and "--patience" in warning for warning in report.warnings)
    assert (tmp_path / "unwound").exists() == bool(handlers)
    assert report.provenance.flaw == "stalled"


def test_the_first_timed_step_may_be_as_slow_as_those_of_the_warm_up():
    schedule = SimpleNamespace(slowest_step_s=0, is_over_memory=False)
    loop = SimpleNamespace(schedule=schedule, pattern=SimpleNamespace(kind="optimizer"), is_recording=False)
    watch, thread = deadlines.Deadlines(None), threading.get_ident()
    for seconds in (1500, 45):
        watch.pass_time(seconds, thread)
        watch.note_signal(is_weaker=False)
    watch.pass_time(50, thread)
    assert not watch.should_stop(loop)
    watch.pass_time(1000, thread)
    assert watch.should_stop(loop)


def test_a_script_that_never_steps_is_stopped_too(tmp_path):
    script = Script(tmp_path, "x = torch.ones(2)\nwhile True:\n    x.add_(1)\n    time.sleep(0.01)\n")
    assert row(script.report("--patience", "2").ops, name="aten::add_").calls > 0


def test_a_script_that_is_saving_is_not_stopped_between_its_files(tmp_path):
    body = """
        for _ in range(5):
            train()
        torch.save(static, "first.pt")
        time.sleep(6)
        torch.save(static, "second.pt")
        """
    Script(tmp_path, _TRAINING + body).report("--patience", "2")
    assert (tmp_path / "second.pt").exists()


def test_the_profiler_is_switched_off_in_a_long_pause_and_the_capture_goes_on_after_it(tmp_path, monkeypatch):
    monkeypatch.setattr(deadlines, "_PAUSE_S", 0.5)
    monkeypatch.setattr(deadlines, "_PAUSE_STEPS", 0)
    x = torch.ones(3, requires_grad=True)
    with backspan.profile(tmp_path / "r") as profile:
        for step in range(30):
            x.sin().sum().backward()
            if step == 11:
                assert torch.autograd._profiler_enabled()
                until(lambda: not torch.autograd._profiler_enabled(), "the profiler to be switched off")
                time.sleep(0.5)
            profile.step()
    report = profile.report()
    assert (report.steps.count, bool(report.memory)) == (2, True)


def test_a_step_that_outgrows_the_memory_budget_is_recorded_lightly(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_budget.MemoryBudget, "is_spent", True)
    x = torch.ones(3, requires_grad=True)
    with backspan.profile(tmp_path / "r") as profile:
        for step in range(30):
            x.sin().sum().backward()
            if step == 8:
                until(lambda: not torch.autograd._profiler_enabled(), "the profiler to be switched off")
            profile.step()
    assert "light_recording" in profile.report().warning_codes


@pytest.mark.parametrize("eager_steps", [0, 1, 3, 11])
def test_the_replays_of_a_whole_step_are_the_steps(tmp_path, eager_steps):
    body = f"""
        for _ in range({eager_steps}):
            train()
        while True:
            graph.replay()  # replay
        """
    report = Script(tmp_path, _GRAPH + _TRAINING + body).report()
    assert (report.provenance.step_on, report.steps.count, len(report.steps.unprofiled_us)) == ("replay", 5, 5)
    assert [(op.name, op.calls) for op in report.ops] == [("aten::mul_", 1)]


def test_replays_within_an_eager_step_are_a_part_of_it(tmp_path):
    body = """
        while True:
            for _ in range(40):
                graph.replay()
            train()
        """
    report = Script(tmp_path, _GRAPH + _TRAINING + body).report()
    assert (report.provenance.step_on, row(report.ops, name="aten::mul_").calls) == ("optimizer", 40)


def test_a_capture_tells_its_stage_its_step_and_when_it_will_end(tmp_path):
    body = f"""
        from backspan.capture.progress import Progress
        from backspan.capture.session import Session
        for step in range(100):
            if expected := {{5: ("unprofiled", 3), 15: ("detail", 2)}}.get(step):
                while ((found := Progress.read(Session.running._scratch)).stage, found.step) != expected:
                    time.sleep(0.05)
                with open("seen.log", "a") as log:
                    print(found.stage, found.steps, found.ends_at > {time.time()}, file=log)
            train()
        """
    Script(tmp_path, _TRAINING + body).report()
    assert (tmp_path / "seen.log").read_text().splitlines() == ["unprofiled 5 True", "detail 2 True"]
    assert Progress.read(tmp_path) == Progress("starting")
