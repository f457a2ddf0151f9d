from collections.abc import Iterator
from dataclasses import replace

from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.loops import Loop, find_loops
from backspan.findings.registry import rule
from backspan.model.columns import NONE
from backspan.model.op_kinds import OpKind
from backspan.model.shapes import dims_text
from backspan.model.units import duration

_WHY = "The backward pass of each write copies the gradient of the whole tensor."
_ANY_WRITE = Advice(
    "slice_write_in_loop",
    "Slices are written in a loop",
    f"{_WHY} Collect the parts in a list, and `stack` or `cat` them once.",
    "out = torch.empty(shape)\nfor t, part in enumerate(parts):\n    out.select(dim, t).copy_(part)",
    "out = torch.stack(parts, dim)",
    ("Until they are joined, the parts and the result are both in memory.",),
    explains=("elementwise_chain",),
)


@rule(Evidence, wins_ties=True, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    for loop in find_loops(evidence, OpKind.SCATTER, is_write=True, also_inside=("pad_sequence",)):
        backward, name = evidence.in_nodes(loop.nodes), evidence.commonest_name(evidence.nodes.event[loop.nodes])
        whole = f"a {dims_text(loop.cut.whole)} gradient" if loop.cut else "the whole gradient"
        site = evidence.costliest_site(backward)
        facts = [
            f"{evidence.count(loop.nodes):,.0f} nodes a step, such as `{name}`, each copy {whole} to undo one write.",
            f"They take {evidence.part(evidence.mean_us(backward))}. "
            f"The writes take {duration(evidence.mean_us(evidence.in_forward_ops(loop.nodes)))}.",
            *evidence.other_sites(backward),
        ]
        us, alarm_share = evidence.true_us(backward), loop.alarm_share(evidence)
        yield Candidate(_advice(loop), us, facts, site, name if site == NONE else None, alarm_share, fix=Fix(backward))


def _advice(loop: Loop) -> Advice:
    cut = loop.cut
    if loop.inside:
        return replace(
            _ANY_WRITE,
            title="pad_sequence writes each sequence by itself",
            cure=f"{_WHY} Join the sequences with `cat`, and put them into {loop.tensor} with one write.",
            before="out = pad_sequence(parts, batch_first=True)",
            after="lengths = torch.tensor([len(part) for part in parts])\n"
            "is_real = torch.arange(lengths.max()) < lengths[:, None]\n"
            "out = parts[0].new_zeros(*is_real.shape, *parts[0].shape[1:])\nout[is_real] = torch.cat(parts)",
            caveats=("Without `batch_first=True`, transpose the result.",),
        )
    if loop.is_indexed:
        return replace(
            _ANY_WRITE,
            title="A tensor is written by index in a loop",
            cure=f"{_WHY} Collect the indexes and the values, and write to {loop.tensor} once.",
            before="for rows, part in zip(groups, parts):\n    out[rows] = part",
            after="out[torch.cat(groups)] = torch.cat(parts)",
            caveats=("Where writes overlap, their order is lost.", *_ANY_WRITE.caveats),
        )
    if cut is None:
        return _ANY_WRITE
    if (dim := cut.dim) is None:
        return replace(_ANY_WRITE, cure=f"{_WHY} Collect the parts of {loop.tensor} in a list, and `stack` them once.")
    if cut.drops_dimensions:
        return replace(
            _ANY_WRITE,
            cure=f"{_WHY} Collect the parts of {loop.tensor} in a list, and `stack` them once along dimension {dim}.",
            before=f"out = torch.empty({cut.whole})\nfor t in range({cut.whole[dim]}):\n"
            f"    out[{cut.index('t')}] = step(t)",
            after=f"out = torch.stack([step(t) for t in range({cut.whole[dim]})], {dim})",
        )
    return replace(
        _ANY_WRITE,
        cure=f"{_WHY} Collect the parts of {loop.tensor} in a list, and `cat` them once along dimension {dim}.",
        before=f"out = torch.empty({cut.whole})\nfor start, end in bounds:\n"
        f"    out[{cut.index('start:end')}] = step(start, end)",
        after=f"out = torch.cat([step(start, end) for start, end in bounds], {dim})",
    )
