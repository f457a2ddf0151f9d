"""Gives each op its line, module and shape.

Traced steps have marks that tell these. Profiled steps take them from the traced steps, by aligning their ops.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher

import numpy as np

from backspan.analysis.attribution.callers import Callers
from backspan.analysis.attribution.stacks import read_stacks
from backspan.analysis.attribution.structure import Structure
from backspan.model.captured import Marks
from backspan.model.columns import NONE, Ints, all_unknown, pick, unset
from backspan.model.event_names import NODE_WRAPPER_PREFIX
from backspan.model.locations import ModuleName, Site
from backspan.model.op_kinds import FrameworkKind
from backspan.model.shapes import Shape

# The share of a step's time that may stay without a label before the steps count as too different.
_MOST_UNLABELLED = 0.05
# Matching is quadratic, and steps that differ in more ops than this are not worth it.
_MOST_DIFFERING_OPS = 3000


@dataclass
class Alignment:
    """For each event of both recordings, its position among the ops that every step has, or -1."""

    profiled: Ints
    detail: Ints


@dataclass
class Labels:
    """Each event's site, module and shape, as indexes into the lists of the same names."""

    site: Ints
    module: Ints
    shape: Ints
    sites: list[Site] = field(default_factory=list)
    modules: list[ModuleName] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    # If this is false, a site is a whole function, and its line is that of the `def`.
    sites_are_lines: bool = True
    # Only a stock trace has whole stacks.
    callers: Callers | None = None
    # What was running between the ops. Labels that were carried over have an `alignment` instead.
    marks: Marks | None = None
    alignment: Alignment | None = None

    @property
    def line(self) -> Ints:
        return self.site if self.sites_are_lines else all_unknown(len(self.site))


def own_labels(structure: Structure) -> Labels:
    """Return the labels that the recording itself holds, in its marks or, for a stock trace, in its stacks."""
    recording, links = structure.recording, structure.links
    events, marks = recording.events, recording.marks
    if marks is None:
        return _stack_labels(structure)
    mark = marks.at(events.start_ns)
    traced = structure.is_unit & (events.lane == recording.steps.lane)
    site, module = (np.where(traced, pick(column, mark), NONE) for column in (marks.site, marks.module))
    if workers := recording.worker_marks:
        rows = np.flatnonzero(structure.is_unit & structure.is_worker[events.lane])
        found = workers.at(events.lane[rows], events.start_ns[rows])
        site[rows], module[rows] = pick(workers.site, found), pick(workers.module, found)

    # An op inside a node is marked with the line that called backward, unless the user's own code ran it. That line is
    # right for a node made by create_graph, but wrong for a checkpoint's recomputation or a compiled kernel.
    inner = np.flatnonzero(structure.is_unit & (links.node != NONE))
    caller = pick(marks.site, mark[links.ops.outermost(links.is_node)[inner]])
    has_own_line = links.is_recomputed[inner] | structure.roles.is_graph_part[inner]
    site[inner] = np.where(has_own_line, np.where(site[inner] == caller, NONE, site[inner]), caller)
    # A compiler backend may run its graph as a module, which is not one of the user's modules.
    parts = np.flatnonzero(structure.roles.is_graph_part)
    module[parts] = np.where(links.node[parts] == NONE, module[links.owner[parts]], NONE)
    # The code after a graph break is called from the line of the break, but that line did not cause its overhead.
    if (is_region := recording.of_kind(FrameworkKind.COMPILED_REGION)).any():
        region = links.ops.outermost(is_region)
        nested = (is_region | recording.of_kind(FrameworkKind.GUARD)) & (region != NONE)
        site[nested] = site[region[nested]]
    _inherit(structure, site, module)
    labels = Labels(site, module, events.shape, marks.sites, marks.modules, recording.shapes, marks=marks)
    return _spread(structure, labels)


