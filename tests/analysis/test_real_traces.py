"""Stock traces: real GPU recordings, and one made here."""

import json

import numpy as np
import pytest
import torch

from backspan.analysis.attribution import attribute
from backspan.analysis.report import build_report
from backspan.analysis.timeline import build_timeline
from backspan.importers import load
from support.reports import assert_adds_up, row


def test_every_real_trace_has_the_known_totals_and_adds_up(real_traces):
    cases = json.loads((real_traces / "expected.json").read_text())
    assert cases
    for name, case in cases.items():
        recording = load(real_traces / name)
        attribution = attribute(recording)
        report = build_report(recording, attribution)
        totals = {key: getattr(report.totals, key) for key in case["totals"]}
        assert totals == pytest.approx(case["totals"], rel=1e-4, abs=0.01), name
        assert_adds_up(report)
        assert len(build_timeline(attribution).spans.row) > len(recording.events)


def test_flows_alone_link_a_gpus_backward_thread_as_our_own_capture_needs(real_traces):
    recording = load(real_traces / "a100_resnet_ddp.json.gz")
    recording.step_sequences = np.array([0])
    assert build_report(recording).totals.linked_share == 1


def test_op_times_agree_with_torchs_own_table(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    with torch.profiler.profile() as profiler:
        model(torch.ones(32, 64)).sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    theirs = {event.key: event.cpu_time_total for event in profiler.key_averages()}
    report = build_report(load(tmp_path / "trace.json"))
    for op, node in (("aten::addmm", "AddmmBackward0"), ("aten::tanh", "TanhBackward0")):
        ours = row(report.ops, name=op)
        expected = theirs[op], theirs[f"autograd::engine::evaluate_function: {node}"]
        assert (ours.forward_us, ours.backward_us) == pytest.approx(expected, abs=0.01)
