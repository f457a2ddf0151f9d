import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.findings.candidate import Advice, Candidate, Fix
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.columns import NONE, Ints, distinct, pick
from backspan.model.op_kinds import FrameworkKind
from backspan.model.shapes import Dims, dims_text
from backspan.model.units import duration

_ADVICE = Advice(
    "tied_table",
    "A tied table's gradient is built twice",
    "",
    "head.weight = table.weight",
    "head.weight = table.weight\ntable.sparse = True",
    ("Adding the two gradients still goes over the whole table, once for each micro-batch. Larger ones do it less.",),
)
# This rule is about one torch op, `embedding`, whose table a model can tie to its output layer.
_EMBEDDING = re.compile(r"^EmbeddingBackward\d*$")
_MOST_READ = 0.1
_LEAST_ELEMENTS = 4_000_000
_ALARM_SHARE = 0.15


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    # A sparse lookup's node does not run this op.
    is_dense = evidence.recording.named("aten::embedding_dense_backward".__eq__)
    if not (is_dense.any() and evidence.detailed.recording.shapes):
        return
    dense = np.isin(evidence.nodes.event, evidence.links.node[is_dense]) & (evidence.nodes.op != NONE)
    detailed = evidence.detailed
    nodes, shapes = detailed.nodes, detailed.shapes
    is_lookup, adds = detailed.nodes_named(_EMBEDDING), detailed.nodes_of_kind(FrameworkKind.GRADIENT_ACCUMULATION)
    whole, read = shapes.first[nodes.op_shape], shapes.first[nodes.gradient_shape]
    large = is_lookup & (whole >= _LEAST_ELEMENTS) & (read <= _MOST_READ * whole)

    def count(table: Dims, shape: Ints) -> int:
        return int(np.isin(shape, [at for at in distinct(shape).tolist() if table in shapes.tensors[at]]).sum())

    for table in sorted({shapes.tensors[at][0] for at in distinct(nodes.op_shape[large]).tolist()}):
        # An untied output layer of the same shape has its own weight, so each pass accumulates two such gradients.
        uses = min(count(table, nodes.op_shape[large]), count(table, nodes.op_shape[~is_lookup]))
        if not 0 < count(table, nodes.gradient_shape[adds]) <= uses:
            continue
        table_nodes = large & np.array([table in tensors[:1] for tensors in shapes.tensors])[nodes.op_shape]
        # Other tables are often read on the same line, by other modules.
        if detailed is not evidence:
            modules = detailed.labels.module[nodes.op[table_nodes]]
            table_nodes = np.isin(evidence.nodes.site, nodes.site[table_nodes]) & np.isin(
                evidence.labels.module[evidence.nodes.op], modules
            )
        if not (table_nodes := table_nodes & dense).any():
            continue
        backward, name = evidence.in_nodes(table_nodes), evidence.commonest_name(evidence.nodes.event[table_nodes])
        fills_table = is_dense & np.isin(evidence.links.node, evidence.nodes.event[table_nodes])
        if evidence.on_device:
            fill_us = evidence.mean_us(
                backward & pick(evidence.links.ops.inside(fills_table), evidence.pieces.event, False)
            )
        else:
            fill_us = float(evidence.events.duration_ns[fills_table].sum()) / evidence.step_count / 1e3
        facts = [
            f"A {dims_text(table)} table is looked up, and another op uses it whole.",
            f"`{name}` runs {evidence.how_often(table_nodes)} and takes {evidence.part(evidence.mean_us(backward))}.",
            f"Building its gradient is {duration(fill_us)} of that.",
        ]
        site = evidence.costliest_site(backward)
        recoverable_us = evidence.true_us(backward) * fill_us / max(evidence.mean_us(backward), fill_us, 1)
        cure = (
            f"The lookup fills a {dims_text(table)} gradient with zeros, only to add it to the output layer's. "
            "A sparse "
            "lookup fills nothing. The sum is the same dense gradient, so any optimizer takes it."
        )
        caveats = ("Check it under DistributedDataParallel, which treats a sparse table apart from other parameters.",)
        advice = replace(_ADVICE, cure=cure, caveats=_ADVICE.caveats + caveats * bool(evidence.report.collectives))
        yield Candidate(
            advice, recoverable_us, facts, site, name if site == NONE else None, _ALARM_SHARE, fix=Fix(backward)
        )
