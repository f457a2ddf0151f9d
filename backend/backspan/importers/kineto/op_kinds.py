"""The table that recognises op kinds in the names that torch, CUDA and their libraries record."""

import re
from collections.abc import Callable

from backspan.importers.kineto.communication import is_communication_kernel
from backspan.model.event_names import NODE_WRAPPER_PREFIX
from backspan.model.op_kinds import DeviceKind, FrameworkKind, KindTable, OpKind
from backspan.runfile.layout import LOADER_FETCH_PREFIX, OPTIMIZER_STEP_PREFIX

_Test = Callable[[str], object]


def _starts(*patterns: str) -> _Test:
    return re.compile("|".join(patterns)).match


def _contains(*patterns: str) -> _Test:
    return re.compile("|".join(patterns)).search


def _op(names: str) -> str:
    """Return a pattern for the whole name of any of these ATen ops."""
    return rf"aten::({names})$"


def _node(names: str) -> str:
    """Return a pattern for the backward node of any of these ops, with or without the engine's wrapper."""
    return rf"({NODE_WRAPPER_PREFIX})?({names})Backward\d*$"


_VIEW_WRITE_NODE = r".*CopySlices$"
_COMPILED_REGION = "Torch-Compiled Region"
_VIEWS = (
    "view|view_as|_unsafe_view|detach|alias|as_strided|expand|expand_as|reshape|_reshape_alias|t|transpose"
    "|permute|squeeze|unsqueeze|select|slice|narrow|split|split_with_sizes|chunk|unbind"
)
_DISPATCH_ONLY = (
    # More views, then allocations and queries.
    f"({_VIEWS})_?|(un)?flatten|unfold|diagonal|movedim|swapaxes|numpy_T|m[TH]|real|imag|_?conj|view_as_(real|complex)"
    "|reshape_as|unsafe_(chunk|split)|tensor_split|broadcast_(to|tensors)|meshgrid|resolve_(conj|neg)|lift_fresh|set_"
    r"|(new_)?empty\w*|resize_|resize_as_|result_type|is_\w+|size|stride|item|_local_scalar_dense|record_stream"
    # Wrappers.
    "|to|_to_copy|type_as|clone|contiguous|stack|[hv]stack|concat|pad|(new_)?(zeros|ones|full|randn?|randint)(_like)?"
    r"|scalar_tensor|linear|matmul|einsum|tensordot|outer|conv(_transpose)?\dd|scaled_dot_product_attention"
    "|_scaled_dot_product_attention_math|lstm|gru|rnn_(tanh|relu)|(lstm|gru)_cell|(log_|_safe_)?softmax|dropout_?"
    r"|(layer|batch|group|instance|rms)_norm|_batch_norm_impl_index|(max|adaptive_avg)_pool2d|cross_entropy_loss"
    "|nll_loss(_nd|2d)?|square|logsumexp|index_put_?|embedding_bag|cdist"
    "|(select|slice|diagonal|gather|index_select|embedding|value_selecting_reduction)_backward"
)

