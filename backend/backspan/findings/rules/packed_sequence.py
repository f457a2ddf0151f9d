"""Finds a recurrent layer that loops over a PackedSequence, and takes a slice of the whole input in each round."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from backspan.findings import calls
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Mask, distinct, pick
from backspan.model.op_kinds import OpKind
from backspan.model.shapes import Shape, TensorList

_WHY = (
    "On packed input the layer slices all the tokens once for each time step, and each slice's gradient has their "
    "full size."
)
_ONE_WAY = Advice(
    "packed_sequence",
    "A recurrent layer is slow on a packed sequence",
    "",
    "packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)\n"
    "out = pad_packed_sequence(rnn(packed)[0], batch_first=True)[0]\nlast = out[torch.arange(len(x)), lengths - 1]",
    "out = rnn(x)[0]\nlast = out[torch.arange(len(x)), lengths - 1]",
    (
        "The padded run's outputs beyond a sequence's length are not zero, so mask them. Its final states are those "
        "after the padding, so take the last real output in their place.",
    ),
    explains=("elementwise_chain", "scalar_graph"),
)
_TWO_WAYS = replace(
    _ONE_WAY,
    before="packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)\n"
    "out = pad_packed_sequence(rnn(packed)[0], batch_first=True)[0]",
    after="rows, t = torch.arange(len(x))[:, None], torch.arange(x.shape[1])\n"
    "is_real = t < lengths[:, None]\nback = torch.where(is_real, lengths[:, None] - 1 - t, t)\n"
    "out = torch.cat([forwards(x)[0], backwards(x[rows, back])[0][rows, back]], -1) * is_real[..., None]",
    caveats=("A layer that is several deep needs such a pair for each depth.",),
)
_LEAST_SLICES = 16
_ALARM_SHARE = 0.15
# Zeroing an element and adding it take as long as this many FLOPs of a product. A weight takes six in both passes.
_FLOPS_AN_ELEMENT, _FLOPS_A_WEIGHT = 20, 6


@dataclass(frozen=True)
class _Packed:
    tokens: int
    sequences: int
    length: int
    # The inputs of each gate: the features and the hidden state.
    fan_in: int
    is_two_way: bool

    @property
    def padding(self) -> float:
        return 1 - self.tokens / (self.sequences * self.length)

    @property
    def lost_to_padding(self) -> float:
        """The share of the slices' time that the products on padding would take back.

        It comes from shapes, because the profiler slows the slices' large allocations far more than the products.
        """
        extra_flops = _FLOPS_A_WEIGHT * self.fan_in * self.padding / (1 - self.padding)
        return min(extra_flops / (_FLOPS_AN_ELEMENT * self.length), 1)


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if not evidence.recording.names_of_kind(OpKind.RECURRENT).any():
        return
    for site, slices in evidence.by_site(_slices_in_layers(evidence)):
        if evidence.count(slices) < _LEAST_SLICES:
            continue
        layers = distinct(calls.called_op(evidence)[evidence.nodes.op[slices]])
        backward, name = evidence.in_nodes(slices), calls.op_name(evidence, layers)
        us = evidence.true_us(backward)
        facts = [
            f"The loop inside `{name}` makes {evidence.count(slices):,.0f} slice nodes a step, which take "
            f"{evidence.part(evidence.mean_us(backward))}."
        ]
        batch, is_two_way = "the padded batch", None
        if packed := _packed(evidence.detailed, site):
            is_two_way = packed.is_two_way
            batch = f"the padded batch of {packed.sequences:,} sequences of {packed.length:,} steps"
            facts.append(f"A batch has {packed.tokens:,} tokens. Padded, {packed.padding:.0%} of it would be padding.")
            us *= 1 - packed.lost_to_padding
        found = None if site != NONE else evidence.commonest_name(layers)
        yield Candidate(_advice(batch, is_two_way), us, facts, site, found, _ALARM_SHARE, fix=Fix(backward))


def _slices_in_layers(evidence: Evidence) -> Mask:
    """On a padded batch a layer unbinds its input or calls one kernel, so only packed input gives it slice nodes."""
    called = pick(calls.called_op(evidence), evidence.nodes.op)
    in_layer: Mask = pick(evidence.recording.of_kind(OpKind.RECURRENT), called, False)
    return in_layer & evidence.nodes_of_kind(OpKind.SLICE)


def _packed(detailed: Evidence, site: int) -> _Packed | None:
    slices = _slices_in_layers(detailed) & (detailed.nodes.site == site)
    if not slices.any():
        return None
    layer = int(calls.called_op(detailed)[detailed.nodes.op[slices][0]])
    # The inputs are the tokens, the batch size of each time step, and the first state.
    inputs = detailed.shapes.tensors[detailed.labels.shape[layer]]
    if [len(dims) for dims in inputs[:3]] != [2, 1, 3] or not 0 < inputs[0][0] <= inputs[2][1] * inputs[1][0]:
        return None
    tokens, width = inputs[0][0], inputs[2][2]
    inner = (calls.called_op(detailed) == layer) & detailed.recording.of_kind(OpKind.COPY)
    # Only a layer that runs both ways joins two outputs of all the tokens.
    both = Shape((TensorList(((tokens, width),) * 2, 2),))
    is_two_way = any(detailed.labels.shapes[at] == both for at in distinct(detailed.events.shape[inner]).tolist())
    return _Packed(tokens, inputs[2][1], inputs[1][0], inputs[0][1] + width, is_two_way)


def _advice(batch: str, is_two_way: bool | None) -> Advice:
    if is_two_way:
        return replace(
            _TWO_WAYS,
            cure=f"{_WHY} This layer runs both ways, so plain padding would change its result. Run two one-way layers "
            f"on {batch}, and give the second each sequence reversed within its own length.",
        )
    unknown = ("A layer that runs both ways would read the padding first, which changes its result.",)
    return replace(
        _ONE_WAY,
        cure=f"{_WHY} Run it on {batch}: padding at the end does not change the outputs before it.",
        caveats=_ONE_WAY.caveats + unknown * (is_two_way is None),
    )
