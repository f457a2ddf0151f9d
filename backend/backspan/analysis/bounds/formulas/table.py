"""The formula of each op. It depends on the order of the op's arguments, so this table matches `aten::` names.

Only ops that do work themselves are listed. A wrapper, such as a linear layer, costs what the ops inside it do.
"""

from enum import Enum
from functools import cache
from typing import NamedTuple

from backspan.analysis.bounds.formulas import arithmetic, moves, passes
from backspan.analysis.bounds.formulas.inputs import Cost, Formula, Inputs


class Family(Enum):
    PRODUCT = "matrix product"
    CONVOLUTION = "convolution"
    ATTENTION = "attention"
    RECURRENT = "recurrent layer"
    OTHER_ARITHMETIC = "other arithmetic"
    ELEMENTWISE = "elementwise"
    REDUCTION = "reduction"
    NORM = "norm"
    SOFTMAX = "softmax"
    LOSS = "loss"
    RESIZING = "pooling and interpolation"
    SORTING = "sorting"
    RANDOM = "random numbers"
    INDEXING = "indexing"
    COPY = "copy"
    FILL = "fill"


# These run on a device's matrix units, and their FLOPs are the ones that MFU counts.
MATRIX_FAMILIES = (Family.PRODUCT, Family.CONVOLUTION, Family.ATTENTION, Family.RECURRENT)
# This op delegates its work to one of the products below.
MATMUL = "aten::matmul"
_GROUPED = "_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2"
# Where the hardware has no kernel for these, they run one product for each group.
GROUPED_PRODUCTS = {f"aten::{name}" for name in _GROUPED.split()}
# An op that calls any of these has a sparse input, so its shapes do not give its work.
SPARSE_ONLY = {
    f"aten::{name}" for name in ("sparse_dim", "_nnz", "_values", "_indices", "crow_indices", "ccol_indices")
}
# In traces from 2021, a convolution's backward op calls an op with one of these endings for each gradient.
CONVOLUTION_GRADIENTS = ("convolution_backward_input", "convolution_backward_weight")
# Where no strides were recorded, these give one pass of a convolution from the shapes of its backward op.
CONVOLUTION_PASSES = {
    "aten::convolution_backward": arithmetic.convolution_pass(output_at=0),
    "aten::cudnn_convolution_backward": arithmetic.convolution_pass(output_at=1),
    "aten::miopen_convolution_backward": arithmetic.convolution_pass(output_at=1),
}
# The formulas that use the size of the op's allocation.
NEED_ALLOCATION = (moves.concatenate, moves.allocated_copy)

_UNARY = (
    "abs neg sign sgn sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh "
    "tanh asinh acosh atanh erf erfc erfinv lgamma digamma sigmoid logit relu gelu silu mish elu celu leaky_relu "
    "hardtanh hardsigmoid hardswish hardshrink softshrink softplus threshold log_sigmoid_forward floor ceil round "
    "trunc frac nan_to_num bitwise_not sinc angle"
)
_BINARY = (
    "add sub rsub mul div pow remainder fmod floor_divide maximum minimum fmax fmin clamp_min clamp_max atan2 hypot "
    "copysign xlogy logaddexp bitwise_and bitwise_or bitwise_xor masked_fill _prelu_kernel native_dropout_backward "
    "threshold_backward sigmoid_backward tanh_backward gelu_backward silu_backward mish_backward leaky_relu_backward "
    "hardtanh_backward hardsigmoid_backward hardswish_backward softplus_backward log_sigmoid_backward logit_backward"
)
_COMPARISONS = "eq ne lt le gt ge logical_and logical_or logical_xor"
_RESIZE_MODES = "nearest1d nearest2d nearest3d linear1d bilinear2d trilinear3d bicubic2d"
_FUSED_ATTENTION = "_scaled_dot_product_{}_attention{}"


class OpFormula(NamedTuple):
    family: Family
    # None for an op whose kind of work is known, but not its amount.
    formula: Formula | None


