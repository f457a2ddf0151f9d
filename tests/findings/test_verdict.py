"""What limits a step, and when a run is healthy."""

import json

import pytest
import torch

import backspan
from backspan.analysis.sections.backward_ratio import backward_ratio
from backspan.pipeline import build_report
from support.modelled import own_report, pause, report_of, with_modelled_times
from support.recordings import load, read_stock_trace
from support.simulated import simulate, trace_of

_LAYER, _BATCH = torch.nn.Linear(256, 256), torch.rand(256, 256)


def products(gpu, _):
    for _ in range(10):
        gpu.op("mm")


def train():
    _LAYER(_BATCH).sum().backward()


def in_collectives(gpu, _):
    gpu.op("mm")
    gpu.op("all_reduce", "ncclDevKernel_AllReduce_Sum_bf16_RING_LL", 5000)


@pytest.mark.parametrize(
    ("limit", "step"),
    [
        ("compute", products),
        ("memory", lambda gpu, _: [gpu.op("add", "vectorized_elementwise_kernel", 900) for _ in range(2)]),
        ("copies", lambda gpu, _: gpu.op("copy_", "Memcpy DtoD", 9000, category="gpu_memcpy", call="cudaMemcpyAsync")),
        ("launches", lambda gpu, _: [gpu.op("mm", us=5, host_us=50) for _ in range(100)]),
        ("communication", in_collectives),
        ("python", lambda gpu, _: [gpu.op("mm"), gpu.wait(20_000), gpu.op("mm"), gpu.synchronise()]),
    ],
)
def test_the_first_sentence_says_what_limits_the_step(limit, step):
    diagnosis = simulate(step).diagnosis
    assert diagnosis.limit == limit
    assert diagnosis.summary.lower().startswith(limit)
    assert (diagnosis.verdict == "healthy") == (limit == "compute")


def test_work_under_no_op_is_not_healthy():
    def step(gpu, _):
        gpu.op("mm")
        gpu.launch("gemm_bf16", 3000)

    diagnosis = simulate(step).diagnosis
    assert diagnosis.verdict == "unknown"
    assert "75% of the work belongs to no recorded forward op" in diagnosis.summary


def test_a_trace_that_ran_out_of_memory_or_is_cut_off_is_not_healthy():
    trace = json.loads(text := trace_of(products))
    assert build_report(read_stock_trace(text)).diagnosis.verdict == "healthy"
    cut = build_report(read_stock_trace(text[:-150]))
    assert (cut.diagnosis.verdict, cut.provenance.flaw) == ("unknown", "damaged")
    trace["traceEvents"].append({"ph": "i", "cat": "cpu_instant_event", "name": "[OutOfMemory]", "ts": 2000})
    diagnosis = build_report(read_stock_trace(json.dumps(trace).encode())).diagnosis
    assert (diagnosis.verdict, "ran out of memory" in diagnosis.summary) == ("unknown", True)


@pytest.mark.slow
def test_a_script_that_fails_is_not_healthy(tmp_path):
    def crash():
        with backspan.profile(tmp_path / "run", warmup=1, baseline=1, steps=2, detail=3) as profile:
            for _ in range(7):
                train()
                profile.step()
            raise KeyError

    assert own_report(train).diagnosis.verdict == "healthy"
    with pytest.raises(KeyError):
        crash()
    report = report_of(with_modelled_times(load(tmp_path / "run")))
    assert (report.diagnosis.verdict, report.provenance.flaw) == ("unknown", "script_failed")
    assert "the script failed" in report.diagnosis.summary


@pytest.mark.slow
def test_a_step_that_is_not_mostly_work_names_its_largest_cost():
    def step():
        for _ in range(8):
            _BATCH.view(-1).view(-1).view(-1)
        torch.ones(2, requires_grad=True).sum().backward()
        pause(1)

    diagnosis = own_report(step).diagnosis
    assert (diagnosis.verdict, diagnosis.limit) == ("unknown", "launches")
    assert "The largest cost is " in diagnosis.summary
    assert "test_verdict.py:" in diagnosis.summary


@pytest.mark.parametrize(
    ("forward", "backward", "ratio"),
    [
        ([10, 10, 10, 10, 10], [20, 20, 900, 20, 20], 2),
        ([10, 500, 10], [20, 20, 20], 2),
        ([10, 10], [900, 20], 2),
        ([10, 500], [20, 20], 2),
        ([10, 20, 30], [21, 39, 60], 2),
        ([10, 10, 10, 10], [0, 0, 0, 40], 1),
        ([10, 10], [0, 0], None),
    ],
)
def test_one_slow_step_does_not_set_backward_against_forward(forward, backward, ratio):
    assert backward_ratio(forward, backward) == ratio
