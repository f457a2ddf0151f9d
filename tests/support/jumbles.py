"""Recordings of random events, which nest and overlap in every way."""

from hypothesis import strategies as st

from backspan.model.event_names import NODE_WRAPPER_PREFIX
from support.pictures import recording_of

SPECIES = [
    ("cpu_op", "aten::mul"),
    ("cpu_op", "Custom"),
    ("cpu_op", NODE_WRAPPER_PREFIX + "MulBackward0"),
    ("cpu_op", NODE_WRAPPER_PREFIX + "CopySlices"),
    ("cuda_runtime", "launch"),
    ("cuda_runtime", "cudaStreamSynchronize"),
    ("cuda_runtime", "cudaDeviceSynchronize"),
    ("kernel", "gemm"),
    ("kernel", "ncclKernel_AllReduce"),
    ("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)"),
    ("cpu_op", "c10d::allreduce_"),
    ("user_annotation", "gloo:all_reduce"),
    ("user_annotation", "mine"),
    ("user_annotation", "ProfilerStep#1"),
    ("user_annotation", "Optimizer.step#SGD.step"),
    ("user_annotation", "enumerate(DataLoader)#next"),
]
small = st.integers(0, 3)
events = st.builds(
    lambda species, tid, ts, dur, number: {
        **dict(zip(("cat", "name"), species, strict=True)),
        "ph": "X",
        "pid": 0,
        "tid": tid,
        "ts": 1_000_000 + ts,
        "dur": dur,
        "args": {"Sequence number": number, "correlation": number},
    },
    st.sampled_from(SPECIES),
    st.integers(0, 1),
    st.integers(0, 60),
    st.integers(0, 40),
    small,
)
recordings = st.lists(events, max_size=25).map(lambda extra: recording_of("main [mul]", extra))
