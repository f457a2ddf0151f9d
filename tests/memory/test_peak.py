"""On real torch: the whole peak, by kind and line, and the lines that keep memory."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from backspan.model.blocks import NEVER
from backspan.model.recording import Allocations
from backspan.pipeline import build_report
from support.commands import Script
from support.recordings import load
from support.reports import row
from support.warm import warm_python

pytestmark = pytest.mark.slow

COUNTER = Path(__file__).parents[2] / "benchmarks/memory/live_storages.py"
WEIGHTS, BATCH = 4 * (256 * 512 + 512 * 256), 4 * 1024 * 256


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The loop is in a function, whose variables the capture reads and must not keep."""
    script = Script(
        tmp_path_factory.mktemp("peak"),
        """
        import numpy

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.up, self.down = nn.Linear(256, 512, bias=False), nn.Linear(512, 256, bias=False)

            def forward(self, x):
                hidden = self.up(x).tanh()  # up
                return self.down(hidden)  # down

        def main():
            model, table = Net(), torch.zeros(100_000)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
            while True:
                batch = torch.from_numpy(numpy.ones((1024, 256), "float32"))
                loss = model(batch).sum()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

        main()
        """,
    )
    return script, script.report()


def test_the_peak_is_that_of_an_independent_count(trained):
    script, report = trained
    counted = subprocess.run([warm_python(), COUNTER, script.path], capture_output=True, text=True, check=True)
    assert report.memory[0].includes_earlier
    assert report.memory[0].peak_bytes == pytest.approx(int(counted.stdout), rel=0.001)
    assert report.memory[0].resident_bytes > report.memory[0].peak_bytes


def test_each_kind_has_its_size_and_line(trained):
    script, report = trained
    (pool,) = report.memory
    expected = {
        "other": 400_000,
        "temporaries": 4 * BATCH,
        "parameters": WEIGHTS,
        "optimizer": WEIGHTS,
        "gradients": WEIGHTS // 2,
        "inputs": BATCH,
        "activations": 2 * BATCH,
    }
    # The loss and its seed are single numbers.
    assert pool.at_peak.kinds == pytest.approx(expected, abs=8)
    state = {"parameters": WEIGHTS // 2, "optimizer": WEIGHTS // 2, "gradients": WEIGHTS // 2}
    assert row(pool.at_peak.lines, line=script.line("down")).kinds.items() >= state.items()
    assert row(pool.at_peak.modules, name="model.down").kinds.items() >= state.items()
    up = row(pool.at_peak.lines, line=script.line("up"))
    assert row(report.lines, line=up.line).peak_bytes == up.bytes
    for rows in (pool.at_peak.lines, pool.at_peak.modules, pool.at_peak.ops):
        assert sum(one.bytes for one in rows) == pool.peak_bytes
    assert list(map(sum, zip(*pool.kind_bytes.values(), strict=True))) == pool.allocated_bytes
    assert "unknown" not in pool.kind_bytes


def test_a_leak_names_the_line_that_keeps_it_and_not_the_one_that_made_it(tmp_path):
    script = Script(
        tmp_path,
        """
        class Logger:
            def __init__(self):
                self.history, self.rows, self.seen = {"outputs": []}, [], []

            def log(self, output, sample):
                self.history["outputs"].append(output.detach())  # tensors
                self.rows.append({"values": output[:128].tolist()})  # objects
                self.seen.append(sample)  # shared

        model, logger, samples = nn.Linear(8, 512), Logger(), [bytes(1 << 21) for _ in range(30)]
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for sample in samples:
            output = model(torch.ones(1024, 8))
            output.sum().backward()
            optimizer.step()
            logger.log(output, sample)
        """,
    )
    leaks = {one.line: one for one in script.report().findings if one.kind == "growing_memory"}
    assert leaks.keys() == {script.line("tensors"), script.line("objects")}
    assert '`logger.history["outputs"]`' in leaks[script.line("tensors")].evidence[1]
    assert "`logger.rows` gains 2.0" in leaks[script.line("objects")].evidence[0]
    assert {one.severity for one in leaks.values()} == {"medium"}


def test_on_a_device_the_peak_is_the_allocators_and_the_tensors_explain_their_part():
    """The recording's memory is moved to a GPU whose allocator counts a workspace too."""
    recording, workspace = load(Path(__file__).parents[1] / "fixtures/memory-1/blocks.backspan"), 8 << 20
    host = build_report(recording).memory[0]
    allocations, seen = recording.detail.allocations, recording.detail.census.sightings
    earlier = seen.select((seen.seen_ns == seen.seen_ns.min()) & (seen.freed_ns != NEVER))
    count = len(earlier)
    frees = Allocations(earlier.freed_ns, -earlier.size_bytes, np.ones(count, bool), address=earlier.address)
    allocations = Allocations.join([allocations, frees])
    allocations = allocations.select(np.argsort(allocations.time_ns, kind="stable"))
    allocations.on_device[:], allocations.device[:], allocations.window[:], seen.device[:] = True, 0, 0, 0
    allocations.allocated_bytes = workspace + host.start_bytes + np.cumsum(allocations.size_bytes)
    recording.detail.allocations = allocations
    (pool,) = build_report(recording).memory
    assert (pool.name, pool.peak_bytes) == ("GPU 0", host.peak_bytes + workspace)
    assert pool.at_peak.kinds == host.at_peak.kinds | {"unknown": workspace}
    assert min(plan.peak_bytes for plan in pool.plans) > workspace


def test_buckets_count_and_storages_that_overlap_count_once(tmp_path):
    report = Script(
        tmp_path,
        """
        import numpy, os
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        torch.distributed.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=0, world_size=1)
        array = numpy.ones(1 << 20, "uint8")
        whole, part = torch.from_numpy(array), torch.from_numpy(array[1000:])
        model = nn.parallel.DistributedDataParallel(nn.Linear(256, 256, bias=False))
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            model(torch.ones(256)).sum().backward()
            optimizer.step()
        """,
    ).report()
    assert report.memory[0].at_peak.kinds["other"] == pytest.approx((1 << 20) + 4 * 256 * 256, abs=100)


def test_a_larger_batch_outside_the_detail_steps_is_noticed(tmp_path, trained):
    report = Script(
        tmp_path,
        """
        model = nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(100):
            model(torch.ones(400 if step == 5 else 10, 8)).square().mean().backward()
            optimizer.step()
        """,
    ).report()
    assert (report.memory[0].steps_vary, trained[1].memory[0].steps_vary) == (True, False)
