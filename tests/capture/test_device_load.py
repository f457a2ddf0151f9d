"""A GPU's load, read through ctypes from a stand-in for NVML that is compiled with NVML's own layouts."""

import ctypes
import os
import shutil
import subprocess

import pytest

from backspan.capture.steps import nvml
from backspan.capture.steps.device_load import DeviceLoadReader
from backspan.model.step_load import DeviceLoad
from support.fake_gpu import FakeCuda

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler")]
SOURCE = """
#include <string.h>
typedef unsigned long long u64;
typedef struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; } Sample;
unsigned count, pids[8], percents[8], reasons, tells_work;
#define CHECK if (device != (void *)0x7f0012345678) return 2;
int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
    *device = (void *)0x7f0012345678;
    return strcmp(uuid, "GPU-uuid-3") ? 6 : 0;
}
int nvmlDeviceGetClockInfo(void *device, int kind, unsigned *mhz) { CHECK *mhz = kind == 1 ? 1410 : 1; return 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, u64 *bits) { CHECK *bits = reasons; return 0; }
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *rows, Process *out) {
    CHECK for (*rows = 0; *rows < count; ++*rows) out[*rows] = (Process){pids[*rows], 1 << 30, ~0u, ~0u};
    return 0;
}
int nvmlDeviceGetProcessUtilization(void *device, Sample *out, unsigned *rows, u64 since) {
    CHECK if (!tells_work) return 3;
    for (*rows = 0; *rows < count; ++*rows) out[*rows] = (Sample){pids[*rows], since + 1, percents[*rows], 9, 9, 9};
    return 0;
}
"""
OWN = os.getpid()
# No process has these ids, like those of the host as a container sees them.
A, B, C = 5_000_001, 5_000_002, 5_000_003


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("nvml") / "nvml.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, "-x", "c", "-"], input=SOURCE, text=True, check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture
def read(library, monkeypatch):
    def read(percents, reasons=0, tells_work=True, companions=0, used=(3,)):
        FakeCuda(monkeypatch, used)
        for name, value in (("count", len(percents)), ("reasons", reasons), ("tells_work", tells_work)):
            ctypes.c_uint.in_dll(library, name).value = value
        for name, values in (("pids", percents), ("percents", percents.values())):
            (ctypes.c_uint * 8).in_dll(library, name)[: len(percents)] = list(values)
        return DeviceLoadReader(companions).read()

    monkeypatch.setattr(nvml, "_library", lambda: library)
    return read


@pytest.mark.parametrize(
    ("percents", "options", "others"),
    [
        ({OWN: 90}, {}, 0),
        ({OWN: 50, A: 40, B: 0}, {}, 1),
        ({OWN: 0, A: 40}, {}, 1),
        ({OWN: 50, A: 40}, {"companions": 1}, 0),
        ({OWN: 50, A: 40}, {"tells_work": False}, None),
        ({A: 90}, {}, 0),
        ({A: 90, B: 0}, {}, 0),
        ({A: 30, B: 30, C: 30}, {}, 2),
        ({}, {}, None),
    ],
)
def test_only_other_processes_that_run_kernels_count(read, percents, options, others):
    assert read(percents, **options) == DeviceLoad(others, 1410, False)


def test_a_sibling_rank_is_no_other_load(read, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert read({OWN: 30, os.getppid(): 30, A: 30}).other_processes == 1
    assert read({A: 50, B: 50}).other_processes is None
    assert read({A: 30, B: 30, C: 30}).other_processes == 1


@pytest.mark.parametrize(("reasons", "is_throttled"), [(0x01, False), (0x04, False), (0x24, True), (0x88, True)])
def test_heat_is_throttling_and_the_usual_power_cap_is_not(read, reasons, is_throttled):
    assert read({OWN: 90}, reasons).is_throttled == is_throttled


def test_the_load_is_unknown_without_a_gpu_or_its_library(read, monkeypatch):
    assert (read({OWN: 90}, used=()), read({OWN: 90}, used=[1])) == (None, None)
    monkeypatch.setattr(nvml, "_library", lambda: None)
    assert read({OWN: 90}) is None
    monkeypatch.setattr(nvml, "_library", lambda: 1 / 0)
    assert read({OWN: 90}) is None
