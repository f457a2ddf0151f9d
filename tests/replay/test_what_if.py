"""What-if answers, and the findings that take their estimates from them."""

import json

import pytest

import backspan as package
from backspan.analysis.replay.targets import parse_scales
from backspan.analysis.replay.what_if import what_if
from backspan.errors import InputError
from backspan.pipeline import read_run
from support.commands import backspan
from support.pictures import trace_of
from support.programs import AllReduce, Edit, Launch, Python, StreamWait, Sync, run, write_traces
from support.reports import row


def ask(paths, *scales, rank=None):
    return what_if(read_run(paths).schedule, parse_scales(scales), rank)


DEVICE_BOUND = [[[Launch("mm", 6, 99)] * 400] * 8]


def test_waiting_at_a_full_launch_queue_comes_out_of_the_replay(tmp_path):
    paths = write_traces(tmp_path, DEVICE_BOUND, queue=1021)
    answers = {scale: ask(paths, scale) for scale in ("kernels=0.5", "kernels=0", "host=0.5")}
    assert {scale: (round(one.predicted_us / 400, 1), one.limit) for scale, one in answers.items()} == {
        "kernels=0.5": (50.5, "compute"),
        "kernels=0": (10, "host"),
        "host=0.5": (100, "compute"),
    }


def test_the_queue_limits_how_much_host_work_the_device_can_hide(tmp_path):
    job = [[[Python(200_000), *[Launch("mm", 6, 5)] * 3000]] * 3]
    truth_us = run(job, Edit(kernels=20), queue=1021)[0].steps_us[-1]
    assert truth_us > 1.2 * run(job, Edit(kernels=20))[0].steps_us[-1]
    assert ask(write_traces(tmp_path, job), "kernels=20").predicted_us == pytest.approx(truth_us, rel=0.002)


def test_a_host_that_is_ahead_in_the_recording_still_limits_the_steady_step(tmp_path):
    job = [[[Python(90), Launch("mm", 6, 999)] * 2] * 3]
    job[0][0] = [Launch("mm", 6, 50_000), *job[0][0]]
    answer = ask(write_traces(tmp_path, job), "host=20")
    assert (answer.base_us, answer.predicted_us, answer.limit) == (2000, 4000, "host")


def test_half_the_change_and_the_next_limit_are_given(tmp_path):
    answer = ask(write_traces(tmp_path, [[[Python(690), Launch("mm", 6, 999)]] * 40]), "op:mm=0.2")
    assert (answer.base_us, answer.scaled[0].us, answer.limit) == (1000, 1009, "host")
    assert (answer.predicted_us, answer.halfway_us) == pytest.approx((692, 696), abs=0.5)
    assert sum(cause.us for cause in answer.predicted_path) == pytest.approx(answer.predicted_us, abs=0.01)
    assert (answer.limiting[0].name, answer.is_calibrated, "profiler's cost" in answer.notes[0]) == (
        "Python",
        False,
        True,
    )


def test_one_of_two_synchronisations_gains_nothing_while_the_other_remains(tmp_path):
    step = [Launch("mm", 6, 1000), Sync(None, "item"), Sync(None, "nonzero"), Python(900)]
    paths = write_traces(tmp_path, [[step] * 5])
    assert ask(paths, "sync:item=0").ratio == pytest.approx(1, abs=0.005)
    assert (
        ask(paths, "sync:item=0", "sync:op:aten::nonzero=0").predicted_us == ask(paths, "sync=0").predicted_us == 1001
    )


def test_a_collective_that_never_held_anything_up_is_still_waited_for_when_all_else_is_faster(tmp_path):
    step = [Launch("mm", 6, 100), StreamWait(9, 7), AllReduce(300), Python(2000), StreamWait(7, 9), Python(1)]
    paths = write_traces(tmp_path, [[step] * 4], records_waits=False)
    assert ask(paths, "host=0").predicted_us == pytest.approx(402, abs=1)


