"""Tests of device work that is not NVIDIA's or AMD's, and of communication that is not NCCL's."""

import json

import pytest

from backspan.importers.kineto.communication import is_communication_kernel
from backspan.pipeline import build_report
from support.recordings import read_stock_trace
from support.reports import assert_adds_up, row
from support.simulated import simulate


def span(category, name, start_us, duration_us, pid=100, tid=100, **args):
    event = {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": 1000 + start_us, "dur": duration_us, "args": args}
    return {**event, "cat": category} if category else event


def process(pid, name):
    return {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}


def arrow(op_us, task_us, pid=800, tid=3):
    both = {"cat": "async_npu", "name": "torch_to_npu", "id": task_us}
    return [
        {**both, "ph": "s", "pid": 100, "tid": 100, "ts": 1000 + op_us},
        {**both, "ph": "f", "pid": pid, "tid": tid, "ts": 1000 + task_us},
    ]


HOST = [
    span("user_annotation", "ProfilerStep#1", 0, 1000),
    span("cpu_op", "aten::mm", 10, 20),
    span("cpu_op", "aten::relu", 40, 20),
]


def report_of(*events):
    report = build_report(read_stock_trace(json.dumps([*HOST, *events]).encode()))
    assert_adds_up(report)
    return report


@pytest.mark.parametrize("queue", [[span("enqueue", "Enqueue", 45, 5)], []], ids=["task queue", "no queue"])
def test_ascend_tasks_go_to_their_ops_and_waits_and_summaries_are_no_work(queue):
    report = report_of(
        *queue,
        span("cpu_op", "HcclAllreduce", 70, 10),
        *(process(800, "Ascend Hardware"), process(801, "HCCL"), process(802, "Overlap Analysis"), process(9, "CANN")),
        *(span(None, "aclnnMm_Cast", 100, 10, 800, 3), *arrow(10, 100)),
        *(span(None, "aclnnMm_MatMulV2", 110, 200, 800, 3), *arrow(10, 110)),
        *(span(None, "aclnnRelu_Relu", 310, 30, 800, 3), *arrow(40, 310)),
        *(span(None, "hcom_allReduce__503_0_1", 400, 100, 801, 1), *arrow(70, 400, 801, 1)),
        span(None, "Notify_Wait", 400, 90, 801, 2),
        span(None, "EVENT_WAIT", 340, 500, 800, 3),
        span(None, "Computing", 100, 240, 802, 0),
        span(None, "AscendCL@aclrtSynchronizeDevice", 90, 420, 9, 100),
    )
    assert [(one.name, one.forward_us) for one in report.ops[:2]] == [("aten::mm", 210), ("aten::relu", 30)]
    assert (report.clock, report.totals.device_busy_us, report.devices[0].name) == ("device", 340, "NPU 800")
    assert [(one.name, one.us) for one in report.collectives] == [("all_reduce", 100)]
    assert "missing_events" not in report.warning_codes


@pytest.mark.parametrize(
    ("runtime", "work", "device"),
    [
        ("xpu_runtime", "kernel", "XPU 0"),
        ("mtia_runtime", "mtia_ccp_events", "MTIA 0"),
        ("mlu_runtime", "mlu_memcpy", "MLU 0"),
        ("privateuse1_runtime", "kernel", "PrivateUse1 0"),
    ],
)
def test_work_under_another_vendors_categories_is_linked_to_its_launch(runtime, work, device):
    report = report_of(
        span(runtime, "submit", 15, 5, correlation=4),
        span(work, "product", 100, 200, 0, 7, correlation=4),
        span("mtia_ccp_events", "event_wait", 300, 500, 0, 7),
    )
    assert (row(report.ops, name="aten::mm").forward_us, report.totals.device_busy_us) == (200, 200)
    assert report.devices[0].name == device


@pytest.mark.parametrize(
    ("events", "told"),
    [
        ([span("hpu_op", "gemm", 100, 200)], "1 events in the category `hpu_op`"),
        ([process(5, "Acme 0"), span(None, "gemm", 100, 200, 5, 1)], "in the process `Acme 0`"),
        ([span("xpu_runtime", "urEnqueueKernelLaunch", 15, 5)], "Record with ProfilerActivity.XPU."),
    ],
)
def test_device_work_that_is_not_read_is_told_with_no_advice_to_record_cuda(events, told):
    report = report_of(*events)
    assert any(told in warning for warning in report.warnings)
    assert "CUDA" not in " ".join([*report.warnings, *(level.how for level in report.levels), report.diagnosis.summary])
    assert (report.diagnosis.verdict, report.findings) == ("unknown", [])


def test_a_tools_own_spans_on_the_host_are_no_device_work():
    assert "missing_events" not in report_of(span("logging", "flush", 100, 200)).warning_codes


@pytest.mark.parametrize(
    "name",
    [
        "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        "void deep_ep::internode_ll::dispatch<true, 3, 10, 7168>(void*, float*)",
        "void deep_ep::intranode::cached_notify_combine<8>(void**, int*)",
        "void vllm::cross_device_reduce_2stage<__nv_bfloat16, 8>(vllm::RankData*)",
        "_ZN5aiter26cross_device_reduce_1stageI14__hip_bfloat16Li8EEEvPNS_8RankDataE",
        "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1, half>(Params)",
        "void tensorrt_llm::kernels::twoShotAllReduceKernel<half, 8>(AllReduceParams)",
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
        "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8>(int, int)",
        "kuserbuffers_pushrecv(int, int)",
        "void nvshmemi_signal_wait_until_on_stream_kernel(unsigned long*)",
        "hcom_reduceScatter_",
    ],
)
def test_other_libraries_kernels_communicate(name):
    assert is_communication_kernel(name)


@pytest.mark.parametrize(
    "name",
    [
        "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float>>(ReduceOp<float>)",
        "void at::native::_scatter_gather_elementwise_kernel<128, 4>(int)",
        "void flash::flash_fwd_splitkv_combine_kernel<Traits, 4>(Params)",
        "void softmax_warp_forward<float, flash::Allreduce<4>>(float*)",
        "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
        "void tutel::dispatch_kernel(float*)",
        "small_reduce_kernel",
        "triton_poi_fused_add_all_reduce_mul_3",
        "kernel_gemm_reduce_scatter_persistent",
    ],
)
def test_kernels_that_only_sound_like_communication_compute(name):
    assert not is_communication_kernel(name)


def test_a_custom_all_reduce_is_a_collective_and_no_compute():
    def step(machine, _):
        machine.op("mm", us=1000)
        machine.launch("void vllm::cross_device_reduce_1stage<half, 2>(RankData*)", 400)

    report = simulate(step)
    assert [(one.name, one.us) for one in report.collectives] == [("all_reduce", 400)]
    assert row(report.devices[0].parts, name="exposed communication").us == 400
