"""Finds a tensor that is built from far smaller ones, only to be reduced again."""

from collections.abc import Iterator
from dataclasses import replace

from backspan.analysis.bounds.formulas.table import Family
from backspan.findings.candidate import Advice
from backspan.findings.general.step_work import Group, StepWork, op_names, split, total_us
from backspan.findings.general.suspect import Suspect
from backspan.model.units import size

_ADVICE = Advice(
    "large_temporary",
    "A temporary is far larger than what goes in and comes out",
    "A broadcast builds every pair before anything is reduced. A sum of products is a `matmul` or an `einsum`, a "
    "distance is `torch.cdist`, and a comparison of all pairs is often a sort or `torch.searchsorted`. For other "
    "formulas, `torch.compile` fuses the broadcast into the reduction.",
    "out = (a[:, None, :] * b[None, :, :]).sum(-1)",
    "out = a @ b.T",
    explains=("elementwise_chain",),
)
_PRODUCT = replace(
    _ADVICE,
    cure="Multiply in the order that keeps results small, and compute "
    "only the entries that you use: the diagonal of `a @ b.T` is `(a * b).sum(-1)`.",
    before="out = x @ (a @ b)",
    after="out = (x @ a) @ b",
)
_ATTENTION = replace(
    _ADVICE,
    cure="These look like attention's scores, which `F.scaled_dot_product_attention` does not store.",
    before="out = (q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5).softmax(-1) @ v",
    after="out = F.scaled_dot_product_attention(q, k, v)",
)
_REPEATED = replace(
    _ADVICE,
    cure="It holds many copies of the same values. Let the next op broadcast the original, or index it directly. For a "
    "product with one matrix for the whole batch, use `matmul` in place of `bmm`.",
    before="out = torch.bmm(x, w.repeat(len(x), 1, 1))",
    after="out = x @ w",
)
_MOSTLY_ZEROS = replace(
    _ADVICE,
    cure="It starts as zeros. If most of it stays so, work on the other entries alone: use indexing or `gather` in "
    "place of multiplying by a one-hot matrix, and `index_add` in place of multiplying by an adjacency matrix.",
    before="out = F.one_hot(index, len(w)).float() @ w",
    after="out = w[index]",
)
_DIAGONAL = replace(
    _ADVICE,
    cure="It is a diagonal matrix, so all but one entry of each row is zero. Keep the diagonal as a vector, and scale "
    "by it. A distribution with a diagonal covariance is a `torch.distributions.Normal`.",
    before="out = torch.diag(v) @ x",
    after="out = v[:, None] * x",
)
_PATCHES = replace(
    _ADVICE,
    cure="It holds each value once for every window that covers it. A product or a mean over the windows is a "
    "convolution or a pooling, which needs no such copy.",
    before="out = w.flatten(1) @ F.unfold(x, 3)",
    after="out = F.conv2d(x, w).flatten(2)",
)
# These torch ops tell what the temporary holds.
_BY_OP = {
    **dict.fromkeys(("aten::diag", "aten::diag_embed", "aten::diagflat", "aten::eye"), _DIAGONAL),
    "aten::im2col": _PATCHES,
}
_FROM_ZEROS = ("aten::one_hot", "aten::zeros", "aten::new_zeros", "aten::block_diag")
_READ_EVERY_ENTRY = (Family.ELEMENTWISE, Family.REDUCTION, Family.SOFTMAX, Family.SORTING)
_REDUCERS = (Family.REDUCTION, Family.SORTING, Family.INDEXING)
_READ_ACTIVATIONS = (Family.LOSS, Family.CONVOLUTION, Family.ATTENTION, Family.RECURRENT)
_BY_FAMILY = {Family.ELEMENTWISE: _ADVICE, Family.PRODUCT: _PRODUCT, Family.COPY: _REPEATED, Family.FILL: _MOSTLY_ZEROS}
# The temporary has at least this many times the bytes that it is built from.
_GROWTH = 4
_LEAST_BYTES = 1 << 20
# A rewrite is assumed to keep this share of the time.
_KEPT = 0.2


