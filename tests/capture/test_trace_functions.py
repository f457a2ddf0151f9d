"""A debugger and coverage keep working during a capture and after it, and the capture keeps its lines."""

import importlib
import inspect
import io
import os
import pdb
import sys
import threading

import coverage
import pytest
import torch

import backspan
from support.reports import assert_adds_up, lines_with_ops, row

STEPS = 9
# With these counts the steps 0, 1, 5 and 6 are traced.
COUNTS = {"warmup": 2, "baseline": 1, "steps": 1, "detail": 2}


def parts(weights):
    yield weights.sin().sum()
    yield weights.cos().sum()


def step(weights, number, before):
    before(number)
    loss = sum(parts(weights))  # loss
    loss.backward()


def train(after_step, before=lambda number: None):
    weights = torch.ones(4, requires_grad=True)
    for number in range(STEPS):
        step(weights, number, before)
        after_step()


def profiled(path, before=lambda number: None):
    with backspan.profile(path, **COUNTS) as profile:
        train(profile.step, before)
    return profile


def assert_has_its_lines(profile):
    assert_adds_up(report := profile.report())
    assert not report.steps.traced
    assert row(report.lines, source="yield weights.cos().sum()").backward_us > 0
    return report


def debugger(commands):
    output = io.StringIO()
    return pdb.Pdb(stdin=io.StringIO("\n".join(commands) + "\n"), stdout=output, nosigint=True, readrc=False), output


@pytest.fixture(autouse=True)
def restored():
    before = sys.gettrace(), threading.gettrace()
    yield
    sys.settrace(before[0])
    threading.settrace(before[1])
    pdb.Pdb().clear_all_breaks()


def test_a_trace_function_gets_the_events_that_it_would_get_alone(tmp_path):
    def events_of(work):
        events = []

        def trace(frame, event, arg):
            if frame.f_code not in (train.__code__, step.__code__, parts.__code__):
                return None
            events.append((event, frame.f_lineno))
            return trace

        threading.settrace(trace)
        sys.settrace(trace)
        result = work()
        assert (sys.gettrace(), threading.gettrace(), sys._getframe().f_trace) == (trace, trace, None)
        sys.settrace(None)
        return events, result

    events, profile = events_of(lambda: profiled(tmp_path / "run"))
    assert events == events_of(lambda: train(lambda: None))[0]
    assert any("debugger or coverage" in warning for warning in assert_has_its_lines(profile).warnings)


def test_pdb_stops_at_its_breakpoint_in_every_step_and_may_leave_in_a_traced_one(tmp_path):
    lines, first = inspect.getsourcelines(step)
    line = next(number for number, text in enumerate(lines, first) if "# loss" in text)
    stops = ["p 'at', number", "next", "continue"] * 5 + ["p 'at', number", "clear", "y", "continue"]
    session, output = debugger([f"break {__file__}:{line}", "continue", *stops])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("builtins.input", lambda _: session.stdin.readline())
        session.use_rawinput = False
        profile = session.runcall(profiled, tmp_path / "run")
    assert [number for number in range(STEPS) if f"('at', {number})" in output.getvalue()] == [0, 1, 2, 3, 4, 5]
    assert output.getvalue().count("-> loss.backward()") == 5
    assert_has_its_lines(profile)


def test_ops_after_a_breakpoint_call_get_no_line_rather_than_a_wrong_one(tmp_path):
    session, output = debugger(["p 'stopped'", "continue"])

    def before(number):
        if number == 5:
            session.set_trace()

    report = profiled(tmp_path / "run", before).report()
    assert "'stopped'" in output.getvalue()
    assert sys.gettrace() is None
    assert {line.function for line in lines_with_ops(report)} == {"parts", "step"}
    assert [us > 0 for us in row(report.lines, source="yield weights.cos().sum()").backward_steps_us] == [False, True]
    assert any("replaced Backspan's" in warning for warning in report.warnings)


def test_a_forked_child_keeps_the_other_trace_function_and_loses_backspans(tmp_path):
    def trace(*_):
        return None

    def fork(number):
        if number in (2, 5):
            if not (child := os.fork()):
                os._exit(sys.gettrace() is not trace)
            statuses.append(os.waitpid(child, 0)[1])

    statuses = []
    sys.settrace(trace)
    profiled(tmp_path / "run", fork)
    assert statuses == [0, 0]


@pytest.mark.parametrize("core", ["ctrace", "pytrace"])
def test_coverage_records_the_same_branches(tmp_path, monkeypatch, core):
    monkeypatch.setenv("COVERAGE_CORE", core)

    def before(number):
        if number == 5:
            return "traced"
        return "after" if number == STEPS - 1 else None

    def arcs_of(work):
        measured = coverage.Coverage(data_file=None, branch=True, include=[__file__], config_file=False)
        with measured.collect():
            result = work()
        return set(measured.get_data().arcs(__file__)), result

    arcs, profile = arcs_of(lambda: profiled(tmp_path / "run", before))
    alone, _ = arcs_of(lambda: train(lambda: None, before))
    own = (parts, step, train, before)
    lines = {line for function in own for _, _, line in function.__code__.co_lines()}
    assert {arc for arc in arcs if arc[1] in lines} == {arc for arc in alone if arc[1] in lines} != set()
    assert_has_its_lines(profile)


def test_the_import_of_a_library_is_not_traced_and_the_lines_after_it_are(tmp_path, monkeypatch):
    (library := tmp_path / "site-packages").mkdir()
    (library / "slow_to_import.py").write_text("import sys\nTRACE = sys.gettrace()\n")
    monkeypatch.syspath_prepend(library)
    monkeypatch.delitem(sys.modules, "slow_to_import", raising=False)
    x = torch.ones(3, requires_grad=True)
    with backspan.profile(tmp_path / "r") as profile:
        module = importlib.import_module("slow_to_import")
        line, y = sys._getframe().f_lineno, x.sin()
        y.sum().backward()
    assert module.TRACE is None
    assert row(profile.report().lines, line=line).backward_us > 0
