"""Memory snapshots, sound and hostile."""

import gzip
import os
import pickle

import pytest

import backspan
from backspan.errors import InputError
from backspan.importers.snapshot import reader
from support.commands import backspan as command
from support.reports import row
from support.snapshots import MIB, Allocator, forward

pytestmark = pytest.mark.slow


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "snapshot").write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
        return backspan.report(tmp_path / "snapshot")

    return read


def in_mib(sizes):
    return {kind: size // MIB for kind, size in sizes.items()}


def test_the_peak_has_its_lines_and_kinds(read):
    report = read(Allocator().train(3).pickled())
    (pool,) = report.memory
    assert (pool.name, pool.peak_bytes, pool.includes_earlier, pool.peak_phase) == (
        "GPU 0",
        190 * MIB,
        True,
        "backward",
    )
    assert in_mib(pool.at_peak.kinds) == {"parameters": 10, "gradients": 10, "optimizer": 20, "activations": 150}
    assert [(one.file, one.line, one.bytes // MIB) for one in pool.at_peak.lines[:2]] == [
        ("/code/net.py", 11, 100),
        ("/code/net.py", 12, 50),
    ]
    assert row(pool.at_peak.ops, name="MmBackward0").backward_bytes == 10 * MIB
    assert list(map(sum, zip(*pool.kind_bytes.values(), strict=True))) == pool.allocated_bytes
    assert (pool.reserved_bytes, pool.fragmented_bytes) == (1000 * MIB, 970 * MIB)
    assert (report.steps.count, report.findings, report.diagnosis.verdict, report.warnings) == (0, [], "unknown", [])


def test_a_history_that_lost_its_start_gives_the_same_peak(read):
    allocator = Allocator().train(3)
    # This leaves the last step, from between its two activations.
    pool = read(gzip.compress(allocator.pickled(most_entries=14))).memory[0]
    assert (pool.peak_bytes, pool.start_bytes) == (190 * MIB, 130 * MIB)
    assert in_mib(pool.at_peak.kinds)["parameters"] == 10


def test_a_snapshot_with_no_history_or_no_times_says_so(read):
    snapshot = Allocator().train(1).snapshot()
    for entry in snapshot["device_traces"][0]:
        del entry["time_us"]
    assert not read(snapshot).memory[0].is_timed
    report = read({"segments": snapshot["segments"]})
    assert report.memory[0].peak_bytes == 30 * MIB
    assert "no history" in report.warnings[0]


@pytest.mark.parametrize(("mib", "cause"), [(300, "fragmentation"), (600, "shortage")])
def test_a_failed_request_is_told_from_the_free_pieces(read, mib, cause):
    allocator = Allocator()
    for at in range(0, 1000, 200):
        allocator.alloc(at, 100, forward(7))
    allocator.fail(mib, 9, free_mib=8)
    allocator.free(0)
    report = read(allocator.pickled())
    failure, finding = report.memory[0].failure, report.findings[0]
    assert (failure.cause, failure.outcome, failure.requested_bytes) == (cause, "raised", mib * MIB)
    assert (failure.allocated_bytes, failure.largest_free_bytes) == (500 * MIB, 100 * MIB)
    assert (finding.kind, finding.severity, finding.line) == ("out_of_memory", "high", 9)
    assert ("expandable_segments" in finding.after) == (cause == "fragmentation")


def test_blocks_of_many_earlier_steps_are_a_leak(read):
    allocator = Allocator().train(7, leak_mib=100)
    allocator.fail(100, 11)
    report = read(allocator.pickled())
    assert (report.memory[0].failure.cause, report.findings[0].line) == ("leak", 13)


def test_a_failure_that_the_program_survived_is_less_severe(read):
    allocator = Allocator()
    allocator.fail(5000, 9)
    report = read(allocator.train(3).pickled())
    assert (report.memory[0].failure.outcome, report.findings[0].severity) == ("survived", "medium")


class Creates:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_that_names_a_function_is_refused_and_does_not_run(read, tmp_path):
    with pytest.raises(InputError, match=r"refers to '\w+\.mkdir'"):
        read({"segments": [Creates(tmp_path / "made")]})
    assert not (tmp_path / "made").exists()


def with_size(size):
    return {"segments": [], "device_traces": [[{"action": "alloc", "addr": 1, "size": size}]]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (Allocator().train(2).pickled()[:-40], "damaged or cut off"),
        ({"weights": [1, 2]}, "not a memory snapshot"),
        ({"segments": [], "device_traces": [[]]}, "no memory in use"),
        ({"segments": [{"blocks": 3}]}, "snapshot is damaged"),
        (with_size(-1), "impossible"),
        (with_size(2**70), "impossible"),
        (b"\x80\x04}r\xff\xff\xff\x7f.", "far more memory"),
        (b"\x80\x04})" + b"\x85" * 2_000_000 + b"Ns.", "far more memory or time"),
        ({"segments": [], "device_traces": [[{}] * 100_000] * 1000}, "over the limit"),
    ],
    ids=["cut", "other", "empty", "types", "negative", "huge", "memo bomb", "deep key", "shared lists"],
)
def test_a_damaged_or_hostile_pickle_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_the_size_is_limited_once_decompressed(read, monkeypatch):
    monkeypatch.setattr(reader, "MAX_SNAPSHOT_BYTES", 10_000)
    with pytest.raises(InputError, match="over the limit"):
        read(gzip.compress(pickle.dumps({"segments": [], "notes": "a" * 100_000})))


def test_the_commands_open_it_or_say_what_it_cannot_do(tmp_path):
    (path := tmp_path / "snapshot.pickle").write_bytes(Allocator().train(2).pickled())
    assert "/code/net.py:11" in command("report", path).stdout
    assert command("report", "--html", tmp_path / "page.html", path).returncode == 0
    for words, cause in ((("report", "--fit", "70%"), "only `backspan run`"), (("compare", path), "no steps")):
        done = command(*words, path)
        assert (done.returncode, cause in done.stderr) == (2, True)


def test_the_service_stores_it_with_no_step_time(service):
    content = Allocator().train(2).pickled()
    run = service.upload(content, project="snapshots")
    assert (run["status"], run["step_us"]) == ("ready", None)
    assert service.owner.get(f"/runs/{run['id']}/report").json()["memory"][0]["peak_bytes"] == 190 * MIB