def entry_of(op: str) -> OpFormula | None:
    # Inductor writes flex attention and its own products from templates. Their names do not tell their arguments.
    if op.startswith(("triton_tem_", "triton_flex_")):
        return OpFormula(Family.ATTENTION if "flex_" in op else Family.PRODUCT, None)
    if not op.startswith("aten::"):
        return None
    name = op.removeprefix("aten::")
    return _table().get(name) or next((entry for start, entry in _PREFIXES if name.startswith(start)), None)


def cost_of(formula: Formula | None, inputs: Inputs) -> Cost | None:
    """Return the cost of one call, or None if the recorded arguments do not determine it."""
    try:
        cost = formula(inputs) if formula else None
    except (LookupError, ValueError, TypeError, ArithmeticError, RecursionError):
        return None
    # Unknown bytes are NaN, which passes.
    if cost is None or any(amount < 0 or amount >= 2**80 for amount in (cost.flops, *cost.reads, *cost.writes)):
        return None
    return cost


# For an op that the table does not name, the first of these that its name starts with applies.
_PREFIXES = (
    (("_foreach_copy", "_foreach_zero"), OpFormula(Family.COPY, None)),
    (("_foreach_norm", "_foreach_powsum"), OpFormula(Family.REDUCTION, passes.over_lists(written=0))),
    (("_foreach_",), OpFormula(Family.ELEMENTWISE, passes.over_lists())),
    (("_fft_", "linalg_lu_", "_linalg_svd", "_linalg_eigh", "_linalg_det"), OpFormula(Family.OTHER_ARITHMETIC, None)),
    (("_upsample_", "grid_sampler_", "cudnn_grid_sampler"), OpFormula(Family.RESIZING, None)),
    (("special_",), OpFormula(Family.ELEMENTWISE, None)),
)


@cache
def _table() -> dict[str, OpFormula]:
    return {
        name: OpFormula(family, formula)
        for family, formulas in {**_arithmetic(), **_passes(), **_moves()}.items()
        for names, formula in formulas.items()
        for name in names.split()
    }


def _in_place(names: str) -> str:
    return " ".join(f"{name}_" for name in names.split())


def _arithmetic() -> dict[Family, dict[str, Formula | None]]:
    attention: dict[str, Formula | None] = {}
    # The op, the axis of its heads, and the position of its causal flag in the forward op and in the backward op.
    for forward, backward, heads_axis, forward_at, backward_at in (
        (_FUSED_ATTENTION.format("flash", ""), None, 1, 4, 11),
        (_FUSED_ATTENTION.format("flash", "_for_cpu"), None, 1, 4, 7),
        (_FUSED_ATTENTION.format("efficient", ""), None, 1, 6, 11),
        (_FUSED_ATTENTION.format("cudnn", ""), None, 1, 6, 14),
        (_FUSED_ATTENTION.format("fused", "_overrideable"), None, 1, 5, 13),
        ("_cudnn_attention_forward", "_cudnn_attention_backward", 1, 10, 14),
        ("_flash_attention_forward", "_flash_attention_backward", 2, 8, 11),
        ("_efficient_attention_forward", "_efficient_attention_backward", 2, 9, 14),
    ):
        attention[forward] = arithmetic.attention(heads_axis, forward_at)
        attention[backward or f"{forward}_backward"] = arithmetic.attention(heads_axis, backward_at, is_backward=True)
    return {
        Family.PRODUCT: {
            "mm bmm mv dot _int_mm": arithmetic.product(0),
            "_scaled_mm _scaled_mm_v2": arithmetic.scaled_product,
            _GROUPED: arithmetic.grouped_product,
            "_weight_int4pack_mm _weight_int8pack_mm _cslt_sparse_mm _sparse_semi_structured_mm "
            "_sparse_semi_structured_addmm _sparse_semi_structured_linear": None,
            "addmm addmm_ baddbmm baddbmm_ addmv addmv_ _addmm_activation": arithmetic.product(1),
            "addbmm addbmm_": arithmetic.product(1, sums_batches=True),
        },
        Family.CONVOLUTION: {
            "convolution _convolution": arithmetic.convolution,
            "convolution_backward": arithmetic.convolution_backward,
            "cudnn_convolution_backward cudnn_convolution_transpose_backward miopen_convolution_backward": None,
        },
        Family.ATTENTION: attention,
        Family.RECURRENT: {
            "mkldnn_rnn_layer": arithmetic.recurrent_layer(is_backward=False),
            "mkldnn_rnn_layer_backward": arithmetic.recurrent_layer(is_backward=True),
            "_cudnn_rnn": arithmetic.recurrent_stack(4, is_backward=False),
            "miopen_rnn": arithmetic.recurrent_stack(3, is_backward=False),
            "_cudnn_rnn_backward miopen_rnn_backward": arithmetic.recurrent_stack(4, is_backward=True),
        },
        Family.OTHER_ARITHMETIC: {
            "_cdist_forward": arithmetic.distances,
            "_cdist_backward": arithmetic.distances_backward,
            "_pdist_forward _pdist_backward _ctc_loss _ctc_loss_backward triangular_solve cholesky_solve": None,
            "linalg_eig linalg_qr _linalg_slogdet linalg_cholesky_ex linalg_solve_triangular": None,
        },
    }