def find(work: StepWork) -> Iterator[Suspect]:
    for elements, groups in split(work.groups, lambda one: max(one.input_elements, one.output_elements)).items():
        if work.share(groups) < Suspect.LISTED_SHARE:
            return
        forward = [one for one in groups if not one.is_backward]
        builders = [one for one in forward if _builds(one, elements)]
        if builders and _is_reduced(forward, builders[0]) and not _is_activation(forward, builders[0], elements):
            yield _suspect(work, groups, builders[0], elements)


def _builds(group: Group, elements: int) -> bool:
    if group.is_layer or (group.written_bytes or 0) < _LEAST_BYTES or group.output_elements != elements:
        return False
    if group.op in _BY_OP:
        return True
    if group.family is Family.FILL:
        # Many other ops clear their result first.
        return group.op in _FROM_ZEROS
    return group.family in _BY_FAMILY and (group.written_bytes or 0) >= _GROWTH * (group.read_bytes or 0)


def _is_reduced(forward: list[Group], builder: Group) -> bool:
    """Tell whether an op makes something far smaller of the tensor, or only a view of it is read."""
    elements = builder.output_elements
    readers = [one for one in forward if one.input_elements == elements and one is not builder]
    if builder.op in _BY_OP or (builder.family is not Family.FILL and not readers):
        return True
    # A product whose every entry is worked on, such as a contrastive loss's similarities, has no cheaper form.
    if builder.family is Family.PRODUCT and any(one.family in _READ_EVERY_ENTRY for one in readers):
        return _is_attention(forward, builder)
    # A buffer of zeros that results are written into is no temporary, unless a product then reads all of it.
    needs_product = builder.family is Family.FILL and builder.op != _FROM_ZEROS[0]
    reducers = [one for one in readers if one.is_matrix_work or (one.family in _REDUCERS and not needs_product)]
    return any(one.output_elements * _GROWTH <= elements for one in reducers)


def _is_activation(forward: list[Group], builder: Group, elements: int) -> bool:
    """Tell whether tensors of this size are a network's activations, which it is meant to have."""
    if any(one.family in _READ_ACTIVATIONS or (one.is_layer and one.output_elements == elements) for one in forward):
        return True
    products = [one for one in forward if one.is_matrix_work and one is not builder]
    if any(one.output_elements == elements and not _builds(one, elements) for one in products):
        return builder.op not in _BY_OP
    feeds_a_product = any(one.input_elements == elements for one in products)
    is_bent = any(one.family is Family.ELEMENTWISE and one.input_elements == elements for one in forward)
    is_computed = builder.family in (Family.PRODUCT, Family.ELEMENTWISE)
    return is_computed and is_bent and feeds_a_product and not _is_attention(forward, builder)


def _is_attention(groups: list[Group], builder: Group) -> bool:
    reads_scores = any(one.is_matrix_work and one.input_elements == builder.output_elements for one in groups)
    return builder.family is Family.PRODUCT and reads_scores and any(one.family is Family.SOFTMAX for one in groups)


def _suspect(work: StepWork, groups: list[Group], builder: Group, elements: int) -> Suspect:
    forward = [one for one in groups if not one.is_backward]
    advice = _BY_OP.get(builder.op or "") or _BY_FAMILY[builder.family or Family.ELEMENTWISE]
    advice = _ATTENTION if _is_attention(forward, builder) else advice
    each = size((builder.written_bytes or 0) / builder.calls)
    source = f" from {builder.shape.text}" if builder.shape and builder.family is not Family.FILL else ""
    facts = [
        f"{builder.op_text} builds a tensor of {elements:,} elements ({each}){source}.",
        f"The ops on tensors of that size, mostly {op_names(groups)}, take {work.evidence.part(total_us(groups))}.",
    ]
    cure = f"Do not build the {each} result of {builder.op_text}. {advice.cure}"
    saved_us = work.unprofiled_us(total_us(groups) * (1 - _KEPT))
    return Suspect(replace(advice, cure=cure), groups, builder.site, saved_us, facts, is_counted=True)