def test_a_rank_gains_only_down_to_the_next_slowest(tmp_path):
    job = [[[Launch("mm", 6, kernel_us), AllReduce(50, stream=7), Sync()]] * 3 for kernel_us in (2000, 9000, 3000)]
    paths = write_traces(tmp_path, job)
    gains_us = [one.base_us - one.predicted_us for one in (ask(paths, f"rank:{rank}=0") for rank in range(3))]
    assert gains_us == [0, 6000, 0]
    assert ask(paths, "collectives=0").predicted_us == ask(paths, "collectives=1").predicted_us - 50
    assert row(package.report(*paths).findings, kind="straggler").recoverable_us == 6000
    with pytest.raises(InputError, match=r"no rank 3\. It has 0, 1, 2"):
        ask(paths, "rank:3=0")


@pytest.mark.parametrize("records_waits", [True, False])
@pytest.mark.parametrize("late_us", [-200, 30, 3000])
def test_a_device_clock_that_is_off_does_not_erase_the_synchronisations(tmp_path, late_us, records_waits):
    job = [[[Launch("mm", 6, 8000), Sync(), Python(2000)]] * 4]
    (path,) = write_traces(tmp_path, job, records_waits=records_waits)
    events = json.loads(path.read_text())["traceEvents"]
    path.write_text(json.dumps([one | {"ts": one["ts"] + late_us * (one["pid"] == 0)} for one in events]))
    assert ask([path], "kernels=0.5").predicted_us == run(job, Edit(kernels=0.5))[0].steps_us[-1]


@pytest.mark.parametrize("lost", [0, 4])
def test_only_the_steps_that_all_ranks_have_are_replayed(tmp_path, lost):
    job = [[[Launch("mm", 6, kernel_us), AllReduce(500, stream=7), Sync()]] * 5 for kernel_us in (2000, 7000)]
    paths = write_traces(tmp_path, job)
    trace = json.loads(paths[1].read_text())
    trace["traceEvents"] = [one for one in trace["traceEvents"] if one["name"] != f"ProfilerStep#{lost}"]
    paths[1].write_text(json.dumps(trace))
    answer = ask(paths, "collectives=0")
    assert answer.base_us - answer.predicted_us == 500


def test_a_trace_with_no_steps_does_not_blame_the_host_for_the_time_after_its_last_call(tmp_path):
    (path := tmp_path / "trace.json").write_bytes(trace_of("main [launch @1]\ngpu         [gemm @1" + "." * 91 + "]"))
    answer = ask([path], "kernels=0.5")
    assert (answer.base_us - answer.predicted_us, answer.limit) == (50, "compute")


def loader_trace(path, fetches_us, own_us=20_000):
    """Each step has its fetches, and then one op."""
    events, now_us = [], 1000
    for index, each_us in enumerate(fetches_us):
        began_us = now_us
        for us in each_us:
            events.append(
                ("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", now_us, us)
            )
            now_us += us
        events.append(("cpu_op", "aten::mm", now_us, own_us))
        events.append(("user_annotation", f"ProfilerStep#{index}", began_us, (now_us := now_us + own_us) - began_us))
    keys = ("cat", "name", "ts", "dur")
    path.write_text(
        json.dumps([{"ph": "X", "pid": 1, "tid": 1, **dict(zip(keys, one, strict=True))} for one in events])
    )
    return [path]


def test_workers_that_deliver_in_bursts_set_the_pace_whatever_the_host_does(tmp_path):
    paths = loader_trace(tmp_path / "trace.json", [[59_500], [500]] * 4)
    assert [ask(paths, scale).predicted_us for scale in ("op:mm=0", "data=0.5", "data=0")] == [50_000, 25_000, 20_000]
    assert package.report(*paths).critical_ops[0].name == "Data loading"


@pytest.mark.parametrize("fetches_us", [[[500], [900, 90_000], [500], [500]] * 2, [[500], [2500], [500], [500]] * 2])
def test_the_start_of_an_epoch_or_a_slow_fetch_does_not_make_the_loader_the_limit(tmp_path, fetches_us):
    answer = ask(loader_trace(tmp_path / "trace.json", fetches_us), "op:mm=0.5")
    assert answer.base_us - answer.predicted_us == pytest.approx(10_000)
    assert any("workers" in note for note in answer.notes)


