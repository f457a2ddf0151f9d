"""On real torch: a script that runs torch.profiler itself still gets its traces, and they are the run."""

import pytest

import backspan
from support.commands import DELAY_US, Script
from support.reports import assert_adds_up, costliest_backward, first_warning, row

pytestmark = pytest.mark.slow

LOOP = """
    from torch.profiler import profile, schedule, tensorboard_trace_handler
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with profile({options}) as profiler:
        for _ in range({steps}):
            Slow.apply(model(torch.ones(4))).sum().backward()  # slow
            optimizer.step()
            profiler.step()
"""
HANDLER = "on_trace_ready=tensorboard_trace_handler('log')"


@pytest.mark.parametrize(
    ("cycle", "steps", "files", "unprofiled"),
    [
        ("wait=1, repeat=2", 100, 2, 5),
        ("wait=1, repeat=1", 5, 1, 0),
        pytest.param("wait=0", 100, 1, 5, marks=pytest.mark.slow),
        pytest.param("wait=30, repeat=1", 100, 1, 5, marks=pytest.mark.slow),
    ],
)
def test_a_schedules_recording_is_the_run_and_gets_lines(tmp_path, cycle, steps, files, unprofiled):
    options = f"schedule=schedule({cycle}, warmup=1, active=3), with_stack=True, {HANDLER}"
    script = Script(tmp_path, LOOP.format(options=options, steps=steps))
    report = script.report()
    traces = list((tmp_path / "log").iterdir())
    assert len(traces) == files
    assert not any("backspan:" in trace.read_text() for trace in traces)
    assert report.steps.each_us == backspan.report(tmp_path / "log").steps.each_us
    assert (report.steps.count, len(report.steps.unprofiled_us)) == (3 * files, unprofiled)
    assert costliest_backward(report.lines).line == script.line("slow")
    assert row(report.modules, root="model").backward_us > 0
    assert "the script's own torch.profiler" in first_warning(report)
    assert_adds_up(report)


def test_a_profiler_around_the_whole_loop_is_the_run_though_it_is_never_exported(tmp_path):
    report = Script(tmp_path, LOOP.format(options="", steps=3)).report()
    assert report.attribution == "op"
    assert row(report.ops, name="Slow").backward_us >= DELAY_US


def test_training_that_goes_on_after_the_profilers_block_is_measured_and_stopped(tmp_path):
    loop = LOOP.format(options="schedule=schedule(wait=1, warmup=1, active=3, repeat=1)", steps=8)
    rest = "    while True: Slow.apply(model(torch.ones(4))).sum().backward(); optimizer.step()"
    report = Script(tmp_path, loop + rest).report()
    assert (report.attribution, report.steps.count, len(report.steps.unprofiled_us)) == ("line", 3, 5)


def test_its_recording_stays_the_run_where_the_traced_steps_differ(tmp_path):
    loop = LOOP.format(options=f"schedule=schedule(wait=1, warmup=1, active=3, repeat=1), {HANDLER}", steps=100)
    report = Script(tmp_path, loop.replace("torch.ones(4)", "model.bias if _ < 5 else model.bias.sin()")).report()
    assert (report.attribution, report.steps.count, report.steps.traced) == ("op", 3, False)
    assert any("cannot take their lines" in warning for warning in report.warnings)


@pytest.mark.parametrize("options", ["", "schedule=schedule(wait=1, warmup=1, active=3, repeat=1), "])
def test_memory_comes_from_the_scripts_recording_if_no_detail_step_ran(tmp_path, options):
    report = Script(tmp_path, LOOP.format(options=f"{options}profile_memory=True", steps=5)).report()
    assert report.memory[0].peak_bytes > 0
    assert row(report.levels, name="memory").recorded