TORCH_KINDS: KindTable = {
    OpKind.PRODUCT: _starts(
        _op(
            r"mm|bmm|mv|dot|_scaled_mm(_v2)?|(_scaled)?_grouped_mm(_v2)?|_int_mm|(addmm|baddbmm|addbmm|addmv)_?|_addmm_activation"
        )
    ),
    OpKind.CONVOLUTION: _starts(_op(r"\w*convolution\w*")),
    OpKind.ATTENTION: _starts(_op(r"_scaled_dot_product_\w+_attention\w*|_(flash|efficient)_attention_\w+")),
    OpKind.RECURRENT: _starts(_op(r"gru|lstm|rnn_tanh|rnn_relu|(mkldnn_rnn_layer|_cudnn_rnn|miopen_rnn)(_backward)?")),
    OpKind.ELEMENTWISE: _starts(
        _op(
            r"(add|r?sub|mul|div|neg|pow|square|r?sqrt|exp|log|log1p|abs|sin|cos|tanh|sigmoid|erf|relu|gelu|silu|clamp"
            r"|where|masked_fill|reciprocal|maximum|minimum|threshold)(_|_backward)?"
        ),
        r"(?!.*(FillFunctor|copy_kernel)).*elementwise_kernel",
    ),
    OpKind.BASIC_MATH: _starts(_op(r"(_foreach_)?(add|mul|div|lerp|sqrt|sub)\w*")),
    OpKind.ADD: _starts(_op("add_?")),
    OpKind.COPY: _starts(_op("copy_|_foreach_copy_|_to_copy|clone|cat|stack")),
    OpKind.FILL: _starts(_op("fill_|zero_|_foreach_zero_|(new_)?(zeros|ones|full)|(zeros|ones|full)_like")),
    OpKind.ZERO_FILL: _starts(_op("zero_|zeros|new_zeros|zeros_like")),
    OpKind.SLICE: _starts(_op("select|slice|narrow"), _node("Select|Slice|Narrow")),
    OpKind.GATHER: _starts(_op("index|index_select|gather|take"), _node("Index|IndexSelect|Gather|Take")),
    OpKind.EMBEDDING: _starts(_op("embedding|embedding_bag"), _node("Embedding|EmbeddingBag")),
    OpKind.SCATTER: _starts(
        _op("(index_put|index_copy|scatter)_?|_index_put_impl_|select_scatter|slice_scatter"),
        _node("IndexPut|IndexPutImpl|IndexCopy|Scatter|SelectScatter|SliceScatter"),
        _VIEW_WRITE_NODE,
    ),
    OpKind.VIEW: _starts(_op(_VIEWS)),
    OpKind.DISPATCH_ONLY: _starts(_op(_DISPATCH_ONLY), "torch::autograd::(CopySlices|CopyBackwards|GraphRoot)$"),
    OpKind.READ_NUMBER: _starts(_op("item|is_nonzero")),
    OpKind.BUILT_IN: _starts("aten::"),
    OpKind.IN_PLACE: _starts(_op(".*_"), _VIEW_WRITE_NODE),
    OpKind.MULTI_TENSOR: _starts("aten::_foreach_"),
    OpKind.ALLOCATION: _starts(_op("empty|empty_strided")),
    OpKind.GRADIENT: _starts(_op(r"\w+_backward(_data)?")),
    OpKind.FUSED: _contains("Compiled", "[Ff]used"),
    FrameworkKind.NODE: _contains(r"Backward\d*$", "^torch::autograd::"),
    FrameworkKind.BUILT_IN_NODE: _starts(r"\w+Backward\d+$"),
    FrameworkKind.NODE_WRAPPER: _starts(NODE_WRAPPER_PREFIX),
    FrameworkKind.GRADIENT_ACCUMULATION: _contains("AccumulateGrad$"),
    FrameworkKind.GRADIENT_SEED: _starts(_op("ones_like")),
    FrameworkKind.CHECKPOINT: _contains("Checkpoint"),
    FrameworkKind.DETACH: _starts(_op("detach")),
    FrameworkKind.INTERNAL_FUNCTION: _contains(
        "Checkpoint|Compiled|BackwardHook|DDPSink|PostBackward|PreBackward|DifferentiableGraph"
    ),
    FrameworkKind.LOADER_FETCH: _starts(re.escape(LOADER_FETCH_PREFIX)),
    FrameworkKind.WORKER_FETCH: _starts(f"{re.escape(LOADER_FETCH_PREFIX)}.*MultiProcessing"),
    FrameworkKind.OPTIMIZER_STEP: _starts(re.escape(OPTIMIZER_STEP_PREFIX)),
    FrameworkKind.ZERO_GRAD: _starts(r"Optimizer\.zero_grad#"),
    FrameworkKind.COMMUNICATION: _starts(
        "nccl|rccl|[xh]ccl:|Hccl|gloo:|c10d::|_c10d_functional::|record_param_comms",
        r"torch\.distributed\.",
        "symm_mem::(?!.*matmul)|_C_custom_ar::",
    ),
    FrameworkKind.HOST_COLLECTIVE: _starts("(gloo|mpi|ucc):"),
    FrameworkKind.COLLECTIVE_LABEL: _starts("(nccl|rccl|xccl|hccl):"),
    FrameworkKind.COLLECTIVE_RECORD: _starts("record_param_comms"),
    FrameworkKind.SHARDING: _starts("FSDP::", r"FullyShardedDataParallel\._(pre|post)_(forward|backward)"),
    FrameworkKind.COMPILATION: _contains(
        r"\(dynamo_timed\)$", r"^(_compile\.)?compile_inner", "^entire_frame_compile$"
    ),
    FrameworkKind.COMPILED: _starts(f"({NODE_WRAPPER_PREFIX})?CompiledFunction", _COMPILED_REGION),
    FrameworkKind.COMPILED_REGION: _starts(_COMPILED_REGION),
    FrameworkKind.COMPILED_GRAPH: _starts("CompiledFunction(Backward)?$", "## Call CompiledFxGraph"),
    FrameworkKind.GUARD: _starts("TorchDynamo Cache Lookup$"),
    FrameworkKind.ANOMALY_CHECK: _starts(_op("_is_any_true")),
    DeviceKind.KERNEL_LAUNCH: _contains("LaunchKernel"),
    DeviceKind.GRAPH_LAUNCH: _contains("GraphLaunch"),
    DeviceKind.COPY_CALL: _contains("Memcpy"),
    DeviceKind.BLOCKING_CALL: _contains(
        "Synchronize", "^synchronizeStream$|^ur(EventWait|QueueFinish)$", "Memcpy(?!.*Async)"
    ),
    DeviceKind.DEVICE_SYNC: _contains("(Device|Ctx)Synchronize", "SynchronizeDevice"),
    DeviceKind.STREAM_SYNC: _contains("StreamSynchronize", "SynchronizeStream"),
    DeviceKind.FREE_CALL: _starts(r"(cuda|hip|cu)(Mem)?Free(Host)?(_v\d)?$"),
    DeviceKind.QUERY_CALL: _contains("Query"),
    DeviceKind.NEEDS_DEVICE: _starts("nccl:", "aten::((cudnn|miopen)_(conv|batch)|_cudnn_rnn)"),
    DeviceKind.COLLECTIVE_KERNEL: is_communication_kernel,
    DeviceKind.BACKWARD_KERNEL: _starts("(?!aten::|autograd::).*([Bb]wd|[Bb]ackward|wgrad)"),
    DeviceKind.GENERATED_KERNEL: _starts("triton_(_|(poi|red|per|tem|for)_|$)"),
    DeviceKind.MATRIX_KERNEL: _contains(
        "gemm|gemv|^nvjet_|^Cijk_|^triton_tem_|xmma|fmha|flash_(fwd|bwd)|_(s|h)(884|1688)?cudnn_|[dw]grad|winograd|convolve"
    ),
    DeviceKind.TF32_KERNEL: _contains("tf32|TF32|xf32|tensorop_s1688|^nvjet_s"),
    DeviceKind.MEMORY_KERNEL: _contains(
        "^triton_(poi|red|per|for)_|elementwise_kernel|reduce_kernel|multi_tensor_apply|(layer|batch|rms)_?norm|bn_[fb]w"
        "|[sS]oft[mM]ax"
    ),
    DeviceKind.COPY_KERNEL: _contains("FillFunctor|copy_kernel|CatArrayBatchedCopy|nchwToNhwc|nhwcToNchw"),
    DeviceKind.COPY_TO_DEVICE: _contains("HtoD", "Host ?(To|->) ?Device"),
    DeviceKind.COPY_TO_HOST: _contains("DtoH", "Device ?(To|->) ?Host"),
    DeviceKind.PAGEABLE_COPY: _contains("Pageable"),
}
