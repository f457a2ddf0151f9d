"""The load of each step: how it is measured, which steps are taken again, and what the report says."""

import itertools
import os
import subprocess
import sys
import time
from unittest.mock import Mock

import pytest
import torch

import backspan
from backspan.capture.steps import load, machine
from backspan.capture.steps.load import LoadMeter
from backspan.model.step_load import DeviceLoad, is_disturbed

_SPIN = "import time\nprint(flush=True)\nend = time.monotonic() + 30\nwhile time.monotonic() < end: pass"


class StandInMachine:
    """Counters by which each step takes a second, and waits for a core during a chosen share of it."""

    def __init__(self, monkeypatch, others_share=1.0):
        self.step = self.waited_ns = self.stopped_ns = 0
        monkeypatch.setattr(load, "StepCounters", lambda: self)
        monkeypatch.setattr(load, "time", Mock(perf_counter_ns=self.now_ns, process_time_ns=self.now_ns))
        monkeypatch.setattr(
            machine.CoreUse, "read", lambda root: machine.CoreUse(self.step * 1e6, self.step * 1e6 * others_share, 0)
        )

    def now_ns(self):
        return self.step * 10**9

    def run_step(self, waiting=0.0, throttled=0.0):
        self.step += 1
        self.waited_ns += round(waiting * 1e9)
        self.stopped_ns += round(throttled * 1e9)

    def core_waits_ns(self):
        return [self.waited_ns]

    def throttled_ns(self):
        return self.stopped_ns

    def close(self):
        pass


def capture(tmp_path, stand_in, busy_steps, steps=100, **load):
    x = torch.ones(3, requires_grad=True)
    with backspan.profile(tmp_path / "r") as profile:
        for step in range(steps):
            x.sin().sum().backward()
            stand_in.run_step(**((load or {"waiting": 0.5}) if step in busy_steps else {}))
            profile.step()
            if profile.path:
                break
    return profile.report(), step + 1


@pytest.fixture
def retakes(monkeypatch):
    monkeypatch.setenv("BACKSPAN_RETAKE_SECONDS", "1000")


def test_a_quiet_run_takes_no_further_steps(tmp_path, monkeypatch, retakes):
    report, steps = capture(tmp_path, StandInMachine(monkeypatch), ())
    assert (steps, report.steps.disturbed) == (16, False)
    assert [one.stage for one in report.steps.load if one.is_used] == ["unprofiled"] * 5 + ["profiled"] * 5


@pytest.mark.parametrize(
    ("busy_steps", "taken"), [([4], 22), (range(9, 12), 22), (range(16), 28)], ids=["unprofiled", "profiled", "all"]
)
def test_spoiled_steps_are_taken_again_and_left_out(tmp_path, monkeypatch, retakes, busy_steps, taken):
    report, steps = capture(tmp_path, StandInMachine(monkeypatch), busy_steps)
    assert (steps, report.steps.disturbed, len(report.steps.unprofiled_us), report.steps.count) == (taken, False, 5, 5)
    assert any(one.is_spoiled for one in report.steps.load)
    assert not any(one.is_spoiled and one.is_used for one in report.steps.load)
    assert report.attribution == "line"


@pytest.mark.parametrize(
    ("load", "cause"), [({"waiting": 0.5}, "waiting for a core for 50%"), ({"throttled": 0.5}, "CPU quota")]
)
def test_load_that_outlasts_the_retakes_is_said_first(tmp_path, monkeypatch, retakes, load, cause):
    report, steps = capture(tmp_path, StandInMachine(monkeypatch), range(100), **load)
    assert (steps, report.steps.disturbed, report.warning_codes[0]) == (16 + 6 * 6, True, "disturbed")
    assert cause in report.warnings[0]
    assert report.diagnosis.verdict != "healthy"


def test_a_script_that_ends_during_the_retakes_has_a_whole_report(tmp_path, monkeypatch, retakes):
    report, _ = capture(tmp_path, StandInMachine(monkeypatch), range(100), steps=18)
    assert (report.steps.disturbed, report.steps.count, bool(report.memory)) == (True, 5, True)
    assert not any("before the capture was complete" in warning for warning in report.warnings)


def test_with_no_budget_nothing_is_taken_again(tmp_path, monkeypatch):
    report, steps = capture(tmp_path, StandInMachine(monkeypatch), range(100))
    assert (steps, report.steps.disturbed) == (16, True)


def test_waits_that_the_program_causes_itself_are_part_of_its_step(tmp_path, monkeypatch, retakes):
    report, steps = capture(tmp_path, StandInMachine(monkeypatch, others_share=0), range(100))
    assert (steps, report.steps.disturbed, report.steps.load[0].core_wait_us) == (16, False, 5e5)


def test_a_system_with_no_counters_leaves_the_disturbance_unknown(tmp_path, monkeypatch):
    stand_in = StandInMachine(monkeypatch)
    stand_in.core_waits_ns, stand_in.throttled_ns = list, lambda: None
    assert capture(tmp_path, stand_in, range(100))[0].steps.disturbed is None


@pytest.mark.parametrize(
    ("later", "is_spoiled"),
    [
        (DeviceLoad(0, 1900, False), False),
        (DeviceLoad(1, 1900, False), True),
        (DeviceLoad(0, 1200, True), True),
        (DeviceLoad(0, 1200, False), False),
    ],
    ids=["alone", "shared", "hot", "idling"],
)
def test_a_gpu_spoils_steps_when_it_is_shared_or_slowed(tmp_path, monkeypatch, later, is_spoiled):
    readings = itertools.chain([DeviceLoad(0, 1900, False)], itertools.repeat(later))
    monkeypatch.setattr(load.DeviceLoadReader, "read", lambda self: next(readings))
    report, _ = capture(tmp_path, StandInMachine(monkeypatch), ())
    assert (report.steps.disturbed, report.steps.load[-1].device) == (is_spoiled, later)
    assert ("GPU during the profiled steps" in " ".join(report.warnings)) == is_spoiled


@pytest.mark.slow
def test_a_real_process_on_the_same_core_spoils_the_steps():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with (
            subprocess.Popen([sys.executable, "-c", _SPIN], stdout=subprocess.PIPE) as other,
            subprocess.Popen(["cat"], stdin=subprocess.PIPE) as program,
        ):
            other.stdout.readline()
            # With an idle process as the program, the spinning one counts as another's.
            meter = LoadMeter(program.pid)
            meter.begin()
            for _ in range(3):
                end_s = time.thread_time() + 0.1
                while time.thread_time() < end_s:
                    pass
                meter.step_ended()
            loads = meter.end("unprofiled", 0)
            other.kill()
    finally:
        os.sched_setaffinity(0, cores)
    assert is_disturbed(loads)
    assert all(one.cpu_us >= 1e5 and 0 < one.core_wait_us < one.wall_us for one in loads)
