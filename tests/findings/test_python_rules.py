"""Python that holds the step up is an alarm at its line, with advice for what it does."""

import copy
import gc
import queue
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import backspan
from backspan.findings import python_advice
from backspan.findings.rules import python_gc
from backspan.model.observed.python_calls import TimedCall
from support.modelled import own_recording, own_report, pause, report_of, with_modelled_times
from support.recordings import load
from support.reports import alarms, kinds, row

WEIGHTS = torch.ones(400, 400, requires_grad=True)


def train():
    """Take about 5 ms."""
    (WEIGHTS @ WEIGHTS.detach()).sum().backward()


@pytest.fixture(scope="module")
def paused():
    def step():
        train()
        pause(4000)

    return own_recording(step)


def calling(recording, name):
    """Return the report in which the paused line spends its time in this function."""
    recording = copy.deepcopy(recording)
    (site,) = [at for at in recording.detail.marks.sites if "pause(4000)" in _text(recording, at)]
    recording.observed.python.timed = [TimedCall(site, name, False, [1, 1], [4_000_000] * 2, [0, 0])]
    return report_of(recording)


def _text(recording, at):
    return recording.sources[at.file].split("\n")[at.line - 1]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("time.sleep", "python_time", "Remove this call of `time.sleep`"),
        ("copy.deepcopy", "python_time", "load_state_dict"),
        ("scipy.linalg.expm", "python_time", "If the inputs of `scipy.linalg.expm`"),
        ("pickle.dump", "python_time", "Call `pickle.dump` every few hundred steps"),
        ("torch.load", "python_time", "call `torch.load` once"),
        ("print", "python_time", "Print or log"),
        ("tokenizers.encode", "python_time", "If the arguments of `tokenizers.encode`"),
        ("gc.collect", "gc_pressure", "Remove the call"),
        ("garbage collection", "gc_pressure", "gc.freeze"),
    ],
)
def test_the_advice_fits_what_the_line_does(paused, name, kind, words):
    report = calling(paused, name)
    found = row(report.findings, kind=kind)
    assert (alarms(report), found.source) == ([kind], "pause(4000)")
    assert words in found.advice
    assert found.recoverable_us == pytest.approx(4000, rel=0.02)


def test_an_import_is_no_finding(paused):
    assert "python_time" not in kinds(calling(paused, "importlib._find_and_load"))


def test_the_lines_of_one_function_count_together():
    def step():
        train()
        pause(700)
        pause(900)
        pause(800)

    found = row(own_report(step).findings, kind="python_time")
    assert (found.source, found.severity) == ("pause(900)", "high")
    assert found.recoverable_us == pytest.approx(2400, rel=0.02)


def test_a_little_python_is_no_finding():
    assert "python_time" not in kinds(own_report(lambda: (train(), pause(600))))


def test_python_that_is_spread_over_the_calls_of_ops_is_no_finding():
    def step():
        x = WEIGHTS[0]
        for _ in range(100):
            x = (pause(15), x.tanh())[1]
        x.sum().backward()

    report = own_report(step)
    assert report.lines[0].python_us > report.steps.mean_us / 4
    assert "python_time" not in kinds(report)


@pytest.mark.parametrize(("count", "is_found"), [(400, True), (4, False)])
def test_a_loop_that_reads_a_tensors_elements_includes_its_tiny_ops(count, is_found):
    values = torch.arange(count)

    def step():
        train()
        total = 0
        for index in range(count):
            if values[index] > 2:
                total += 1

    found = [one for one in own_report(step).findings if one.kind == "python_time"]
    assert [(one.source, one.severity, one.title) for one in found] == is_found * [
        ("if values[index] > 2:", "high", python_advice.ELEMENT_LOOP.title)
    ]


def test_the_set_up_in_a_scripts_only_step_is_no_alarm(tmp_path):
    with backspan.profile(tmp_path / "run"):
        pause(50_000)
        train()
    report = report_of(with_modelled_times(load(tmp_path / "run")))
    assert (report.lines[0].source, alarms(report)) == ("pause(50_000)", [])


@pytest.mark.parametrize("advice", [*python_advice.ALL, python_gc.CALLED, python_gc.AUTOMATIC], ids=lambda it: it.title)
def test_the_code_of_the_advice_runs_and_keeps_the_result(advice, tmp_path):
    def run(code, pool):
        torch.save([1], path := tmp_path / "table")
        results, labels = queue.Queue(), torch.arange(4)
        results.put(1)
        names = {"torch": torch, "np": np, "copy": copy, "gc": gc, "time": time, "pool": pool, "path": path}
        names |= {"model": nn.Linear(1, 1), "batches": [1], "results": results, "loss": torch.ones(())}
        names |= {"labels": labels, "predicted": labels % 2, "lengths": [1, 3], "width": 3, "x": torch.ones(2, 4)}
        names |= dict.fromkeys(("train", "upload", "log_metrics"), lambda *_: None)
        exec(code, names)
        return [np.asarray(names[name]).tolist() for name in ("mask", "correct", "norms", "result") if name in names]

    thresholds = gc.get_threshold()
    try:
        with ThreadPoolExecutor(1) as pool:
            assert run(advice.before, pool) == run(advice.after, pool)
    finally:
        gc.set_threshold(*thresholds)


def test_the_other_ops_that_the_advice_names_exist():
    values = torch.tensor([0, 2, 2])
    assert torch.bincount(torch.where(values > 0, values, 1)).tolist() == [0, 1, 2]
