"""On real torch: scripts whose memory runs out. No test takes much of it: they ask for the impossible, or pretend."""

import json
import shlex
import subprocess

import msgspec
import pytest
import torch

import backspan
from backspan.capture.memory import system
from backspan.capture.memory.errors import find_refusal
from backspan.capture.options import Options, Target
from backspan.capture.request import Request
from backspan.launch import commands, memory
from backspan.model.report import Report
from support.commands import BACKSPAN, Script
from support.reports import row
from support.warm import warm_python

pytestmark = pytest.mark.slow

MIB = 1 << 20
ON_GPU = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total capacity of 24.00 GiB of which 512.00 MiB is "
    "free. Including non-PyTorch memory, this process has 23.50 GiB memory in use. Of the allocated memory 19.00 GiB "
    "is allocated by PyTorch, and {} is reserved by PyTorch but unallocated."
)
LOOP = """
    model = nn.Linear(256, 1024)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def main():
        kept, total, data = [], 0, torch.ones(20, 1024, 256)
        for step in range(20):
            hidden = model(data[step]).tanh()  # saves
            {}  # keeps
            if step == {}:
                {}  # fails
            hidden.sum().backward()
            optimizer.step()

    main()
"""


def failed(tmp_path, keeps="pass", step=6, fails="torch.empty(1 << 50)", options=()):
    script = Script(tmp_path, LOOP.format(keeps, step, fails))
    done = script.run("--json", "--python", warm_python(), *options)
    assert (done.returncode, "ran out of" in done.stderr) == (1, True), done.stderr
    report = msgspec.json.decode(done.stdout, type=Report)
    assert (report.findings[0].kind, report.diagnosis.verdict) == ("out_of_memory", "findings")
    assert not any("run longer" in warning for warning in report.warnings)
    return script, report, report.memory[0].failure


@pytest.mark.parametrize("step", [0, 6], ids=["in the first step", "in a step that is not traced"])
def test_a_shortage_names_the_request_and_what_was_alive(tmp_path, step):
    script, report, failure = failed(tmp_path, "kept.append(data[step])", step)
    assert (failure.cause, failure.requested_bytes, failure.step) == ("shortage", 4 << 50, step + 1)
    assert (report.findings[0].line, failure.leaks) == (script.line("fails"), [])
    saves = row(failure.alive.lines, line=script.line("saves"))
    assert saves.kinds.items() >= {"parameters": MIB + 4096}.items()
    assert saves.kinds["activations"] == 4 * MIB
    assert sum(one.bytes for one in failure.alive.lines) == report.memory[0].peak_bytes


@pytest.mark.parametrize(
    ("keeps", "variable"),
    [
        ("kept.append({'hidden': hidden.detach()})", "kept"),
        ("kept.append(bytes(8 << 20))", "kept"),
        ("total = total + model(data[step]).exp().mean()", "total"),
    ],
    ids=["tensors", "objects", "a graph"],
)
def test_a_leak_names_the_line_that_keeps_it_wherever_the_request_fails(tmp_path, keeps, variable):
    script, report, failure = failed(tmp_path, keeps, fails="raise MemoryError")
    assert (failure.cause, failure.line, failure.leaks[0].variable) == ("leak", script.line("fails"), variable)
    assert report.findings[0].line == script.line("keeps")


@pytest.mark.parametrize(("cached", "cause"), [("4.00 GiB", "fragmentation"), ("100.00 MiB", "shortage")])
def test_a_gpus_error_gives_the_allocators_figures(tmp_path, cached, cause):
    # Beside a GPU, the first steps are recorded lightly.
    fails, options = f"raise torch.OutOfMemoryError({ON_GPU.format(cached)!r})", ("--recording", "light")
    _, report, failure = failed(tmp_path, step=0, fails=fails, options=options)
    assert (report.memory[0].name, failure.cause, failure.allocated_bytes) == ("GPU 1", cause, 19 << 30)
    assert (failure.requested_bytes, failure.free_bytes, failure.limit_bytes) == (2 << 30, 512 * MIB, 24 << 30)


def test_a_full_collection_that_gains_little_is_no_leak(tmp_path):
    script = Script(
        tmp_path,
        """
        cache, views, model = [torch.ones(1 << 20) for _ in range(20)], [], nn.Linear(4, 4)
        shards, optimizer = [torch.ones(1 << 20) for _ in range(20)], torch.optim.SGD(model.parameters())
        for shard in shards[:6]:
            model(shard[:4]).sum().backward()
            optimizer.step()
            cache.append(torch.ones(1))
            views.append(shard[:4])
        raise MemoryError
        """,
    )
    failure = json.loads(script.run("--json", "--python", warm_python()).stdout)["memory"][0]["failure"]
    assert (failure["cause"], failure["leaks"]) == ("shortage", [])


