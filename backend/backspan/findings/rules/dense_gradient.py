from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from backspan.analysis.attribution.charges import Rest
from backspan.findings import calls
from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.installed_packages import package_of
from backspan.findings.optimizers import optimizer_name
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Ints, Mask, distinct, pick
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.shapes import Dims, dims_text
from backspan.model.units import duration

_WHY = "Each step fills a gradient of the whole table with zeros, and the optimizer then goes over all of it."
_EMBEDDING = Advice(
    "dense_gradient",
    "A few rows get a dense gradient",
    "",
    "",
    "",
    ("`weight_decay` and `clip_grad_norm_` fail on sparse gradients.",),
    explains=("unfused_optimizer", "elementwise_chain"),
)
_TAKE_SPARSE = ("SGD", "SparseAdam", "Adagrad")
_LOOKUPS = (OpKind.EMBEDDING, OpKind.GATHER)
_MOST_READ = 0.1
_LEAST_ELEMENTS = 100_000
# Tables with fewer elements in total are an ordinary vocabulary, for which a change of optimizer rarely pays.
_LARGE_ELEMENTS = 4_000_000
# No CPU zeroes an element more quickly than the first, and a sparse gradient's node takes less than the second.
_FILL_NS, _LEAST_FILL_NS = 0.02, 1_000_000


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    lookups = evidence.nodes_of_kind(*_LOOKUPS) & (evidence.nodes.op != NONE)
    if not lookups.any():
        return
    is_fill = evidence.recording.of_kind(OpKind.ZERO_FILL) & (evidence.links.node != NONE)
    # A sparse gradient fills nothing.
    if evidence.recording.light:
        lookups = _slow_enough_to_fill(evidence, lookups)
    else:
        lookups &= np.isin(evidence.nodes.event, evidence.links.node[is_fill])
    if evidence.detailed.recording.shapes:
        yield from _by_shapes(evidence, lookups)
    elif (embeddings := lookups & evidence.nodes_of_kind(OpKind.EMBEDDING)).any():
        yield from _by_times(evidence, embeddings, is_fill)


def _slow_enough_to_fill(evidence: Evidence, lookups: Mask) -> Mask:
    """Return the lookups of the lines on which every one takes as long as zeroing its table would."""
    nodes = evidence.nodes
    least_ns = np.fmax(_FILL_NS * evidence.shapes.first[nodes.op_shape], _LEAST_FILL_NS)
    is_quick = lookups & (evidence.events.duration_ns[nodes.event] < least_ns)
    return lookups & ~np.isin(nodes.site, nodes.site[is_quick])


def _by_shapes(evidence: Evidence, filling: Mask) -> Iterator[Candidate]:
    detailed = evidence.detailed
    nodes, shapes = detailed.nodes, detailed.shapes
    is_lookup, adds = detailed.nodes_of_kind(*_LOOKUPS), detailed.nodes_of_kind(FrameworkKind.GRADIENT_ACCUMULATION)
    whole, read = shapes.first[nodes.op_shape], shapes.first[nodes.gradient_shape]
    here = is_lookup & (whole >= _LEAST_ELEMENTS) & (read <= _MOST_READ * whole)
    here &= filling if detailed is evidence else np.isin(nodes.site, evidence.nodes.site[filling])

    def tensors(shape: Ints) -> set[Dims]:
        return {dims for index in distinct(shape).tolist() for dims in shapes.tensors[index]}

    leaves = tensors(nodes.gradient_shape[adds])
    # A table that a product uses too, as a tied output layer does, has a dense gradient anyway: see `tied_table`.
    shared = tensors(nodes.op_shape[~is_lookup])
    for row in np.flatnonzero(here).tolist():
        table, result = shapes.tensors[nodes.op_shape[row]][0], shapes.tensors[nodes.gradient_shape[row]]
        reads_rows = len(table) == 1 or any(dims[-1] == table[-1] for dims in result[:1])
        here[row] = reads_rows and table not in shared and (table in leaves or not adds.any())
    if not here.any():
        return
    profiled = here if detailed is evidence else filling & np.isin(evidence.nodes.site, nodes.site[here])
    backward, sizes = evidence.in_nodes(profiled), shapes.first[nodes.gradient_shape[adds]]
    # Each table gets one gradient in a backward pass.
    elements = float(sizes[np.isin(sizes, whole[here])].sum() if adds.any() else whole[here].sum())
    share = elements / float(np.nansum(sizes)) if adds.any() else 0.0
    updates = np.isin(evidence.charges.rest, (Rest.OPTIMIZER, Rest.ACCUMULATION))
    largest = int(np.where(here, whole, 0).argmax())
    table, name = shapes.tensors[nodes.op_shape[largest]][0], evidence.commonest_name(evidence.nodes.event[profiled])
    rows, count = read[largest] / max(prod(table[1:]), 1), evidence.count(profiled)
    subject = f"{count:,.0f} such nodes take" if count > 1 else f"`{name}` takes"
    facts = [
        f"A lookup gives {rows:,.0f} rows from a {dims_text(table)} table, and its gradient has all {table[0]:,}.",
        f"{subject} {evidence.part(evidence.mean_us(backward))}.",
    ]
    if share and evidence.mean_us(updates):
        facts.append(
            f"The optimizer and accumulation take {duration(evidence.mean_us(updates))}, "
            f"and {share:.0%} of what they update is such tables."
        )
    recoverable_us, site = (
        evidence.true_us(backward) + share * evidence.true_us(updates),
        evidence.costliest_site(backward),
    )
    alarm_share = 0.2 if elements / detailed.step_count >= _LARGE_ELEMENTS else 0.6
    facts += evidence.other_sites(backward)
    advice = _advice(evidence, calls.op_name(detailed, nodes.op[largest : largest + 1]), table, site)
    yield Candidate(
        advice, recoverable_us, facts, site, name if site == NONE else None, alarm_share, fix=Fix(backward | updates)
    )