def _passes() -> dict[Family, dict[str, Formula | None]]:
    like, elementwise, reduction = passes.shaped_like, passes.elementwise, passes.reduction
    modes = _RESIZE_MODES.split()
    return {
        Family.ELEMENTWISE: {
            _UNARY: elementwise(1),
            _BINARY: elementwise(2),
            "addcmul addcdiv lerp clamp where": elementwise(3),
            _in_place(_UNARY): elementwise(1, in_place=True),
            _in_place(f"{_BINARY} {_COMPARISONS}"): elementwise(2, in_place=True),
            "addcmul_ addcdiv_ lerp_ clamp_": elementwise(3, in_place=True),
            _COMPARISONS: elementwise(2, gives_bool=True),
            "logical_not isnan isposinf isneginf signbit": elementwise(1, gives_bool=True),
            "elu_backward": like(0, (0, 5)),
            "glu_backward _prelu_kernel_backward": like(1, (0, 1)),
            "tril triu tril_ triu_": like(0, [0], flops=0),
            "native_dropout": like(0, [0], extra_item_bytes=1),
            "_fused_adam_ _fused_adamw_": passes.over_lists(written=3, flops=12),
            "_fused_sgd_": passes.over_lists(flops=2),
            "glu _thnn_fused_lstm_cell _thnn_fused_lstm_cell_backward_impl": None,
            "_thnn_fused_gru_cell _thnn_fused_gru_cell_backward _amp_foreach_non_finite_check_and_unscale_": None,
        },
        Family.REDUCTION: {
            "sum nansum mean prod amax amin all any var std": reduction(),
            "var_mean std_mean aminmax": reduction(values=2),
            "max min median": reduction(gives_indexes=True),
            "argmax argmin": reduction(values=0, gives_indexes=True),
            "norm linalg_vector_norm": reduction(dim_at=2),
            "cumsum cumsum_ cumprod _logcumsumexp": like(0, [0]),
            "count_nonzero bincount histc equal": None,
        },
        Family.NORM: {
            "native_layer_norm native_group_norm native_batch_norm cudnn_batch_norm miopen_batch_norm "
            "_native_batch_norm_legit _native_batch_norm_legit_no_training _fused_rms_norm": like(0, range(5), 5),
            "native_layer_norm_backward native_group_norm_backward native_batch_norm_backward "
            "cudnn_batch_norm_backward miopen_batch_norm_backward _fused_rms_norm_backward": like(0, range(7), 8),
            "_weight_norm_interface": like(0, (0, 1), 3),
            "_weight_norm_interface_backward": like(0, range(4), 5),
        },
        Family.SOFTMAX: {
            "_softmax _log_softmax": like(0, [0], 5),
            "_softmax_backward_data _log_softmax_backward_data": like(0, (0, 1), 4),
        },
        Family.LOSS: {
            "mse_loss smooth_l1_loss huber_loss": passes.loss(2),
            "binary_cross_entropy": passes.loss(3),
            "binary_cross_entropy_with_logits": passes.loss(4),
            "mse_loss_backward smooth_l1_loss_backward huber_loss_backward": like(1, range(3), 3),
            "binary_cross_entropy_backward": like(1, range(4), 3),
            "nll_loss_forward nll_loss2d_forward": passes.picked_loss,
            "nll_loss_backward nll_loss2d_backward": like(1, (0, 2), flops=0),
        },
        Family.RESIZING: {
            **{f"max_pool{axes}d_with_indices": passes.pool(axes, is_max=True) for axes in (2, 3)},
            **{f"avg_pool{axes}d": passes.pool(axes, is_max=False) for axes in (2, 3)},
            "max_pool2d_with_indices_backward max_pool3d_with_indices_backward": like(1, (0, 7)),
            "avg_pool2d_backward avg_pool3d_backward": like(1, [0]),
            "_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward": like(1, [0]),
            "adaptive_max_pool2d_backward adaptive_max_pool3d_backward": like(1, (0, 2)),
            "_adaptive_avg_pool2d _adaptive_avg_pool3d": passes.resize(),
            "adaptive_max_pool2d adaptive_max_pool3d": passes.resize(gives_indexes=True),
            " ".join(f"upsample_{mode}" for mode in modes): passes.resize(),
            " ".join(f"upsample_{mode}_backward" for mode in modes): passes.resize_backward,
        },
        Family.SORTING: {
            "sort": like(0, [0], extra_item_bytes=8),
            "topk": passes.top_k,
            "_unique2 unique_dim unique_consecutive kthvalue searchsorted bucketize": None,
        },
        Family.RANDOM: {
            "bernoulli_ normal_ uniform_ random_ exponential_": like(0, [1]),
            "randperm multinomial": None,
        },
    }


