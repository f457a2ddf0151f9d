import json

from backspan.importers.torch_capture.own_work import remove_own_work
from support.recordings import read_stock_trace
from support.simulated import trace_of


def test_the_captures_own_work_is_cut_out_of_what_surrounds_and_follows_it():
    spans = [
        ("outer", 0, 100),
        ("backspan:pause", 10, 50),
        ("inner", 70, 5),
        ("backspan:pause", 110, 900),
        ("last", 1020, 7),
    ]
    events = [
        {"ph": "X", "cat": "cpu_op", "name": name, "pid": 1, "tid": 1, "ts": 1000 + ts, "dur": dur}
        for name, ts, dur in spans
    ]
    recording = read_stock_trace(json.dumps({"traceEvents": events}).encode())
    remove_own_work(recording)
    found = recording.events
    assert [recording.names[name] for name in found.name] == ["outer", "inner", "last"]
    assert (found.start_ns.tolist(), found.end_ns.tolist()) == ([0, 20_000, 70_000], [50_000, 25_000, 77_000])


def test_the_captures_own_kernels_are_dropped_and_the_scripts_stay():
    def step(machine, index):
        machine.op("mm", "before", us=500)
        with machine.span("backspan:pause"):
            machine.launch("own", 50)
        machine.op("mm", "after")

    recording = read_stock_trace(trace_of(step, steps=1))
    remove_own_work(recording)
    names = [recording.names[name] for name in recording.events.name]
    assert sorted(names) == ["after", "aten::mm", "aten::mm", "before", "cudaLaunchKernel", "cudaLaunchKernel"]
