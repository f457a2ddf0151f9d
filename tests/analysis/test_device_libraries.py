"""What FSDP, ROCm, gloo and the newer products look like in a trace, and what the report makes of them."""

import pytest

from support.reports import row
from support.simulated import simulate, tensors

FP8 = "c10::Float8_e4m3fn"


def compute(gpu):
    for _ in range(10):
        gpu.op("mm")


@pytest.mark.parametrize("name", ["FSDP::all_gather_copy_out (layers.0)", "FullyShardedDataParallel._pre_forward"])
def test_the_kernels_that_fsdp_copies_with_are_communication(name):
    def step(gpu, _):
        with gpu.span(name, "user_annotation"):
            gpu.op("collective", "ncclKernel_AllGather", 2000)
            gpu.op("copy_", "split_with_sizes_copy_out", 3000)
        gpu.op("copy_", "copy_kernel", 100)
        compute(gpu)
        gpu.synchronise()

    report = simulate(step)
    assert (row(report.rest, name="Communication").us, row(report.ops, name="aten::copy_").forward_us) == (5000, 100)
    assert row(report.findings, kind="exposed_communication").recoverable_us <= 2000


@pytest.mark.parametrize(
    ("call", "call_us", "cure"),
    [("hipMemcpyWithStream", 5, "pin_memory()"), ("hipMemcpyAsync", 5, "pin_memory()"), ("hipMemcpyAsync", 0, "side")],
)
def test_a_copy_on_rocm_gets_its_cure_by_whether_it_blocks_the_host(call, call_us, cure):
    def step(gpu, _):
        gpu.op("copy_", "Memcpy HtoD (Host -> Device)", 6000, category="gpu_memcpy", call=call)
        if call_us:
            # The call returns only when its copy is done.
            op, launch = gpu.events[-3:-1]
            gpu.host_us = gpu.device_us + call_us
            launch["dur"], op["dur"] = gpu.host_us - launch["ts"] - 1, gpu.host_us - op["ts"]
        compute(gpu)

    found = row(simulate(step, gpu="AMD Instinct MI250X").findings, kind="host_device_copies")
    assert (cure in found.after, found.recoverable_us) == (True, pytest.approx(6000, rel=0.1))


def test_gloo_is_not_advised_a_hook_that_needs_nccl():
    def step(host, _):
        with host.span("aten::mm"):
            host.wait(10_000)
        with host.span("gloo:all_reduce", "user_annotation"):
            host.wait(8000)

    assert "fp16_compress_hook" in row(simulate(step).findings, kind="exposed_communication").after


@pytest.mark.parametrize(
    ("op", "inputs", "flops"),
    [
        ("aten::_scaled_mm_v2", tensors([64, 32], [32, 16], dtype=FP8), 2 * 64 * 32 * 16),
        ("aten::_scaled_mm", tensors([64, 16], [16, 16], dtype="c10::Float4_e2m1fn_x2"), None),
        ("aten::_grouped_mm", tensors([4, 64, 32], [4, 32, 16]), 2 * 4 * 64 * 32 * 16),
        ("aten::_grouped_mm", tensors([256, 32], [4, 32, 16], [4]), None),
        ("aten::_scaled_grouped_mm", tensors([4, 64, 32], [4, 32, 16], dtype=FP8), 2 * 4 * 64 * 32 * 16),
        ("aten::_weight_int4pack_mm", tensors([64, 32], [2, 1, 32, 4]), None),
        ("triton_tem_fused_flex_attention_0", tensors([1, 8, 128, 64], [1, 8, 128, 64], [1, 8, 128, 64]), None),
    ],
)
def test_a_newer_product_is_counted_or_marked_as_uncounted(op, inputs, flops):
    def step(gpu, _):
        with gpu.span(op, **inputs):
            gpu.launch("kernel", 1000)

    forward = simulate(step).flops.forward
    assert (forward.calls, forward.uncounted_calls, forward.flops) == (1, int(flops is None), flops)


def test_a_grouped_product_that_runs_group_by_group_is_counted_by_its_groups():
    def step(gpu, _):
        with gpu.span("aten::_grouped_mm", **tensors([256, 32], [2, 32, 16], [2])):
            for rows in (100, 28):
                gpu.op("mm", inputs=tensors([rows, 32], [32, 16]))

    forward = simulate(step).flops.forward
    assert (forward.uncounted_calls, forward.flops) == (0, 2 * 128 * 32 * 16)