def _stack_labels(structure: Structure) -> Labels:
    recording = structure.recording
    nothing = all_unknown(len(recording.events))
    stacks = read_stacks(structure)
    if stacks is None:
        return Labels(nothing, nothing, recording.events.shape, shapes=recording.shapes)
    _inherit(structure, stacks.site, stacks.module, stacks.callers.call)
    return _spread(structure, Labels(shape=recording.events.shape, shapes=recording.shapes, **vars(stacks)))


def _inherit(structure: Structure, *columns: Ints) -> None:
    """Give each unlabelled op inside a node the labels of that node's forward op."""
    links = structure.links
    inner = np.flatnonzero(structure.is_unit & (links.node != NONE))
    source = links.origin[links.node[inner]]
    for column in columns:
        # The second round covers a node that was made inside a node which was itself made inside another.
        for _ in range(2):
            column[inner] = np.where(column[inner] == NONE, pick(column, source), column[inner])


def carried_labels(profiled: Structure, detail: Structure) -> Labels | None:
    """Copy labels from the detail steps to the profiled steps. Return None if the steps differ too much."""
    known = own_labels(detail)
    name_ids: dict[str, int] = {}
    detail_tokens, profiled_tokens = _tokens(detail, name_ids), _tokens(profiled, name_ids)
    *others, model = _units_by_step(detail, detail.recording.steps.start_ns, detail.recording.steps.end_ns)
    site, module, shape = known.site[model], known.module[model], known.shape[model]
    certain = np.ones(len(model), np.bool_)
    in_all, detail_place = certain.copy(), unset(len(detail.recording.events))
    detail_place[model] = np.arange(len(model))
    for rows in others:
        counterpart = pick(rows, align(detail_tokens[model], detail_tokens[rows]))
        if not _same_graph(detail, model, counterpart, detail, rows):
            return None
        certain &= (counterpart == NONE) | ((known.site[counterpart] == site) & (known.module[counterpart] == module))
        shape = np.where((counterpart == NONE) | (known.shape[counterpart] == shape), shape, NONE)
        in_all &= counterpart != NONE
        detail_place[counterpart[counterpart != NONE]] = np.flatnonzero(counterpart != NONE)

    events, steps = profiled.recording.events, profiled.recording.steps
    source = np.full(len(events), NONE)
    # The profiler's warm-up step is not reported, but it needs labels because its nodes may run in later steps.
    start_ns, end_ns = np.append(0, steps.start_ns), np.append(steps.start_ns[0], steps.end_ns)
    for index, rows in enumerate(_units_by_step(profiled, start_ns, end_ns)):
        place = align(profiled_tokens[rows], detail_tokens[model])
        place[~pick(certain, place, False)] = NONE
        unlabelled_ns = events.duration_ns[rows[place == NONE]].sum()
        if _same_graph(profiled, rows, pick(model, place), detail, model) and (
            unlabelled_ns <= _MOST_UNLABELLED * (end_ns[index] - start_ns[index])
        ):
            source[rows] = place
            if index > 0:
                in_all &= np.bincount(place + 1, minlength=len(model) + 1)[1:] > 0
        elif index > 0:
            return None
    columns = (pick(site, source), pick(module, source), pick(shape, source))
    # The ops of other threads come in no fixed order, so they cannot anchor the gaps of the steps' thread.
    in_all &= ~detail.is_worker[detail.recording.events.lane[model]]
    alignment = Alignment(*(np.where(pick(in_all, place, False), place, NONE) for place in (source, detail_place)))
    return _spread(profiled, Labels(*columns, known.sites, known.modules, known.shapes, alignment=alignment))


def labels_by_node(profiled: Structure, light: Structure) -> Labels:
    """Copy labels from a light recording's last step to the ops of the profiled steps that ran the same nodes."""
    known, labels = own_labels(light), own_labels(profiled)
    *_, (model, model_names) = _nodes_by_step(light)
    site, module = unset(len(profiled.recording.events)), unset(len(profiled.recording.events))
    for nodes, names in _nodes_by_step(profiled):
        if names == model_names:
            ops, sources = profiled.links.origin[nodes], light.links.origin[model]
            for column, source in ((site, known.site), (module, known.module)):
                column[ops[ops != NONE]] = pick(source, sources[ops != NONE])
    if (site == NONE).all():
        return labels
    return _spread(profiled, Labels(site, module, labels.shape, known.sites, known.modules, labels.shapes))