def _by_times(evidence: Evidence, nodes: Mask, is_fill: Mask) -> Iterator[Candidate]:
    """Detect the fault without shapes. Few rows were read if zeroing the gradient takes most of the time."""
    fill = evidence.links.ops.outermost(is_fill)
    backward = evidence.in_nodes(nodes)
    if evidence.on_device:
        fill_us = evidence.mean_us(backward & (pick(fill, evidence.pieces.event) != NONE))
    else:
        rows = distinct(fill[is_fill & np.isin(evidence.links.node, evidence.nodes.event[nodes])])
        fill_us = float(evidence.events.duration_ns[rows].sum()) / evidence.step_count / 1e3
    if fill_us > max(0.8 * evidence.mean_us(backward), 200 * evidence.count(nodes)):
        name, site = evidence.commonest_name(evidence.nodes.event[nodes]), evidence.costliest_site(backward)
        facts = [
            f"`{name}` takes {evidence.part(evidence.mean_us(backward))}, of which {duration(fill_us)} write zeros."
        ]
        caveat = "With no shapes in the trace, the optimizer's part of the gain is not counted."
        advice = _advice(evidence, calls.op_name(evidence, evidence.nodes.op[nodes]), None, site)
        us = evidence.true_us(backward)
        yield Candidate(advice, us, facts, site, name if site == NONE else None, caveats=(caveat,), fix=Fix(backward))


def _advice(evidence: Evidence, op: str, table: Dims | None, site: int) -> Advice:
    subject = f"the {dims_text(table)} table" if table else "the table"
    sizes = ", ".join(map(str, table)) if table else "rows, width"
    cure = f"Give {subject} a sparse gradient, which holds only the rows that were read."
    if op == "gather":
        before, after = "values = weights.gather(0, ids)", "values = weights.gather(0, ids, sparse_grad=True)"
    elif "embedding" not in op and table and len(table) == 1:
        before, after = "values = weights[ids]", "values = weights.gather(0, ids, sparse_grad=True)"
    elif "embedding" not in op:
        before, after = "values = weights[ids]", "values = F.embedding(ids, weights, sparse=True)"
        cure += " Indexing cannot make one, so look the rows up with `F.embedding`."
        if table and len(table) > 2:
            cure += (
                f" It takes two dimensions: store the table as {table[0]}×{prod(table[1:])}, and reshape the result."
            )
    elif site != NONE and package_of(evidence.recording.origin, evidence.labels.sites[site].file):
        before, after = f"table = model.get_submodule(path)  # {subject}", "table.sparse = True"
        after = f"{before}\n{after}"
    elif "bag" in op:
        before, after = f"table = nn.EmbeddingBag({sizes})", f"table = nn.EmbeddingBag({sizes}, sparse=True)"
    else:
        before, after = f"table = nn.Embedding({sizes})", f"table = nn.Embedding({sizes}, sparse=True)"
    optimizer, caveats = optimizer_name(evidence), _EMBEDDING.caveats
    if optimizer is None:
        caveats += ("Only `SGD`, `SparseAdam` and `Adagrad` take them.",)
    elif optimizer not in _TAKE_SPARSE:
        cure += f" {optimizer} does not take such a gradient, so move the table to a `SparseAdam` of its own."
        caveats += ("`SparseAdam` moves only the rows that a step has read, so the training changes slightly.",)
    return replace(_EMBEDDING, cure=f"{_WHY} {cure}", before=before, after=after, caveats=caveats)
