"""Gives each recorded event its labels, and its links between forward, backward and device work."""

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import classify, label
from backspan.analysis.attribution.phases import Phase
from backspan.analysis.attribution.roles import ROLE_NAMES
from backspan.model.columns import NONE, Ints, pick, row_numbers, rows_of
from backspan.model.event_names import NODE_WRAPPER_PREFIX
from backspan.model.recording import Kind
from backspan.timeline.model import Spans


class Texts:
    def __init__(self) -> None:
        self._index: dict[str, int] = {}

    def of(self, values: list[str]) -> Ints:
        return np.array([self._index.setdefault(value, len(self._index)) for value in values], np.int32)

    def all(self) -> list[str]:
        return list(self._index)


def event_spans(attribution: Attribution, texts: Texts) -> Spans:
    """Return a span for each event, in the events' order and with no row yet. The id columns hold event indexes."""
    structure, labels, phases = attribution.structure, attribution.labels, attribution.phases
    recording, links = structure.recording, structure.links
    events = recording.events
    is_range = (events.kind == Kind.RANGE) | (events.kind == Kind.BACKWARD_PASS)
    host = np.where(events.on_device, links.launch, np.where(is_range, NONE, row_numbers(len(events))))
    time_ns = np.where(host != NONE, pick(events.start_ns, host), events.start_ns)
    op, rest, is_backward = classify(structure, phases, host, time_ns)
    phase = np.where(is_backward, np.int8(Phase.BACKWARD), phases.at(time_ns))
    phase[host == NONE] = NONE
    del time_ns
    owner, site = pick(links.owner, op), pick(labels.site, op)
    name = texts.of([text.removeprefix(NODE_WRAPPER_PREFIX) for text in recording.names])[events.name]

    # An op that makes a node inside another node, as a checkpoint's does, has a pair of its own.
    is_own = (links.node == NONE) | pick(links.is_maker, links.owner, False)
    unit = pick(np.where(is_own, links.owner, links.node), host)
    # A node from before the recording borrows the labels of a later step's op, but that op did not make it.
    is_borrowed = pick(events.sequence, links.origin) > events.sequence
    # A sampled pullback does not correspond to any single forward sample.
    is_borrowed |= links.origin == row_numbers(len(events))
    counterpart = np.where(is_borrowed, NONE, links.origin).astype(np.int32)
    nodes = rows_of(counterpart != NONE)
    # If an op has several nodes, the longest is assigned last and so becomes its counterpart.
    nodes = nodes[np.argsort(events.duration_ns[nodes], kind="stable")]
    counterpart[links.origin[nodes]] = nodes

    def of_site(values: Ints) -> Ints:
        return pick(values, site if labels.sites_are_lines else labels.line)

    return Spans(
        row=np.zeros(len(events), np.int32),
        start_ns=events.start_ns,
        end_ns=events.end_ns,
        phase=phase,
        name=name,
        op=pick(name, owner),
        file=of_site(texts.of([at.file for at in labels.sites])),
        line=of_site(np.array([at.line for at in labels.sites], np.int32)),
        function=pick(texts.of([at.function for at in labels.sites]), site),
        module=pick(texts.of([module.title for module in labels.modules]), pick(labels.module, op)),
        shape=pick(texts.of([shape.text for shape in labels.shapes]), pick(labels.shape, owner)),
        role=pick(texts.of(ROLE_NAMES), label(structure, host, row_numbers(len(events)), rest)),
        unit=unit,
        pair=pick(counterpart, unit),
        launch=links.launch,
    )
