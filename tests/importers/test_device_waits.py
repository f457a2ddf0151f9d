import json
import zipfile
from pathlib import Path

from backspan.files.source import Source
from backspan.importers.kineto.trace import read_process
from backspan.importers.torch_capture.own_work import remove_own_work
from backspan.model.recording import WaitKind
from backspan.runfile.layout import PROFILED_TRACE
from support.recordings import load, read_stock_trace

RUN_FILE = Path(__file__).parents[1] / "fixtures/format-3/tiny.backspan"


def span(category, name, ts, pid=100, tid=100, dur=5, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def trace(start_us=1000, extra=()):
    event = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 2}
    unknown = dict.fromkeys(event, -1)
    events = [
        span("cuda_sync", "Stream Wait Event", start_us + 20, 0, 20, correlation=3, **event),
        span("cuda_sync", "Event Sync", start_us + 40, 0, -1, correlation=5, **unknown),
        span("cuda_sync", "Stream Sync", start_us + 50, 0, 24, correlation=6),
        span("cuda_sync", "Context Sync", start_us + 60, 0, -1, correlation=7),
        span("kernel", "elsewhere", start_us + 6, 1, 7),
        span("kernel", "first", start_us + 6, 0, 7, correlation=1),
        span("kernel", "second", start_us + 36, 0, 20, correlation=4),
        *(span("cuda_runtime", "call", start_us + 10 * index, correlation=index + 1) for index in range(7)),
    ]
    return json.dumps({"traceEvents": [*events, *extra]}).encode()


def test_a_wait_names_its_streams_and_its_record_and_is_no_event():
    recording = read_stock_trace(trace())
    waits, lanes = recording.device_waits, [lane.name for lane in recording.lanes]
    assert waits.kind.tolist() == [WaitKind.STREAM_WAIT, WaitKind.EVENT, WaitKind.STREAM, WaitKind.CONTEXT]
    assert waits.correlation.tolist() == [3, 5, 6, 7]
    assert waits.record_correlation.tolist() == [2, -1, -1, -1]
    assert waits.lane.tolist() == [lanes.index("GPU 0 stream 20"), -1, -1, -1]
    assert waits.awaited_lane.tolist() == [lanes.index("GPU 0 stream 7"), -1, -1, -1]
    assert len(lanes) == 4
    assert sorted(recording.names) == ["call", "elsewhere", "first", "second"]


def test_a_trace_without_synchronisation_events_has_no_waits():
    assert read_stock_trace(json.dumps([span("cpu_op", "aten::mm", 1000)]).encode()).device_waits is None


def test_the_waits_of_a_later_file_refer_to_that_files_calls(tmp_path):
    for start_us in (1000, 2000):
        (tmp_path / f"{start_us}.json").write_bytes(trace(start_us))
    recording = read_process([Source.of_path(path) for path in sorted(tmp_path.iterdir())])
    events, waits = recording.events, recording.device_waits
    start_ns = dict(zip(events.correlation.tolist(), events.start_ns.tolist(), strict=True))
    between_streams = waits.select(waits.kind == WaitKind.STREAM_WAIT)
    assert [start_ns[one] for one in between_streams.correlation] == [20_000, 1_020_000]
    assert [start_ns[one] for one in between_streams.record_correlation] == [10_000, 1_010_000]


def test_the_captures_own_waits_go_with_its_own_calls():
    recording = read_stock_trace(trace(extra=[span("cpu_op", "backspan:pause", 1048, dur=10)]))
    remove_own_work(recording)
    assert recording.device_waits.correlation.tolist() == [3, 5, 7]


def test_waits_survive_a_run_file(tmp_path):
    wait = span("cuda_sync", "Context Sync", 1000, 0, -1, correlation=7)
    with zipfile.ZipFile(RUN_FILE) as given, zipfile.ZipFile(tmp_path / "run.backspan", "w") as changed:
        for name in given.namelist():
            content = given.read(name)
            if name == PROFILED_TRACE:
                events = json.loads(content)["traceEvents"]
                content = json.dumps({"traceEvents": [*events, wait]})
            changed.writestr(name, content)
    assert load(tmp_path / "run.backspan").device_waits.correlation.tolist() == [7]
