"""On real torch: recordings that time lines and backward nodes without torch's profiler."""

import json
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import backspan
from backspan.capture.steps import graph_size
from backspan.capture.steps.graph_size import GraphSize
from backspan.errors import InputError
from support.commands import DELAY_US, Script
from support.recordings import load
from support.reports import assert_adds_up, costliest_backward, row, times


def record(path, step, recording="light", steps=100):
    with backspan.profile(path, warmup=2, baseline=1, recording=recording) as profile:
        for _ in range(steps):
            step()
            profile.step()
            if profile.path:
                break
    return profile


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


def scalar_loop(heights, count):
    values = [heights[at % 10] * 2 for at in range(count)]
    torch.stack(values).sum().backward()


@pytest.mark.parametrize(
    ("size", "is_huge"),
    [
        (GraphSize(65_000, 1.0, 32_000), True),
        (GraphSize(4_000, 0.05, 2_000), False),
        (GraphSize(65_000, 30.0, 32_000), False),
        (GraphSize(65_000, 1.0, 40), False),
        (GraphSize(650_000, 300.0, 40), True),
    ],
    ids=["a scalar loop", "a short one", "slow nodes", "a loop inside torch", "too large for any profiler"],
)
def test_only_graphs_that_the_profiler_would_swamp_are_huge(size, is_huge):
    assert size.is_huge == is_huge


@pytest.mark.parametrize("steps", [1, 100], ids=["a script of one step", "a whole capture"])
def test_a_huge_graph_is_recorded_lightly_by_itself_with_the_same_line_and_finding(tmp_path, monkeypatch, steps):
    monkeypatch.setattr(graph_size, "MOST_NODES", 1000)
    heights = torch.zeros(10, requires_grad=True)
    light = record(tmp_path / "a", lambda: scalar_loop(heights, 1000), "auto", steps).report()
    assert "light_recording" in light.warning_codes
    assert (light.memory, light.flops, light.roofline) == ([], None, None)
    assert (light.findings[0].kind, light.findings[0].line) == ("scalar_graph", line_of(scalar_loop, 1))
    assert light.gradient.nodes == 2003
    assert [row(light.ops, name=name).calls for name in ("aten::select", "aten::mul", "aten::stack")] == [1000, 1000, 1]
    assert_adds_up(light)


def test_a_light_recording_has_the_nodes_lines_and_modules_of_a_full_one(tmp_path):
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        with torch.profiler.record_function('the "model"'):
            out = model(torch.ones(2, 8))
        out.square().mean().backward()
        optimizer.step()

    full, light = (record(tmp_path / kind, step, kind).report() for kind in ("full", "light"))
    for report in (full, light):
        assert {one.line for one in report.lines if one.backward_us} == {line_of(step, 3), line_of(step, 4)}
        assert {one.path for one in report.modules if one.backward_us} == {"", "0", "1", "2"}
        assert row(report.ranges, name='the "model"').backward_us > 0
        assert times(report.rest)["Optimizer"] > 0
    assert light.gradient.nodes == full.gradient.nodes
    assert {one.name for one in light.ops} == {one.name for one in full.ops if one.backward_us}
    assert light.diagnosis.verdict != "healthy"


def test_several_passes_over_one_graph_count_each_node_once_a_pass(tmp_path):
    x = torch.ones(3, requires_grad=True)

    def step():
        y = x.sin().exp()
        for at in range(3):
            torch.autograd.grad(y[at], x, retain_graph=True)

    assert record(tmp_path / "r", step).report().gradient.nodes == 9


def test_nodes_that_a_backward_pass_made_belong_to_the_line_that_started_it(tmp_path):
    x = torch.ones(3, requires_grad=True)

    def step():
        y = x.sin().sum()
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
        slope.sum().backward()

    report = record(tmp_path / "r", step).report()
    assert row(report.lines, line=line_of(step, 2)).backward_us > 0
    assert not times(report.rest).get("Backward with no recorded forward op")
    assert_adds_up(report)


