"""The critical path of small pictures and programs, and of real traces."""

from pathlib import Path

import pytest

import backspan
from backspan.analysis.attribution.build import attribute
from backspan.analysis.replay.simulation import Simulator
from backspan.analysis.schedule import build
from backspan.pipeline import build_report, read_run
from backspan.timeline.build import build_timeline
from support.pictures import recording_of, report_of
from support.programs import AllReduce, Launch, Python, StreamWait, Sync, write_traces
from support.recordings import load
from support.reports import assert_adds_up, row, times

WAITING = """
    main  [step...........................................................]
    main   [mm..........]   [item.....................]   [add.........]
    main     [launch @1]     [sync...................]      [launch @2]
    gpu            [gemm @1.......................]              [k @2]
"""


def test_the_path_goes_to_the_device_only_where_the_host_waited_for_it():
    assert_adds_up(report := report_of(WAITING))
    assert times(report.critical_path) == {"compute": 32, "launch": 6, "host": 27}
    assert [(one.name, one.critical_us) for one in report.ops if one.forward_us] == [("aten::mm", 32), ("aten::add", 0)]
    assert (row(report.critical_ops, name="aten::mm").us, row(report.critical_ops, name="aten::mm").device_us) == (
        34,
        32,
    )
    assert [(one.target, one.us) for one in report.synchronisations] == [("sync:op:aten::item", 22)]


def test_kernels_that_the_next_steps_host_work_hides_are_not_on_the_path(tmp_path):
    report = backspan.report(*write_traces(tmp_path, [[[Python(1000), Launch("mm", 6, 600)]] * 4]))
    assert row(report.critical_path, name="compute").steps_us == [0, 0, 0, 600]


@pytest.mark.parametrize("records_waits", [True, False])
def test_a_wait_between_streams_is_followed_and_is_said_to_be_inferred_if_it_was(tmp_path, records_waits):
    step = [Launch("mm", 6, 500), Launch("cat", 6, 100, stream=9), StreamWait(8, 7), Launch("add", 6, 50, 8), Sync(8)]
    report = backspan.report(*write_traces(tmp_path, [[step]], records_waits=records_waits))
    assert {one.name: one.critical_us for one in report.ops if one.forward_us} == {
        "aten::mm": 500,
        "aten::cat": 0,
        "aten::add": 50,
    }
    assert any("inferred" in note for note in report.critical_notes) != records_waits


def late_job():
    return [[[Launch("mm", 6, kernel_us), AllReduce(50, stream=7), Sync()]] * 3 for kernel_us in (200, 900, 300)]


def test_a_collective_leads_to_the_rank_that_came_last(tmp_path):
    assert_adds_up(report := backspan.report(*write_traces(tmp_path, late_job())))
    assert (times(report.critical_path)["communication"], row(report.ops, name="aten::mm").critical_us) == (50, 0)
    assert report.critical_ops[0].name == "aten::mm"
    assert (report.critical_ops[0].rank, report.critical_notes) == (1, [])
    assert report.critical_ops[0].device_us == 900
    assert report.diagnosis.summary.startswith("Rank 1 limits the step")


@pytest.mark.parametrize("kept", [(0,), (0, 2)])
def test_without_all_ranks_the_path_stays_within_one_and_says_so(tmp_path, kept):
    paths = write_traces(tmp_path, late_job())
    report = backspan.report(*(paths[rank] for rank in kept))
    assert (times(report.critical_path)["communication"], {one.rank for one in report.critical_ops}) == (750, {None})
    assert "within this rank" in report.critical_notes[0]


def test_on_one_thread_everything_is_on_the_path():
    report = report_of("main [step.......]\nmain  [mul....]")
    assert (times(report.critical_path), report.critical_ops, report.ops[0].critical_us) == ({"host": 13}, [], None)


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        ("main [step........]\ngpu   [gemm @1]", "not linked to the host's calls"),
        ("main [step..........]\nmain  [cudnn_convolution]", "was not recorded"),
    ],
)
def test_a_path_that_cannot_be_known_is_empty_and_has_its_reason(picture, cause):
    report = report_of(picture)
    assert (report.critical_path, cause in report.critical_notes[0]) == ([], True)


