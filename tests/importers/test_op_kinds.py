"""The Kineto importer gives events neutral kinds and numeric shapes."""

import pytest

from backspan.importers.kineto.op_kinds import TORCH_KINDS
from backspan.importers.kineto.shapes import read_shape
from backspan.model.event_names import NODE_WRAPPER_PREFIX
from backspan.model.op_kinds import DeviceKind, FrameworkKind, KindIndex, OpKind
from support.pictures import recording_of


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("aten::mm", {OpKind.BUILT_IN, OpKind.PRODUCT}),
        ("aten::convolution_backward", {OpKind.BUILT_IN, OpKind.CONVOLUTION, OpKind.GRADIENT}),
        ("aten::_scaled_dot_product_flash_attention", {OpKind.BUILT_IN, OpKind.ATTENTION}),
        ("aten::add_", {OpKind.BUILT_IN, OpKind.ELEMENTWISE, OpKind.BASIC_MATH, OpKind.ADD, OpKind.IN_PLACE}),
        ("aten::clone", {OpKind.BUILT_IN, OpKind.COPY, OpKind.DISPATCH_ONLY}),
        ("aten::zeros", {OpKind.BUILT_IN, OpKind.FILL, OpKind.ZERO_FILL, OpKind.DISPATCH_ONLY}),
        ("aten::select", {OpKind.BUILT_IN, OpKind.VIEW, OpKind.SLICE, OpKind.DISPATCH_ONLY}),
        (NODE_WRAPPER_PREFIX + "IndexBackward0", {OpKind.GATHER, FrameworkKind.NODE, FrameworkKind.NODE_WRAPPER}),
        ("Optimizer.step#SGD.step", {FrameworkKind.OPTIMIZER_STEP}),
        ("cudaMemcpyAsync", {DeviceKind.COPY_CALL}),
        ("cudaMemcpy", {DeviceKind.COPY_CALL, DeviceKind.BLOCKING_CALL}),
        ("Memcpy DtoH (Device -> Pinned)", {DeviceKind.COPY_CALL, DeviceKind.BLOCKING_CALL, DeviceKind.COPY_TO_HOST}),
        ("MyFunction", set()),
    ],
)
def test_a_name_has_exactly_its_kinds(name, kinds):
    assert {kind for kind, test in TORCH_KINDS.items() if test(name)} == kinds


def test_kinds_follow_names_that_change_after_the_import():
    recording = recording_of("main [mm.] [clone]")
    assert recording.of_kind(OpKind.PRODUCT).tolist() == [True, False]
    recording.names[recording.events.name[1]] = "aten::bmm"
    assert recording.of_kind(OpKind.PRODUCT).tolist() == [True, True]
    recording.names = ["aten::view"] * len(recording.names)
    assert recording.of_kind(OpKind.PRODUCT).tolist() == [False, False]


def test_each_name_is_tested_once_and_a_kind_that_the_table_lacks_matches_nothing():
    tested = []
    index = KindIndex({OpKind.VIEW: tested.append})
    for _ in range(2):
        assert index.matching(["a", "b"], (OpKind.VIEW, OpKind.COPY)).tolist() == [False, False]
    assert tested == ["a", "b"]


@pytest.mark.parametrize(
    ("input_dims", "text", "tensors"),
    [
        ([[32, 64], [], [64]], "(32×64), (64)", [(32, 64), (64,)]),
        ([[], []], "scalars", []),
        ([[[2], [], [3]]], "[(2), scalar, (3)]", [(2,), (3,)]),
        ([[[2], [3], [4], [5]]], "[(2), … 4 tensors]", [(2,)]),
        ([[2, "s0"], [-1], [10**12]], "(2×?), (-1), (1000000000000)", []),
        ([[[[[[2]]]]]], "[[[[…]]]]", []),
    ],
)
def test_a_shape_has_its_sizes_as_numbers_and_a_text_to_show(input_dims, text, tensors):
    shape = read_shape(input_dims)
    assert (shape.text, shape.tensors) == (text, tensors)
