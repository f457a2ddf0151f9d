"""Capture beside an accelerator, on stand-ins for the device."""

import functools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from backspan import profile
from backspan.bench.pytorch.measure import peak_bytes
from backspan.capture import environment
from backspan.capture.hooks import accelerator
from backspan.capture.steps.clock import StepClock, synchronize
from backspan.capture.steps.torch_profiler import RECORDS_ALL_THREADS, TorchProfiler, release_cupti
from support.commands import backspan
from support.fake_gpu import USES, FakeCuda

TRAINING = """\
import torch
{}
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def make():
    return torch.sum, (torch.ones(2),)
if __name__ == "__main__":
    for _ in range({}):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
"""


def python(source, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "KINETO_LOG_LEVEL"}
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, env=inherited | variables)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("build", "has_driver", "expected"), [("13.0", True, True), ("13.0", False, False), (None, True, False)]
)
def test_a_gpu_is_noticed_without_asking_its_driver(monkeypatch, tmp_path, build, has_driver, expected):
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setitem(accelerator._DRIVER_FILES, "cuda", [tmp_path if has_driver else tmp_path / "absent"])
    for name in ("device_count", "is_available", "current_device"):
        monkeypatch.setattr(torch.cuda, name, lambda: pytest.fail("This can start the driver"))
    assert accelerator.may_have_accelerator() == expected
    assert (accelerator.accelerator_in_use(), accelerator.generator_states()) == (False, [])


@pytest.mark.parametrize("allocator", ["own", "pluggable", "uncached"])
def test_a_script_on_another_device_than_the_current_one_is_measured_there(monkeypatch, allocator):
    cuda = FakeCuda(monkeypatch, used=[3])
    cuda.has_pluggable_allocator = allocator == "pluggable"
    if allocator == "uncached":
        monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
        cuda.used.clear()
    clock = StepClock()
    for _ in range(3):
        clock.tick()
        cuda.busy_until_ms[3] += 250
    assert (clock.steps_us(), cuda.synchronised) == ([250_000, 250_000], [])
    profiler = TorchProfiler(device=True, shapes=False, memory=False)
    profiler.start()
    profiler.stop()
    assert cuda.synchronised == [3, 3]
    assert (environment.hardware(), [state.item() for state in accelerator.generator_states()]) == ("GPU 3", [3])
    assert (cuda.contexts, cuda.current) == ({3}, 0)


def test_a_script_that_only_asked_about_the_gpu_ran_on_the_processor(monkeypatch):
    on_processor = environment.hardware()
    cuda = FakeCuda(monkeypatch, used=[])
    synchronize()
    assert (environment.hardware(), accelerator.accelerator_in_use(), cuda.contexts) == (on_processor, False, set())


def test_a_benchmarks_memory_is_unknown_under_a_pluggable_allocator(monkeypatch):
    FakeCuda(monkeypatch).has_pluggable_allocator = True
    assert peak_bytes(lambda: None) is None


@pytest.mark.parametrize("setting", ["1", None])
def test_cupti_is_torn_down_only_after_the_last_profiler(monkeypatch, setting):
    FakeCuda(monkeypatch)
    monkeypatch.setenv("TEARDOWN_CUPTI", setting) if setting else monkeypatch.delenv("TEARDOWN_CUPTI", raising=False)
    seen, disable = [], torch._C._autograd._disable_profiler
    monkeypatch.setattr(
        torch._C._autograd, "_disable_profiler", lambda: seen.append(os.getenv("TEARDOWN_CUPTI")) or disable()
    )
    profiler = TorchProfiler(device=True, shapes=False, memory=False)
    profiler.start()
    profiler.stop()
    assert (seen, os.getenv("TEARDOWN_CUPTI")) == (["0"], setting)
    release_cupti()
    assert (seen, torch.autograd._profiler_enabled()) == (["0", "1"] if setting else ["0"], False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "command", "steps"), [("MPS", "run", 50), ("XPU", "run", 2), ("MPS", "bench", 0), ("XPU", "bench", 0)]
)
def test_a_device_that_cannot_be_timed_is_refused(tmp_path, kind, command, steps):
    (tmp_path / "train.py").write_text(TRAINING.format(USES[kind], steps))
    done = backspan(command, "train.py" if command == "run" else "train.py:make", cwd=tmp_path)
    assert (done.returncode, f"({kind}), which Backspan cannot time" in " ".join(done.stderr.split())) == (2, True), (
        done
    )
    assert not list(tmp_path.glob("*.backspan"))


def test_profile_refuses_a_device_that_cannot_be_timed_and_lets_training_go_on(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.backends.mps, "is_available", functools.cache(lambda: True))
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 4096)
    weights = torch.ones(2, requires_grad=True)

    def train():
        with profile(tmp_path / "run.backspan") as profiler:
            for _ in range(30):
                weights.sum().backward()
                profiler.step()

    with pytest.warns(Warning, match=r"\(MPS\), which Backspan cannot time"):
        train()
    assert (weights.grad.tolist(), list(tmp_path.iterdir())) == ([30, 30], [])


@pytest.mark.slow
def test_profiling_imports_no_compiler_and_logs_nothing_but_leaves_the_scripts_own_profiler_as_it_was():
    done = python("""
import os, sys, torch
from backspan.capture.steps.torch_profiler import TorchProfiler
variables = dict(os.environ)
for device in (False, True):
    profiler = TorchProfiler(device=device, shapes=True, memory=True)
    profiler.start()
    print("the script's line", file=sys.stderr)
    profiler.stop()
assert variables == dict(os.environ) and "torch._dynamo" not in sys.modules
print("its own profiler", file=sys.stderr)
with torch.autograd.profiler.profile(use_kineto=True):
    pass
""")
    alone = python("import torch\nwith torch.autograd.profiler.profile(use_kineto=True): pass")
    ours, _, its_own = done.stderr.partition("its own profiler\n")
    assert (ours, its_own.count("USDT")) == ("the script's line\n" * 2, alone.stderr.count("USDT"))


@pytest.mark.skipif(not RECORDS_ALL_THREADS, reason="This torch records only one thread")
@pytest.mark.parametrize("all_threads", [False, True])
def test_another_threads_ops_are_recorded_on_request(tmp_path, all_threads):
    profiler = TorchProfiler(device=True, shapes=True, memory=False, all_threads=all_threads)
    profiler.start()
    with ThreadPoolExecutor() as pool:
        pool.submit(torch.eye, 2).result()
    profiler.stop()
    profiler.export(tmp_path / "trace.json")
    names = {event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    assert ("aten::eye" in names) == all_threads


@pytest.mark.slow
def test_profile_adds_no_line_of_kinetos_to_the_log_and_hides_none_of_the_scripts_warnings(tmp_path):
    done = python(f"""
import warnings, backspan, torch
weights = torch.ones(2, requires_grad=True)
with backspan.profile({str(tmp_path / "run.backspan")!r}) as profiler:
    while not profiler.path:
        weights.sum().backward()
        profiler.step()
warnings.warn("the script's own")
""")
    assert ("USDT" in done.stderr, "UserWarning: the script's own" in done.stderr) == (False, True)
