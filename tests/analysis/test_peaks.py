"""Devices, their peaks, and bounds on the device's clock."""

import contextlib
import json

import pytest

import backspan
from backspan.analysis.bounds.devices import data_sheet
from backspan.errors import InputError
from backspan.model.recording import DeviceProperties
from backspan.server.ingest import messages
from backspan.server.ingest.child import Children
from backspan.server.settings import Settings
from support.reports import row
from support.simulated import simulate, tensors, trace_of

SIDE = 4096
FLOPS = 2 * SIDE**3


def product(kernel="gemm_bf16", dtype="c10::BFloat16"):
    def step(machine, _):
        machine.op("mm", kernel, 10_000, inputs=tensors([SIDE, SIDE], [SIDE, SIDE], dtype=dtype))
        machine.synchronise()

    return step


def least_us(report):
    return row(report.ops, name="aten::mm").least_us


@pytest.mark.parametrize(
    ("device", "bf16_tflops"),
    [
        (DeviceProperties("NVIDIA H100 80GB HBM3", (9, 0), 132, warp_size=32), 989),
        (DeviceProperties("A100-SXM4-40GB"), 312),
        (DeviceProperties("NVIDIA L4"), 121),
        (DeviceProperties("NVIDIA L40S"), 362),
        (DeviceProperties("AMD Radeon Graphics", (9, 0), 104, 68_702_699_520, 64), 181),
        (DeviceProperties("", (9, 4), 304, 206_141_652_992, 64), 1307.4),
    ],
)
def test_a_known_device_has_its_dense_rate(device, bf16_tflops):
    assert data_sheet(device).flops_per_s["bf16"] == pytest.approx(bf16_tflops * 1e12)


@pytest.mark.parametrize(
    "device",
    [
        *map(DeviceProperties, ("NVIDIA L40", "NVIDIA A10G", "NVIDIA H20", "NVIDIA GB200", "NVIDIA H200 NVL", "")),
        DeviceProperties("NVIDIA A100-SXM4-40GB MIG 1g.5gb"),
        DeviceProperties("NVIDIA A100-SXM4-40GB", units=42),
        DeviceProperties("AMD Instinct MI300X", (9, 4), 38, 24 << 30, 64),
        DeviceProperties("AMD Instinct MI325X", (9, 4), 304, 256 << 30, 64),
        DeviceProperties("NVIDIA H800", (9, 0), 104, 64 << 30, 32),
    ],
)
def test_a_similar_or_partitioned_device_is_not_guessed(device):
    assert data_sheet(device) is None


@pytest.mark.parametrize(
    ("kernel", "dtype", "tflops"),
    [
        ("ampere_bf16_s16816gemm_bf16_128x128", "c10::BFloat16", 312),
        ("ampere_sgemm_128x64_nn", "float", 19.5),
        ("sm80_xmma_gemm_f32f32_tf32f32_f32", "float", 156),
        ("cutlass_80_tensorop_s1688gemm_128x128", "float", 156),
        ("cutlass_75_tensorop_s1688gemm_f16_128x128", "c10::Half", 312),
    ],
)
def test_a_product_is_held_to_the_peak_of_the_type_that_it_ran_in(kernel, dtype, tflops):
    report = simulate(product(kernel, dtype))
    assert least_us(report) == pytest.approx(FLOPS / tflops / 1e6)
    assert report.roofline.mfu == pytest.approx(least_us(report) / report.steps.mean_us)


def test_an_unknown_device_has_amounts_but_no_least_time():
    report = simulate(product(), gpu="NVIDIA Z9")
    assert (least_us(report), report.roofline.peaks, report.roofline.mfu) == (None, None, None)
    assert row(report.ops, name="aten::mm").bound.forward.flops == FLOPS
    assert "NVIDIA Z9 are not known" in row(report.notices, code="unknown_peaks").text


def test_a_type_with_no_peak_is_not_held_to_anothers():
    report = simulate(product(), gpu="Tesla V100-SXM2-16GB")
    assert (least_us(report), report.roofline.mfu) == (None, None)
    assert "no known peak rate for bf16" in row(report.notices, code="unknown_peaks").text