def test_a_recording_over_the_limit_has_its_tables_and_no_path(monkeypatch):
    monkeypatch.setattr(build, "MAX_EVENTS", 3)
    assert_adds_up(report := report_of(WAITING))
    assert (report.critical_path, "limit of 3 events" in report.critical_notes[0]) == ([], True)


def spans_of(timeline, title, depth=0):
    wanted = timeline.spans.select(timeline.spans.row == row(timeline.layout.tracks, name=title).first_row + depth)
    return [
        (timeline.texts[name], int(start) // 1000, int(end) // 1000)
        for name, start, end in zip(wanted.name, wanted.start_ns, wanted.end_ns, strict=True)
    ]


def test_the_timeline_draws_the_path_by_cause_and_by_op():
    timeline = build_timeline(attribute(recording_of(WAITING)))
    assert spans_of(timeline, "Critical path") == [
        ("host", 0, 3),
        ("launch", 3, 9),
        ("compute", 9, 41),
        ("host", 41, 65),
    ]
    assert ("aten::mm", 3, 9) in spans_of(timeline, "Critical path", 1)


def test_thousands_of_short_stretches_are_merged(tmp_path):
    (path,) = write_traces(tmp_path, [[[Launch("mm", 1, 90), Launch("add", 1, 10)] * 450]])
    timeline = build_timeline(attribute(load(path)))
    assert [name for name, *_ in spans_of(timeline, "Critical path")] == ["compute"]
    assert [name for name, *_ in spans_of(timeline, "Critical path", 1)] == ["aten::mm"]


def test_steps_lie_over_their_own_phases_where_the_device_lags(tmp_path):
    (path,) = write_traces(tmp_path, [[[Launch("mm", 96, 1000)]] * 3])
    timeline = build_timeline(attribute(load(path)))
    assert spans_of(timeline, "Steps") == [("Step 1", 0, 100), ("Step 2", 100, 200), ("Step 3", 200, 300)]
    assert spans_of(timeline, "Steps on the device")[1] == ("Step 2 on the device", 1101, 2102)


def test_alexnets_measured_range_has_the_device_time_that_two_other_methods_found(real_traces):
    report = backspan.report(real_traces / "a100_alexnet_inference.json.gz")
    measured = [one for one in report.ranges if one.name.endswith("measure|forward]")]
    assert max(measured, key=lambda one: len(one.within)).critical_us == 3712


@pytest.mark.slow
def test_real_traces_replay_to_their_recorded_times(real_traces):
    runs = [read_run([path]) for path in real_traces.iterdir() if path.suffix == ".gz" or path.name.endswith("ranks")]
    schedules = [run.schedule for run in runs if run.schedule]
    assert len(schedules) >= len(runs) - 1
    for schedule in schedules:
        replayed = Simulator(schedule).run(schedule.parts.duration_ns.astype(float))
        assert (replayed.end_ns == schedule.tasks.end_ns).all()


def test_the_verdict_does_not_blame_kernels_that_the_host_hides(tmp_path):
    report = backspan.report(*write_traces(tmp_path, [[[Launch("gemm", 1000, 900)] * 4] * 8]))
    assert (report.diagnosis.verdict, report.diagnosis.limit) == ("unknown", "launches")


def test_a_light_recording_of_a_rank_has_no_path_since_it_shows_no_collectives():
    recording = load(Path(__file__).parents[1] / "fixtures/light-1/interpolation.backspan")
    assert build_report(recording).critical_path
    recording.origin.rank = 0
    assert "waits for other ranks" in build_report(recording).critical_notes[0]