def _nodes_by_step(structure: Structure) -> Iterator[tuple[Ints, list[str]]]:
    """Yield each step's outermost nodes, in the order in which they were made, and their names."""
    recording, links = structure.recording, structure.links
    events = recording.events
    rows = np.flatnonzero(links.is_node & (events.sequence != NONE) & (pick(links.node, links.ops.parent) == NONE))
    rows = rows[np.argsort(events.sequence[rows], kind="stable")]
    step = recording.steps.containing(events.start_ns[rows])
    for nodes in (rows[step == index] for index in range(len(recording.steps))):
        yield nodes, [recording.names[name].removeprefix(NODE_WRAPPER_PREFIX) for name in events.name[nodes]]


def align(these: Ints, those: Ints) -> Ints:
    """Return, for each token of `these`, the position of its counterpart in `those`, or -1."""
    place = np.full(len(these), NONE)
    shorter = min(len(these), len(those))
    head = _common_length(these[:shorter], those[:shorter])
    tail = _common_length(these[::-1][: shorter - head], those[::-1][: shorter - head])
    place[:head] = np.arange(head)
    place[len(these) - tail :] = np.arange(len(those) - tail, len(those))
    ours, theirs = these[head : len(these) - tail].tolist(), those[head : len(those) - tail].tolist()
    if max(len(ours), len(theirs)) <= _MOST_DIFFERING_OPS:
        for here, there, size in SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks():
            place[head + here : head + here + size] = np.arange(head + there, head + there + size)
    return place


def _common_length(these: Ints, those: Ints) -> int:
    return int(np.append(these != those, True).argmax())


def _tokens(structure: Structure, name_ids: dict[str, int]) -> Ints:
    recording = structure.recording
    word = np.array([name_ids.setdefault(name, len(name_ids)) for name in recording.names], np.int64)
    return word[recording.events.name] * 2 + structure.links.is_maker


def _units_by_step(structure: Structure, start_ns: Ints, end_ns: Ints) -> list[Ints]:
    events = structure.recording.events
    rows = np.flatnonzero(structure.is_unit)
    rows = rows[np.argsort(events.start_ns[rows], kind="stable")]
    bounds = zip(*(np.searchsorted(events.start_ns[rows], edge) for edge in (start_ns, end_ns)), strict=True)
    return [_thread_by_thread(structure, rows[first:last]) for first, last in bounds]


def _thread_by_thread(structure: Structure, rows: Ints) -> Ints:
    """Put the ops of the workers last, a thread at a time, since their threads interleave differently in each step."""
    if not structure.is_worker.any():
        return rows
    lane = structure.recording.events.lane[rows]
    _, first, thread = np.unique(lane, return_index=True, return_inverse=True)
    return rows[np.argsort(np.where(structure.is_worker[lane], first[thread], NONE), kind="stable")]


def _same_graph(ours: Structure, rows: Ints, counterparts: Ints, theirs: Structure, their_rows: Ints) -> bool:
    """Return whether every op that made a node, on either side, has a counterpart on the other."""
    makers = ours.links.is_maker[rows]
    return bool((counterparts[makers] != NONE).all() and makers.sum() == theirs.links.is_maker[their_rows].sum())


def _spread(structure: Structure, labels: Labels) -> Labels:
    """Give the events inside an op that op's line and module."""
    unit = structure.links.ops.nearest(structure.is_unit | structure.links.is_node)
    labels.site, labels.module = pick(labels.site, unit), pick(labels.module, unit)
    if labels.callers:
        labels.callers.call = pick(labels.callers.call, unit)
    return labels