def test_a_finding_that_the_host_hides_has_no_gain_but_counts_when_all_are_cured(tmp_path):
    (path,) = write_traces(tmp_path, [[[Python(15_000), Launch("sgemm", 6, 9000)]] * 4])
    path.write_text(json.dumps(json.loads(path.read_text()) | {"deviceProperties": [{"id": 0, "name": "NVIDIA A100"}]}))
    report = package.report(path)
    hidden = row(report.findings, kind="fp32_products")
    assert (hidden.recoverable_us, "also waits for other things" in hidden.evidence[-1]) == (0, True)
    assert row(report.findings, kind="python_time").recoverable_us == pytest.approx(6009, abs=10)
    assert report.diagnosis.together_us > 9000


@pytest.mark.parametrize(
    ("scale", "cause"),
    [
        *((text, "is not WHAT=FACTOR") for text in ("kernels", "kernels=", "=2", "host=-1", "host=nan", "host=1e9")),
        ("sync=0.5", "cannot be scaled"),
        ("kernel=0.5", "belongs to the kernel"),
        ("gpu=0.5", "names nothing to scale"),
        ("op:aten::mmm=0", "The nearest are aten::mm"),
        ("train.py:3=0", "has no lines"),
        ("module:encoder=0", "names no modules"),
        ("collectives=0", "no collectives"),
        ("sync=0", "never synchronises"),
        ("rank:0=0", "several ranks"),
    ],
)
def test_a_bad_question_gets_its_cause(tmp_path, scale, cause):
    with pytest.raises(InputError, match=cause):
        ask(write_traces(tmp_path, [[[Launch("mm", 6, 99)]]]), scale)


def test_lines_modules_and_ranges_of_a_real_capture_gain_their_rows_time(run_file):
    read = read_run([run_file])
    report, line = read.reports[0], read.reports[0].lines[0]
    for target, total_us in (
        (f"{line.file}:{line.line}", line.total_us),
        (f"module:{report.modules[0].root}", report.modules[0].total_us),
    ):
        answer = what_if(read.schedule, parse_scales([f"{target}=0"]))
        assert answer.scaled[0].us == pytest.approx(total_us, rel=0.01)
        assert (answer.is_calibrated, answer.base_us) == (True, pytest.approx(report.steps.unprofiled_median_us))
        assert answer.predicted_us < answer.halfway_us < answer.base_us


@pytest.mark.slow
def test_the_command_and_the_route_give_the_same_answer(tmp_path, service):
    (path,) = write_traces(tmp_path, [[[Python(690), Launch("mm", 6, 999)]] * 4])
    run_id, options = service.upload(path.read_bytes())["id"], ["what-if", "--scale", "kernels=0.8"]
    served = service.owner.get(f"/runs/{run_id}/what-if", params={"scale": "kernels=0.8"}).json()
    stored = backspan(*options, "--json", "--server", service.url, "--token", service.token, run_id)
    assert json.loads(backspan(*options, "--json", path).stdout) == served == json.loads(stored.stdout)
    assert "from 1.00 ms to 800 µs" in backspan(*options, path).stdout
    assert "aten::mm" in backspan("report", "--by", "path", path).stdout.partition("on the critical path")[2]

    refusal = service.owner.get(f"/runs/{run_id}/what-if", params={"scale": "op:<b>=0"})
    assert (refusal.is_client_error, "belongs to the op <b>" in refusal.json()["detail"]) == (True, True)
    path.write_bytes(trace_of("main [step........]\ngpu   [gemm @1]"))
    done, refusal = (
        backspan(*options, path),
        service.owner.get(f"/runs/{service.upload(path.read_bytes())['id']}/what-if?scale=host=0"),
    )
    assert (done.returncode, "not linked" in done.stderr, "not linked" in refusal.json()["detail"]) == (2, True, True)
