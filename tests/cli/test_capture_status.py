"""What `backspan run` shows while it works."""

import os
import time
from pathlib import Path

import pytest

from backspan.capture.options import Options, Target
from backspan.capture.progress import Progress
from backspan.capture.request import Request
from backspan.cli import capture_status
from backspan.launch.groups import Launch
from backspan.launch.progress_text import describe


@pytest.fixture
def launches(tmp_path):
    Progress("profiled", 2, 5).write(tmp_path)
    return [Launch(Request(Target.parse("train.py", []), Options(), "out"), tmp_path, Path())]


def test_the_wording_has_the_stage_the_step_and_the_time_left(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    assert describe(Progress("profiled", 2, 5, 1012)) == "profiling, step 2 of 5, about 12 s left"
    assert describe(Progress("unprofiled", 9, 5, 990)) == "timing with no profiler, step 9"


def test_a_log_gets_few_plain_lines(launches, monkeypatch, capfd):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    status = capture_status.CaptureStatus()
    status.started(launches)
    for tick in range(400):
        now[0] = tick / 4
        status.running(launches)
    status.ended()
    assert capfd.readouterr().err == "backspan: profiling, step 2 of 5\n" * 4


def test_a_terminal_gets_a_row_outside_the_scrolling_region_and_is_restored(launches, monkeypatch, capfd):
    monkeypatch.setattr(capture_status.CaptureStatus, "_size", lambda _: os.terminal_size((20, 24)))
    status = capture_status.CaptureStatus()
    status.started(launches)
    drawn = capfd.readouterr().err
    assert drawn.endswith("\x1b7\x1b[1;23r\x1b[24;1H\x1b[2K\x1b[0;2mbackspan: profiling\x1b[0m\x1b8")
    status.ended()
    assert capfd.readouterr().err == "\x1b7\x1b[r\x1b[24;1H\x1b[2K\x1b8"