def test_the_device_account_goes_by_ops_and_then_by_kernels():
    def step(machine, _):
        machine.op("mm", "kernel_a", 1000)
        machine.op("relu", "kernel_b", 200)
        machine.op("relu", "kernel_b", 2)
        machine.op("copy_", "Memcpy HtoD", 30, category="gpu_memcpy", inputs=tensors([10**7], [10**7]))
        with machine.span("mylib::fused"):
            machine.launch("triton_poi_fused_add_0", 40)
            machine.launch("my_kernel", 500)
        machine.synchronise()
        machine.wait(7000)

    report = simulate(step)
    parts = report.account
    assert (parts.arithmetic_us, parts.memory_us, parts.copy_us) == (1000, 240, 30)
    assert (parts.bookkeeping_us, parts.unknown_us) == (2, 500)
    assert parts.python_us == pytest.approx(7000, abs=5)
    # The bus limits that copy, and not the device's memory.
    assert row(report.ops, name="aten::copy_").bound is None


def test_work_that_beats_the_memory_roof_is_labelled_and_not_clamped():
    report = simulate(lambda machine, _: machine.op("relu", "kernel", 10, inputs=tensors([8_000_000])))
    bound = row(report.ops, name="aten::relu").bound
    assert (bound.roof, bound.headroom_us) == ("cache", pytest.approx(10 - 32e6 / 1555e3, abs=0.001))


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "trace.json").write_bytes(trace_of(product(), gpu="NVIDIA Z9"))
    return tmp_path / "trace.json"


def test_given_figures_apply_to_any_device(trace):
    report = backspan.report(trace, peaks="bf16=100, bandwidth=2000")
    assert least_us(report) == pytest.approx(FLOPS / 100e6)
    assert (report.roofline.peaks.device, report.roofline.peaks.source) == ("NVIDIA Z9", "given")


@pytest.mark.parametrize(("name", "expected_us"), [("NVIDIA Z9", FLOPS / 100e6), ("NVIDIA Z90", None)])
def test_a_file_of_peaks_applies_to_the_devices_that_it_names(trace, tmp_path, monkeypatch, name, expected_us):
    (tmp_path / "peaks.json").write_text(json.dumps({name: {"bf16": 100, "bandwidth": 2000}}))
    monkeypatch.setenv("BACKSPAN_PEAKS", str(tmp_path / "peaks.json"))
    assert least_us(backspan.report(trace)) == pytest.approx(expected_us)


@pytest.mark.parametrize(
    ("peaks", "cause"),
    [
        ("bf16=312", "need the bandwidth"),
        ("half=312,bandwidth=1555", "'half', which is not one of"),
        ("bf16=312e12,bandwidth=1555", "number of TFLOP/s"),
        ("bf16=312,bandwidth=nan", "number of GB/s"),
        ("H100", "Cannot read the peaks in H100"),
    ],
)
def test_a_mistake_in_the_peaks_is_named(trace, peaks, cause):
    with pytest.raises(InputError, match=cause):
        backspan.report(trace, peaks=peaks)


def test_a_server_refuses_figures_that_name_no_device(monkeypatch):
    monkeypatch.setenv("BACKSPAN_PEAKS", "bf16=312,bandwidth=1555")
    with pytest.raises(InputError, match="BACKSPAN_PEAKS: must be a JSON file"):
        Settings.load()


@pytest.mark.slow
def test_the_process_that_reads_an_upload_uses_the_operators_file(trace, tmp_path, monkeypatch):
    (tmp_path / "peaks.json").write_text(json.dumps({"NVIDIA Z9": {"bf16": 100, "bandwidth": 2000}}))
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BACKSPAN_PEAKS", "peaks.json")
    with contextlib.closing(Children()) as children, children.start(messages.ReadUpload(str(trace)), folder) as child:
        assert (child.wait(), child.problem()) == (True, None)
    assert json.loads((folder / messages.report_name(0)).read_text())["roofline"]["peaks"]["source"] == "given"