def _moves() -> dict[Family, dict[str, Formula | None]]:
    like = passes.shaped_like
    pads = [f"{mode}_pad{axes}d" for mode in ("reflection", "replication") for axes in (1, 2, 3)]
    return {
        Family.COPY: {
            "copy_": moves.copy,
            "cat _cat": moves.concatenate,
            "flip roll": like(0, [0], flops=0),
            " ".join(["constant_pad_nd", *pads]): moves.pad,
            " ".join(f"{name}_backward" for name in pads): like(1, [0], flops=0),
            "repeat": moves.repeat,
            "im2col": moves.allocated_copy,
            "col2im unfold_backward pixel_shuffle pixel_unshuffle": None,
        },
        Family.FILL: {"fill_ zero_": like(0, (), flops=0), "arange linspace eye": None},
        Family.INDEXING: {
            "index masked_select": moves.allocated_copy,
            "index_select": moves.select_rows,
            "gather": moves.gather(2),
            "take": moves.gather(1),
            "embedding": moves.embedding,
            "_embedding_bag _embedding_bag_forward_only": moves.embedding_bag,
            "embedding_dense_backward": moves.embedding_backward(2),
            "_embedding_bag_dense_backward": moves.embedding_backward(5),
            "_index_put_impl_": moves.put,
            "scatter_": moves.scatter(2, adds=False),
            "scatter_add_ scatter_reduce_": moves.scatter(2, adds=True),
            "index_copy_": moves.scatter(3, adds=False),
            "index_add_": moves.scatter(3, adds=True),
            "scatter scatter_add scatter_reduce index_add index_copy": like(0, range(4), flops=0),
            "nonzero index_fill_ masked_scatter_ put_": None,
        },
    }
