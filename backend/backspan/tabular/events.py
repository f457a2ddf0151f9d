"""The tables `events` and `charges` of one process, in batches, so that they are never whole in memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import REST_NAMES, Rest, classify
from backspan.analysis.attribution.phases import PHASE_NAMES, Phase
from backspan.analysis.attribution.redispatch import last_dispatch
from backspan.analysis.sections.sampled_timings import sampled_rows
from backspan.model.columns import NONE, Ints, Mask, pick, rows_of, unset
from backspan.model.notices import Notice
from backspan.model.recording import Kind

BATCH_ROWS = 250_000
_TEXT = pa.dictionary(pa.int32(), pa.string())
_PLACE = [("rank", pa.int32()), ("repeat", pa.int32()), ("step", pa.int32())]
_LABELS = [
    *[("phase", _TEXT), ("op", _TEXT), ("file", _TEXT), ("line", pa.int32())],
    *[("function", _TEXT), ("module", _TEXT), ("shape", _TEXT), ("range", _TEXT)],
]
SCHEMAS = {
    "events": pa.schema(
        [
            *_PLACE,
            *[("kind", _TEXT), ("name", _TEXT), ("lane", _TEXT), ("device", _TEXT)],
            *[("start_us", pa.float64()), ("duration_us", pa.float64()), ("self_us", pa.float64())],
            *_LABELS,
            *[("id", pa.int64()), ("parent_id", pa.int64()), ("op_id", pa.int64())],
        ]
    ),
    "charges": pa.schema([*_PLACE, ("us", pa.float64()), *_LABELS, ("rest", _TEXT)]),
}
SAMPLED = Notice(
    "missing_detail",
    "This is a sampled profile. Each event stands for a run of similar samples, so its times are estimates and events "
    "cannot be counted as calls. There are no kernels, modules or shapes, and no links between the passes' events.",
)
_NODE, _SAMPLE = len(Kind), len(Kind) + 1


class _Texts:
    """Makes a text column from indexes into a list. pandas refuses a dictionary that holds a text twice."""

    def __init__(self, texts: Iterable[str | None]) -> None:
        codes: dict[str, int] = {}
        listed = [NONE if text is None else codes.setdefault(text, len(codes)) for text in texts]
        self._codes, self._texts = np.array(listed, np.int32), pa.array(list(codes), pa.string())

    def at(self, index: Ints) -> pa.Array:
        return pa.DictionaryArray.from_arrays(_known(pick(self._codes, index)), self._texts)


def _known(values: Ints) -> pa.Array:
    return pa.array(values, mask=values == NONE)


class ProcessTables:
    def __init__(self, attribution: Attribution, rank: int, repeat: int, first_id: int) -> None:
        """The events' ids count from `first_id`, so that they are unique in the run."""
        self._attribution, self._structure, self._recording = (
            attribution,
            attribution.structure,
            attribution.structure.recording,
        )
        self._rank, self._repeat, self._first_id = rank, repeat, first_id
        labels = attribution.labels
        self._names, self._phases = _Texts(self._recording.names), _Texts(PHASE_NAMES)
        self._files = _Texts(site.file for site in labels.sites)
        self._functions = _Texts(site.function for site in labels.sites)
        self._lines = np.array([site.line if labels.sites_are_lines else NONE for site in labels.sites], np.int32)
        self._modules = _Texts(module.title for module in labels.modules)
        self._shapes = _Texts(shape.text for shape in labels.shapes)
        self._ranges = _Texts(" > ".join(path) for path in attribution.ranges.paths)
        self._last_dispatch = last_dispatch(self._structure)

    def events(self) -> Iterator[pa.RecordBatch]:
        recording, links, events = self._recording, self._structure.links, self._recording.events
        kinds = _Texts([*(kind.name.lower() for kind in Kind), "node", "sample"])
        lanes, devices = _Texts(lane.name for lane in recording.lanes), _Texts(lane.device for lane in recording.lanes)
        in_children_ns = np.zeros(len(events) + 1, np.int64)
        for rows in _batches(len(events)):
            np.add.at(in_children_ns, links.ops.parent[rows], events.end_ns[rows] - events.start_ns[rows])
        pieces = self._attribution.ledger.charges.pieces
        of_work, piece_of = rows_of(pieces.work != NONE), unset(len(events))
        piece_of[pieces.work[of_work]] = of_work
        in_graph_part = links.ops.inside(self._structure.roles.is_graph_part)
        for rows in _batches(len(events)):
            kind, lane, start_ns = events.kind[rows], events.lane[rows], events.start_ns[rows]
            duration_ns, on_device, is_call = events.end_ns[rows] - start_ns, kind >= Kind.KERNEL, kind <= Kind.LAUNCH
            step = np.where(on_device, pick(pieces.step, piece_of[rows]), recording.steps.containing(start_ns))
            columns = {
                "kind": kinds.at(
                    np.where(bool(recording.samples), _SAMPLE, np.where(links.is_node[rows], _NODE, kind))
                ),
                "name": self._names.at(events.name[rows]),
                "lane": lanes.at(lane),
                "device": devices.at(lane),
                "start_us": start_ns / 1e3,
                "duration_us": duration_ns / 1e3,
                "self_us": pa.array(np.maximum(duration_ns - in_children_ns[rows], 0) / 1e3, mask=~is_call),
                "id": self._ids(rows),
                "parent_id": self._ids(np.where(on_device, links.launch[rows], links.ops.parent[rows])),
            }
            yield self._batch("events", step, columns | self._event_labels(rows, piece_of[rows], in_graph_part))

    def _event_labels(self, rows: Ints, piece: Ints, in_graph_part: Mask) -> dict[str, pa.Array]:
        """Device work is labelled as its launch is, and within the steps as the report has charged it."""
        attribution, structure = self._attribution, self._structure
        events, links, charges = self._recording.events, structure.links, attribution.ledger.charges
        on_device = events.kind[rows] >= Kind.KERNEL
        host = np.where(on_device, links.launch[rows], rows)
        time_ns = pick(events.start_ns, host)
        op, _, is_backward = classify(structure, attribution.phases, host, time_ns)
        op = np.where(piece != NONE, pick(charges.op, piece), op)
        labelled = np.where(pick(in_graph_part, host, False) & (op != NONE), host, op)
        path = np.where(host == NONE, NONE, attribution.ranges.path_of(structure, host, time_ns))
        # A node from before the recording borrows the labels of a later step's op, but that op did not make it.
        node = pick(links.node, host)
        is_borrowed = (node != NONE) & (pick(events.sequence, op) > pick(events.sequence, node))
        op_id = np.where(is_borrowed | bool(self._recording.samples), NONE, pick(links.owner, op))
        phase = np.where(host == NONE, NONE, self._phase(time_ns, is_backward))
        return {**self._labels(phase, op, labelled, path), "op_id": self._ids(op_id)}

    def charges(self) -> Iterator[pa.RecordBatch]:
        attribution, samples = self._attribution, self._recording.samples
        charges, pieces = attribution.ledger.charges, attribution.ledger.charges.pieces
        rest_names = sampled_rows(attribution, samples).rest_names if samples else REST_NAMES
        rests, is_device_clock = _Texts(rest_names[rest] for rest in Rest), attribution.clock == "device"
        for rows in _batches(len(pieces) if self._recording.has_steps else 0):
            # A piece of no length only counts a call.
            rows = rows[pieces.duration_ns[rows] != 0]
            phase = self._phase(pieces.time_ns[rows], charges.is_backward[rows])
            path = attribution.piece_ranges[rows]
            if is_device_clock:
                # Neither idle time nor work of unknown origin has anything to do with where the host is.
                phase[pieces.event[rows] == NONE], path[pieces.rest[rows] != NONE] = NONE, NONE
            labels = self._labels(phase, charges.op[rows], charges.labelled[rows], path)
            own = {"us": pieces.duration_ns[rows] / 1e3, "rest": rests.at(charges.rest[rows])}
            yield self._batch("charges", pieces.step[rows], labels | own)

    def _phase(self, time_ns: Ints, is_backward: Mask) -> Ints:
        return np.where(is_backward, Phase.BACKWARD, self._attribution.phases.at(time_ns))

    def _labels(self, phase: Ints, op: Ints, labelled: Ints, path: Ints) -> dict[str, pa.Array]:
        labels = self._attribution.labels
        owner, site = pick(self._structure.links.owner, op), pick(labels.site, labelled)
        return {
            "phase": self._phases.at(phase),
            "op": self._names.at(pick(self._recording.events.name, owner)),
            "file": self._files.at(site),
            "line": _known(pick(self._lines, site)),
            "function": self._functions.at(site),
            "module": self._modules.at(pick(labels.module, op)),
            "shape": self._shapes.at(pick(labels.shape, pick(self._last_dispatch, owner))),
            "range": self._ranges.at(path),
        }

    def _ids(self, rows: Ints) -> pa.Array:
        return pa.array(rows.astype(np.int64) + self._first_id, mask=rows == NONE)

    def _batch(self, table: str, step: Ints, columns: dict[str, pa.Array]) -> pa.RecordBatch:
        place = {"rank": np.full(len(step), self._rank), "repeat": np.full(len(step), self._repeat)}
        place["step"] = _known(step if self._recording.has_steps else unset(len(step)))
        return pa.RecordBatch.from_pydict(place | columns, SCHEMAS[table])


def _batches(count: int) -> Iterator[Ints]:
    for start in range(0, count, BATCH_ROWS):
        yield np.arange(start, min(start + BATCH_ROWS, count), dtype=np.int32)
