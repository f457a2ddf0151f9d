"""Recognises the kernels of communication libraries by their names."""

import re

_PATTERN = "|".join(
    (
        # NCCL and its relatives, oneCCL, and Ascend's HCCL.
        r"(^|::|^_Z\w*\d)([nrmhe]ccl|cncl|msccl|oneccl|hcom_)",
        r"nvshmem|rocshmem|userbuffers|(^|::)kuserbuffers",
        # DeepEP and its forerunner, pplx-kernels, and MoRI.
        r"(^|::)deep_ep::(?!.*layout)|(^|::)(internode|intranode|internode_ll)::(?!.*layout)|(^|::)hybrid_ep::(dispatch|combine)",
        r"(^|::)(dispatch|combine)Kernel$|Ep(Dispatch|Combine)(Intra|Inter)Node|MoeDistribute(Dispatch|Combine)",
        # The all-reduces of vLLM, SGLang and AITER, and those of symmetric memory, TensorRT-LLM and FlashInfer.
        r"cross_device_reduce|quickreduce::|(^|::|_)(one|two)_?[sS]hot_?[aA]ll|multimem_|moeA2A(Dispatch|Combine)Kernel",
        r"symmetric_memory::(barrier|put_signal|wait_signal)_kernel",
        # A kernel that is named after a collective. "small_reduce" is not one.
        r"(?<![A-Za-z])(all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|all2all|allReduce|allGather|allToAll)",
        r"AllReduce|AllGather|ReduceScatter|reduceScatter|AllToAll|Alltoall",
    )
)
# A kernel that multiplies matrices as it communicates is mostly compute. The reductions of one GPU's warps and blocks
# borrow the names of collectives.
_COMPUTES = r"(?i)gemm|matmul|(warp|block)_?all_?reduce|^triton_(poi|red|per|tem|for)_"
# Every name that the pattern matches holds one of these. Looking for them first spares most names the pattern.
_HINTS = (
    "ccl",
    "cncl",
    "hcom",
    "shmem",
    "userb",
    "_ep:",
    "node",
    "dispatch",
    "combine",
    "reduce",
    "gather",
    "all",
    "multimem",
    "symmetric",
)
_WITHOUT_ARGUMENTS = re.compile(r"(?:void )?([^<(]*)")


def is_communication_kernel(name: str) -> bool:
    """Only the kernel's own name counts, since its template arguments can name anything."""
    found = _WITHOUT_ARGUMENTS.match(name.replace("(anonymous namespace)::", ""))
    own = found[1].strip() if found else name
    has_hint = any(map(own.lower().__contains__, _HINTS))
    return has_hint and bool(re.search(_PATTERN, own)) and not re.search(_COMPUTES, own)
