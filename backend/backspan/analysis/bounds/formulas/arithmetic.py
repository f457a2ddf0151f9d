"""Products, convolutions, attention and recurrent layers. A multiply-add is two FLOPs, as in torch's counter."""

from math import prod

from backspan.analysis.bounds.formulas.inputs import Cost, Formula, Inputs, Tensor, reading


def product(first: int, *, sums_batches: bool = False) -> Formula:
    """The factors are at `first` and after it. What comes before them is added to the result."""

    def formula(inputs: Inputs) -> Cost:
        left, right = inputs.tensor(first), inputs.tensor(first + 1)
        if not left.dims or not right.dims:
            raise ValueError("no matrices")
        columns = right.dims[-1] if len(right.dims) > 1 else 1
        output = prod(left.dims[sums_batches:-1]) * columns
        # A complex multiply-add is four real ones.
        flops = (8 if "complex" in (left.dtype or "") else 2) * left.elements * columns
        return Cost(flops, reading(inputs.tensors(range(first + 2))), [output * left.item_bytes], left.dtype)

    return formula


def scaled_product(inputs: Inputs) -> Cost:
    if "Float4" in str(inputs.args.types[0]):
        raise ValueError("each element packs two numbers")
    return product(0)(inputs)


def grouped_product(inputs: Inputs) -> Cost:
    """A factor with two dimensions is cut into groups at offsets that are not recorded, and its end may be padding."""
    if len(inputs.tensor(0).dims) != 3 or len(inputs.tensor(1).dims) != 3:
        raise ValueError("the groups' sizes are unknown")
    return scaled_product(inputs)


def convolution(inputs: Inputs) -> Cost:
    source, weight = inputs.tensor(0), inputs.tensor(1)
    # A list of one number applies to all dimensions.
    stride, padding, dilation = (inputs.integers(at) * len(weight.dims) for at in (3, 4, 5))
    spans = [dilation[axis] * (kernel - 1) + 1 - 2 * padding[axis] for axis, kernel in enumerate(weight.dims[2:])]
    axes = list(enumerate(zip(source.dims[2:], spans, strict=True)))
    if inputs.value(6):
        extra, (groups,) = inputs.integers(7) * len(axes), inputs.integers(8)
        sizes = [(size - 1) * stride[axis] + span + extra[axis] for axis, (size, span) in axes]
        output, narrow_side = source.dims[0] * weight.dims[1] * groups * prod(sizes), source.elements
    else:
        sizes = [(size - span) // stride[axis] + 1 for axis, (size, span) in axes]
        output = narrow_side = source.dims[0] * weight.dims[0] * prod(sizes)
    reads = reading(inputs.tensors(range(3)))
    return Cost(_convolution_flops(narrow_side, weight), reads, [output * source.item_bytes], source.dtype)


def convolution_backward(inputs: Inputs) -> Cost:
    output, source, weight = map(inputs.tensor, range(3))
    of_source, of_weight = map(bool, inputs.value(10)[:2])
    one_pass = _convolution_flops((source if inputs.value(7) else output).elements, weight)
    reads = reading([output, *[weight] * of_source, *[source] * of_weight])
    writes = [one.full_bytes for one in [*[source] * of_source, *[weight] * of_weight]]
    return Cost((of_source + of_weight) * one_pass, reads, writes, source.dtype)


def convolution_pass(output_at: int) -> Formula:
    """One pass of a convolution, from the shapes of its backward op alone. All three passes cost the same."""

    def formula(inputs: Inputs) -> Cost:
        output, source, weight = inputs.tensor(output_at), inputs.tensor(1 - output_at), inputs.tensor(2)
        # A transposed convolution has the weight's first dimension on its input, and the larger output.
        channels = weight.dims[0]
        if output.dims[1] != channels or (source.dims[1] == channels and output.dims[2:] > source.dims[2:]):
            raise ValueError("transposed")
        flops = _convolution_flops(output.elements, weight)
        return Cost(flops, reading([source, weight]), [output.full_bytes], source.dtype)

    return formula


def _convolution_flops(positions: int, weight: Tensor) -> int:
    return 2 * positions * prod(weight.dims[1:])


def attention(heads_axis: int, causal_at: int | None, *, is_backward: bool = False) -> Formula:
    """A fused attention. Its backward op takes the output's gradient first, and computes the scores again."""

    def formula(inputs: Inputs) -> Cost:
        query, key, value = (inputs.tensor(is_backward + position) for position in range(3))
        _batch, _, _, width = query.dims
        queries, keys = query.dims[3 - heads_axis], key.dims[3 - heads_axis]
        # The kernel skips the scores that a causal mask hides. With unequal lengths, which those are varies by kernel.
        is_halved = causal_at is not None and queries == keys and inputs.value_or(causal_at, False)
        scores = prod(query.dims[:3]) * keys / (2 if is_halved else 1)
        with_keys, with_values = 2 * scores * width, 2 * scores * value.dims[3]
        output_bytes = prod(query.dims[:3]) * value.dims[3] * query.item_bytes
        reads = reading([query, key, value])
        if not is_backward:
            return Cost(with_keys + with_values, reads, [output_bytes], query.dtype)
        reads += [inputs.tensor(0).read_bytes, output_bytes]
        writes = [one.full_bytes for one in (query, key, value)]
        return Cost(3 * with_keys + 2 * with_values, reads, writes, query.dtype, with_keys)

    return formula


def recurrent_layer(*, is_backward: bool) -> Formula:
    """One layer and direction, whose two weight matrices are arguments of their own."""

    def formula(inputs: Inputs) -> Cost:
        weights = inputs.tensors((1, 2))
        return _recurrent(inputs.tensor(0), weights, weights[1].dims[1], is_backward)

    return formula


def recurrent_stack(hidden_at: int, *, is_backward: bool) -> Formula:
    """All layers and directions, whose weights are in one list."""

    def formula(inputs: Inputs) -> Cost:
        source = inputs.tensor(0)
        weights = [Tensor(dims, source.dtype, prod(dims)) for dims in inputs.listed(1) if len(dims) == 2]
        if not weights:
            raise ValueError("no weights")
        return _recurrent(source, weights, inputs.tensor(hidden_at).dims[-1], is_backward)

    return formula


def _recurrent(source: Tensor, weights: list[Tensor], width: int, is_backward: bool) -> Cost:
    tokens = prod(source.dims[:-1])
    flops, output_bytes = 2 * tokens * sum(one.elements for one in weights), tokens * width * source.item_bytes
    reads = reading([source, *weights])
    if is_backward:
        return Cost(2 * flops, [*reads, output_bytes, output_bytes], reads, source.dtype)
    return Cost(flops, reads, [output_bytes], source.dtype)


def distances(inputs: Inputs) -> Cost:
    """A difference, a power and a sum for each coordinate of each pair."""
    left, right = inputs.tensor(0), inputs.tensor(1)
    pairs = prod(left.dims[:-1]) * right.dims[-2]
    return Cost(3 * pairs * left.dims[-1], reading([left, right]), [pairs * left.item_bytes], left.dtype)


def distances_backward(inputs: Inputs) -> Cost:
    pairs, left = inputs.tensor(0), inputs.tensor(1)
    return Cost(3 * pairs.elements * left.dims[-1], reading(inputs.tensors()), [left.full_bytes], left.dtype)