def test_a_loop_inside_one_call_is_not_taken_for_the_programs_own(tmp_path):
    gru = nn.GRU(2, 2)
    report = record(tmp_path / "r", lambda: gru(torch.ones(300, 2))[0].sum().backward()).report()
    assert report.gradient.nodes > 3000
    assert not {"scalar_graph", "slice_in_loop"} & {finding.kind for finding in report.findings}


def test_only_gradients_that_meet_are_marked_as_added(tmp_path):
    x = torch.ones(5, requires_grad=True)
    recording = load(record(tmp_path / "r", lambda: (x[0] + x[1] + x[2] + (2 * x)[3]).backward()).path)
    added = [recording.names[name] for name in recording.events.name[recording.light.adds]]
    assert added == ["SelectBackward0"] * 3 * len(recording.steps)


def test_training_is_bit_identical_under_a_light_recording_which_leaves_no_hook(tmp_path):
    def train(step_ended):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1))
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(8):
            optimizer.zero_grad()
            model(torch.randn(4, 8)).square().mean().backward()
            optimizer.step()
            step_ended()
        return [*model.parameters(), torch.get_rng_state()]

    with backspan.profile(tmp_path / "r", baseline=1, recording="light") as profile:
        captured = train(profile.step)
    assert profile.report().steps.count == 2
    assert all(map(torch.equal, captured, train(lambda: None)))
    assert not any(parameter._backward_hooks for parameter in captured)


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("light/name.json", lambda column: [10**6, *column[1:]]),
        ("light/start_ns.json", lambda column: column[1:]),
        ("light/start_ns.json", lambda column: [0, *column[1:]]),
        ("light/mark_sequence.json", lambda column: [*column[:-1], -5]),
        ("light.json", lambda tables: tables | {"steps": [[0, 10**6]]}),
        ("light.json", lambda tables: tables | {"ranges": []}),
    ],
)
def test_a_damaged_light_recording_is_refused(tmp_path, member, change):
    heights = torch.zeros(10, requires_grad=True)
    path = record(tmp_path / "r", lambda: scalar_loop(heights, 3)).path
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "damaged", "w") as damaged:
        for name in whole.namelist():
            content = whole.read(name)
            damaged.writestr(name, json.dumps(change(json.loads(content))) if name == f"rank0/{member}" else content)
    with pytest.raises(InputError, match="damaged"):
        backspan.report(tmp_path / "damaged")


@pytest.mark.slow
def test_a_slow_backward_is_charged_to_its_line_and_the_captures_own_work_to_none(tmp_path):
    script = Script(
        tmp_path,
        """
        from backspan.capture.light.node_timer import NodeTimer
        hook = NodeTimer.hook
        NodeTimer.hook = lambda *args: (time.sleep(2), hook(*args))
        x = torch.ones(3, requires_grad=True)
        for _ in range(100):
            y = Slow.apply(x.sin())  # slow
            y.cos().sum().backward()
        """,
    )
    report = script.report("--recording", "light", "--detail", "1", "--warmup", "0")
    costliest = costliest_backward(report.lines)
    assert (costliest.line, costliest.backward_us > 0.9 * DELAY_US) == (script.line("slow"), True)
    assert report.steps.mean_us < 2e6


@pytest.mark.parametrize(("steps", "is_light"), [(3, True), (6, False), (100, False)])
def test_beside_a_gpu_no_profiler_starts_before_the_unprofiled_steps_are_done(tmp_path, monkeypatch, steps, is_light):
    monkeypatch.setattr("backspan.capture.session.may_have_accelerator", lambda: True)
    x, profiling = torch.ones(3, requires_grad=True), []

    def step():
        profiling.append(torch.autograd._profiler_enabled())
        y = x.sin()
        y.sum().backward()

    report = record(tmp_path / "r", step, "auto", steps).report()
    assert np.flatnonzero(profiling).tolist() == list(range(3, len(profiling)))
    assert ("light_recording" in report.warning_codes) == is_light
    assert {one.line for one in report.lines if one.backward_us} == {line_of(step, 2), line_of(step, 3)}
