"""The host's waits for collectives on other threads."""

import json

import pytest

from backspan.pipeline import read_run


def span(name, start_ms, end_ms, category="cpu_op", thread=1):
    times = {"ts": 1e6 + start_ms * 1e3, "dur": (end_ms - start_ms) * 1e3}
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, **times}


@pytest.mark.parametrize("late_ms", [0, 3, 15])
def test_a_wait_is_found_although_its_collectives_end_was_recorded_late(tmp_path, late_ms):
    events = [
        span("ProfilerStep#1", 0, 230, "user_annotation"),
        span("c10d::allreduce_", 1, 1.1),
        span("gloo:all_reduce", 1.05, 201 + late_ms, "user_annotation", thread=2),
        *(span("aten::add", ms, ms + 0.5) for ms in range(201, 230)),
    ]
    (path := tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    causes = {row.name: row.us for row in read_run([path]).reports[0].critical_path}
    assert causes["communication"] == pytest.approx(200_000, abs=1000)
    assert causes["host"] == pytest.approx(30_000, abs=1000)


def pause_after_a_collective(tmp_path, async_op):
    """The collective takes 100 ms of a pause of 200. The arguments are as torch 2.13 records them."""
    call = span("c10d::allreduce_", 1, 1.1)
    if async_op is not None:
        call["args"] = {
            "Input Dims": [[[8]], [], [], [], [], []],
            "Input type": ["TensorList", "", "", "", "Scalar", "Scalar"],
            "Concrete Inputs": ["", "", "", "", str(async_op), "-1"],
        }
    events = [
        span("ProfilerStep#1", 0, 230, "user_annotation"),
        call,
        span("gloo:all_reduce", 1.05, 101, "user_annotation", thread=2),
        span("aten::add", 201, 230),
    ]
    (path := tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    return read_run([path]).reports[0]


@pytest.mark.parametrize(
    ("async_op", "waited_us", "is_doubted"), [(False, 100_000, False), (True, 0, True), (None, 100_000, True)]
)
def test_a_stock_trace_says_that_it_cannot_tell_a_wait_from_python_unless_the_call_is_known_to_block(
    tmp_path, async_op, waited_us, is_doubted
):
    report = pause_after_a_collective(tmp_path, async_op)
    causes = {row.name: row.us for row in report.critical_path}
    assert causes.get("communication", 0) == pytest.approx(waited_us, abs=1000)
    assert any("up to 43%" in note for note in report.critical_notes) == is_doubted


def test_a_collective_that_was_called_before_the_steps_is_in_none_of_those_that_are_replayed(tmp_path):
    for rank in range(2):
        events = [span("c10d::allreduce_", -1, -0.9), span("gloo:all_reduce", 1, 2, "user_annotation", thread=2)]
        for step, ms in enumerate(range(0, 400, 100)):
            events += [
                span(f"ProfilerStep#{step}", ms, ms + 100, "user_annotation"),
                span("aten::mm", ms + 3, ms + 10 + 80 * rank),
                span("c10d::allreduce_", ms + 10 + 80 * rank, ms + 10.1 + 80 * rank),
                span("gloo:all_reduce", ms + 10.05 + 80 * rank, ms + 95, "user_annotation", thread=2),
                span("aten::add", ms + 95, ms + 100),
            ]
        trace = {"traceEvents": events, "distributedInfo": {"rank": rank, "world_size": 2}}
        (tmp_path / f"rank{rank}.json").write_text(json.dumps(trace))
    schedule = read_run([tmp_path]).schedule
    assert [steps.shared for steps in schedule.ranks] == [[0, 1, 2, 3]] * 2