def test_an_evaluation_that_keeps_its_graphs_is_a_leak(tmp_path):
    lines = ["for rows in data:", "    kept.append(model(rows).exp().mean())  # evaluates", "raise MemoryError"]
    evaluation = f"\n{' ' * 16}".join(lines)
    script, report, failure = failed(tmp_path, fails=evaluation)
    assert (failure.cause, report.findings[0].line) == ("leak", script.line("evaluates"))


def test_an_error_that_a_handler_replaces_is_still_recognised():
    def train():
        try:
            torch.empty(1 << 50)
        except RuntimeError:
            raise SystemExit(1) from None

    with pytest.raises(SystemExit) as raised:
        train()
    assert find_refusal(raised.value).requested_bytes == 4 << 50
    assert find_refusal(ValueError("not enough memory entries in the buffer")) is None


def test_a_profiled_block_and_a_stock_trace_have_the_finding_too(tmp_path):
    with pytest.raises(RuntimeError), backspan.profile(out=tmp_path / "run.backspan") as profiled:
        torch.empty(1 << 50)
    with torch.profiler.profile(profile_memory=True) as stock, pytest.raises(RuntimeError):
        torch.ones(1000).expand(1 << 40, 1000).clone()
    for report, requested_bytes in ((profiled.report(), 4 << 50), (backspan.report(stock), 4000 << 40)):
        assert (report.findings[0].kind, report.memory[0].failure.requested_bytes) == ("out_of_memory", requested_bytes)


def test_the_run_is_written_when_no_address_space_is_left(tmp_path):
    script = Script(tmp_path, "kept = []\nwhile True:\n    kept.append(torch.empty(1 << 20))  # fails")
    command = f"ulimit -v 3000000; {shlex.join([BACKSPAN, 'run', '--json', str(script.path)])}"
    done = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, text=True, timeout=240)
    report = msgspec.json.decode(done.stdout, type=Report)
    assert (done.returncode, report.findings[0].line) == (1, script.line("fails"))
    assert report.memory[0].failure.alive.lines[0].name == "The variable kept"


KILLED = """
    import glob, os, pathlib, zipfile
    from backspan.capture.memory import system

    def saved():
        return [zipfile.ZipFile(one).read("rank0/observed.json") for one in glob.glob("scratch/last-known*")]

    system.available_bytes = lambda: 200 << 20
    model, kept = nn.Linear(8, 8), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1000):
        model(torch.ones(8)).sum().backward()
        optimizer.step()
        kept.append(torch.ones(5 << 20))  # keeps
        time.sleep(0.3)
        if step > 3 and any(b'"name": "kept"' in one for one in saved()):
            open("vmstat", "w").write("oom_kill 4")
            os.kill(os.getpid(), 9)
"""


def test_a_process_that_the_kernel_kills_leaves_what_was_last_known(tmp_path, monkeypatch):
    (vmstat := tmp_path / "vmstat").write_text("oom_kill 3")
    monkeypatch.setattr(memory, "_VMSTAT", vmstat)
    script, watch = Script(tmp_path, KILLED), memory.MemoryWatch()
    (folder := tmp_path / "scratch").mkdir()
    request = Request(Target.parse("train.py", []), Options(baseline=40), str(tmp_path / "run.backspan"))
    done = subprocess.run(commands.capture_command(request, folder), cwd=tmp_path, capture_output=True, timeout=240)
    outcome = commands.read_outcome(folder, done.returncode)
    assert not memory.MemoryWatch().rescued(outcome, folder).wrote_run
    assert watch.rescued(outcome, folder).wrote_run
    report = backspan.report(request.out)
    failure = report.memory[0].failure
    assert (failure.outcome, failure.cause, report.steps.count) == ("killed", "leak", 0)
    assert (report.findings[0].kind, report.findings[0].line) == ("out_of_memory", script.line("keeps"))


@pytest.mark.parametrize(
    ("group", "limit", "stat"),
    [
        ("0::/a/b", "memory.max", "anon 300\nfile 5000\nshmem 100"),
        ("4:memory:/a/b", "memory.limit_in_bytes", "total_rss 400"),
    ],
)
def test_the_tightest_control_group_decides_what_is_left(tmp_path, monkeypatch, group, limit, stat):
    for folder, text in (("a", "1000"), ("a/b", "max")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / limit).write_text(text)
        (tmp_path / folder / "memory.stat").write_text(stat)
    (tmp_path / "groups").write_text(group)
    monkeypatch.setattr(system, "_OWN_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(system, "_CGROUPS", {name: (tmp_path, *rest) for name, (_, *rest) in system._CGROUPS.items()})
    assert system.available_bytes() == 600
