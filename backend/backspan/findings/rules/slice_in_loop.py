from collections.abc import Iterator
from dataclasses import replace

from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.loops import Cut, Loop, find_loops
from backspan.findings.registry import rule
from backspan.model.columns import NONE
from backspan.model.op_kinds import OpKind
from backspan.model.shapes import dims_text
from backspan.model.units import duration

_WHY = "Each slice's gradient is a tensor of zeros of the full size, which is then added to the others."
_ANY_CUT = Advice(
    "slice_in_loop",
    "Slices are taken in a loop",
    f"{_WHY} Cut the tensor once with `unbind` or `split`, whose backward pass joins all the parts in one go.",
    "parts = [x.select(dim, t) for t in range(x.shape[dim])]",
    "parts = x.unbind(dim)",
    ("The parts that `unbind` and `split` give cannot be changed in place.",),
    explains=("elementwise_chain",),
)
# These torch ops take one slice for each part, and `split` can replace them.
_SPLITTERS = ("tensor_split", "hsplit", "vsplit", "dsplit")
# Slices that cover their dimension more often than this overlap, or are taken again.
_OVERLAP = 1.4


@rule(Evidence, wins_ties=True, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    for loop in find_loops(evidence, OpKind.SLICE, OpKind.GATHER, is_write=False, also_inside=_SPLITTERS):
        backward, name = evidence.in_nodes(loop.nodes), evidence.commonest_name(evidence.nodes.event[loop.nodes])
        whole = f"a {dims_text(loop.cut.whole)} tensor" if loop.cut else "the whole tensor"
        site = evidence.costliest_site(backward)
        facts = [
            f"{evidence.count(loop.nodes):,.0f} nodes a step, such as `{name}`, "
            f"each fill {whole} to pass on one slice of it.",
            f"They take {evidence.part(evidence.mean_us(backward))}. "
            f"Their forward ops take {duration(evidence.mean_us(evidence.in_forward_ops(loop.nodes)))}.",
            *evidence.other_sites(backward),
        ]
        us, alarm_share = evidence.true_us(backward), loop.alarm_share(evidence)
        yield Candidate(_advice(loop), us, facts, site, name if site == NONE else None, alarm_share, fix=Fix(backward))


def _advice(loop: Loop) -> Advice:
    cut, dim = loop.cut, loop.cut.dim if loop.cut else None
    if loop.inside:
        along = "dim" if dim is None else dim
        return replace(
            _ANY_CUT,
            title=f"{loop.inside} takes a slice for each part",
            cure=f"{_WHY} Cut {loop.tensor} with `split`, which has one node for all the parts.",
            before=f"parts = x.tensor_split(sections, {along})",
            after=f"sizes = [part.shape[{along}] for part in x.detach().tensor_split(sections, {along})]\n"
            f"parts = x.split(sizes, {along})",
        )
    if loop.is_indexed:
        index, along = (cut.index, dim or 0) if cut and not cut.drops_dimensions else (str, 0)
        return replace(
            _ANY_CUT,
            title="A tensor is indexed in a loop",
            cure=f"{_WHY} Index {loop.tensor} once with all the indexes, and `split` the result.",
            before=f"parts = [x[{index('rows')}] for rows in groups]",
            after=f"parts = x[{index('torch.cat(groups)')}].split([len(rows) for rows in groups], {along})",
            caveats=("For boolean masks, `nonzero` gives the indexes.", *_ANY_CUT.caveats),
        )
    if cut is None or (dim is None and not cut.drops_dimensions):
        return _ANY_CUT
    if not cut.drops_dimensions and dim is not None:
        return _ranges(loop, cut, dim)
    along = "the loop's dimension" if dim is None else f"dimension {dim}"
    advice = replace(_ANY_CUT, cure=f"{_WHY} Cut {loop.tensor} once along {along} with `unbind`, before the loop.")
    if dim is None:
        return advice
    return replace(
        advice,
        before=f"for t in range({cut.whole[dim]}):\n    h = step(x[{cut.index('t')}], h)",
        after=f"for part in x.unbind({dim}):\n    h = step(part, h)",
    )


def _ranges(loop: Loop, cut: Cut, dim: int) -> Advice:
    length, width = cut.whole[dim], max(cut.part[dim], 1)
    if not cut.is_even:
        return replace(
            _ANY_CUT,
            cure=f"{_WHY} The slices differ in length, so give `split` their lengths, and cut {loop.tensor} once "
            f"along dimension {dim}.",
            before=f"parts = [x[{cut.index('start:end')}] for start, end in bounds]",
            after=f"parts = x.split([end - start for start, end in bounds], {dim})",
            caveats=("This needs slices that follow one another and cover the dimension.", *_ANY_CUT.caveats),
        )
    stride = round((length - width) / max(cut.rounds - 1, 1))
    if cut.rounds * width > _OVERLAP * length and 0 < stride < width:
        return replace(
            _ANY_CUT,
            cure=f"{_WHY} {cut.rounds:,} slices of {width:,} are more than the {length:,} of dimension {dim}, so "
            f"they overlap. Make all the windows of {loop.tensor} at once with `unfold`.",
            before=f"parts = [x[{cut.index(f't : t + {width}')}] for t in range(0, {length - width + 1}, {stride})]",
            after=f"parts = x.unfold({dim}, {width}, {stride}).movedim(-1, {dim + 1}).unbind({dim})",
            caveats=(f"The stride of {stride} is inferred from the number of slices.", *_ANY_CUT.caveats),
        )
    return replace(
        _ANY_CUT,
        cure=f"{_WHY} Cut {loop.tensor} once along dimension {dim} with `split`, into parts of {width:,}.",
        before=f"parts = [x[{cut.index(f't : t + {width}')}] for t in range(0, {length}, {width})]",
        after=f"parts = x.split({width}, {dim})",
    )
