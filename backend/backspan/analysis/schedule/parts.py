"""Says what each task spends its time on, with the labels that the report's tables use."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.attribution.charges import Charges, Rest
from backspan.analysis.attribution.gaps import GAP_KINDS
from backspan.analysis.schedule.host_waits import HostWaits
from backspan.analysis.schedule.loader import Loader
from backspan.analysis.schedule.tasks import Placed
from backspan.analysis.schedule.work import QueuedWork, own_collectives
from backspan.model.captured import Marks
from backspan.model.columns import NONE, Columns, Ints, distinct, pick, rows_of, unset
from backspan.model.recording import Kind
from backspan.model.schedule import Cause, Parts

# At most this much of a part is the profiler's, and at most so much for each event that it records there.
_MOST_OVERHEAD_SHARE = 0.9
_MOST_OVERHEAD_NS, _MOST_TRACED_OVERHEAD_NS = 4000, 20_000


@dataclass
class Sources(Columns):
    """Where each of the parts comes from. Only the rules need this, so it is not stored."""

    # The host's time at which the part began or was launched, and the host's event at that time.
    time_ns: Ints
    event: Ints
    # Its piece in the report's ledger, or -1.
    piece: Ints


def _most_overhead_ns(attribution: Attribution) -> int:
    """Return the most that the profiler is taken to cost for each event."""
    is_slow = attribution.structure is attribution.detail or attribution.clock == "device"
    return _MOST_TRACED_OVERHEAD_NS if is_slow else _MOST_OVERHEAD_NS


def find_parts(
    attribution: Attribution, placed: Placed, work: QueuedWork, waits: HostWaits, loader: Loader, beside: Marks | None
) -> tuple[Parts, Sources]:
    """`beside` has the lines that are known to have run beside collectives."""
    finder = _PartFinder(attribution, beside)
    found = [
        finder.of_host(placed),
        finder.of_work(placed, work),
        finder.of_syncs(placed.of_waits[waits.sync != NONE], waits.sync[waits.sync != NONE]),
        finder.of_batches(placed.of_batches, loader),
    ]
    parts, sources = Parts.join([one for one, _ in found]), Sources.join([one for _, one in found])
    order = np.argsort(parts.task, kind="stable")
    parts.keep(order)
    sources.keep(order)
    return parts, sources


class _PartFinder:
    def __init__(self, attribution: Attribution, beside: Marks | None) -> None:
        self._beside = beside
        self._attribution, self._recording = attribution, attribution.structure.recording
        self._events, self._marks = self._recording.events, attribution.gap_marks
        self._host = attribution.host_ledger.charges
        self._timed = rows_of(self._host.pieces.duration_ns > 0)
        self._start_ns = self._host.pieces.time_ns[self._timed]
        self._end_ns = self._start_ns + self._host.pieces.duration_ns[self._timed]

    def _host_piece(self, time_ns: Ints) -> Ints:
        at = np.searchsorted(self._start_ns, time_ns, "right") - 1
        return pick(self._timed, np.where(time_ns < pick(self._end_ns, at), at, NONE))

    def _labelled(
        self, task: Ints, duration_ns: Ints, time_ns: Ints, charges: Charges, piece: Ints
    ) -> tuple[Parts, Sources]:
        """Return parts that are the host's until the caller says otherwise."""
        attribution, count = self._attribution, len(task)
        labels, event = attribution.labels, pick(charges.pieces.event, piece)
        op, rest = pick(charges.op, piece), pick(charges.rest, piece, Rest.OTHER_STEPS)
        site = pick(labels.site, pick(charges.labelled, piece)) if labels.sites else unset(count)
        module = pick(labels.module, op) if labels.modules else unset(count)
        if (marks := self._marks) is not None:
            rows = rows_of(np.isin(rest, GAP_KINDS))
            mark = marks.at(time_ns[rows])
            site[rows], module[rows] = pick(marks.site, mark), pick(marks.module, mark)
        cause = np.where(rest == Rest.DATA, np.int8(Cause.DATA), np.int8(Cause.HOST))
        name = pick(self._events.name, pick(attribution.structure.links.owner, op))
        if charges is attribution.ledger.charges:
            within = pick(attribution.piece_ranges, piece)
        else:
            within, piece = attribution.ranges.path_of(attribution.structure, event, time_ns), unset(count)
        zeros = np.zeros(count, np.int32), np.zeros(count, np.int8)
        parts = Parts(task, duration_ns, zeros[0], cause, zeros[1], rest, site, module, within, name, unset(count))
        return parts, Sources(time_ns, event, piece)

    def of_host(self, placed: Placed) -> tuple[Parts, Sources]:
        points_ns, events, frames = placed.host_end_ns, self._events, self._recording.frames
        edges_ns = [points_ns, placed.waiting.end_ns, self._start_ns]
        time_ns = distinct(np.concatenate(edges_ns + [one.time_ns for one in (self._marks, self._beside) if one]))
        time_ns = time_ns[(time_ns >= points_ns[0]) & (time_ns <= points_ns[-1])]
        own = ~placed.waiting.cover(time_ns[:-1])
        start_ns, end_ns = time_ns[:-1][own], time_ns[1:][own]
        task = placed.host[np.searchsorted(points_ns, end_ns)]
        parts, sources = self._labelled(task, end_ns - start_ns, start_ns, self._host, self._host_piece(start_ns))
        if self._attribution.clock == "host":
            is_shared = parts.rest == Rest.COMMUNICATION
            is_call = (sources.event != NONE) | own_collectives(self._attribution).cover(start_ns)
            parts.cause[is_shared & is_call] = Cause.COMMUNICATION
            self._label_overlap(parts, rows_of(is_shared & ~is_call), end_ns)
            if beside := self._beside:
                mark = beside.at(start_ns)
                rows = rows_of(is_shared & ~is_call & (pick(beside.site, mark) != NONE))
                parts.site[rows], parts.module[rows] = beside.site[mark[rows]], beside.module[mark[rows]]
        # Half of an event's cost falls just before it, and half inside it.
        begun_ns = np.sort(
            np.append(events.start_ns[events.kind <= Kind.LAUNCH], frames.start_ns if frames else start_ns[:0]),
            kind="stable",
        )
        begun = np.diff(np.searchsorted(begun_ns, time_ns)) + np.diff(np.searchsorted(begun_ns, time_ns, "right"))
        most_ns = np.minimum(
            begun[own] * (_most_overhead_ns(self._attribution) / 2), _MOST_OVERHEAD_SHARE * parts.duration_ns
        )
        parts.overhead_ns = most_ns.astype(np.int64)
        return parts, sources

    def _label_overlap(self, parts: Parts, rows: Ints, end_ns: Ints) -> None:
        """The tables count Python beside a collective as communication. It belongs to the line that then goes on."""
        if self._marks is None or not len(rows):
            return
        python = rows_of(parts.rest == Rest.PYTHON)
        following = np.append(python, NONE)[np.searchsorted(python, rows)]
        middle_ns = self._end_ns[np.searchsorted(self._start_ns, end_ns[following] - 1, "right") - 1]
        middle_ns = (middle_ns + end_ns[following] - parts.duration_ns[following]) // 2
        mark = np.where(following == NONE, NONE, self._marks.at(middle_ns))
        parts.site[rows], parts.module[rows] = pick(self._marks.site, mark), pick(self._marks.module, mark)

    def of_work(self, placed: Placed, work: QueuedWork) -> tuple[Parts, Sources]:
        charges, events = self._attribution.ledger.charges, self._events
        piece = unset(len(events))
        pieces = rows_of(charges.pieces.work != NONE)
        piece[charges.pieces.work[pieces]] = pieces
        parts, sources = self._labelled(
            placed.of_work, work.end_ns - work.start_ns, work.launch_ns, charges, piece[work.event]
        )
        communicates = self._attribution.structure.roles.communicates[work.event] | ~work.on_device
        parts.cause[:] = np.where(events.kind[work.event] == Kind.KERNEL, Cause.COMPUTE, Cause.COPIES)
        parts.cause[communicates], parts.rest[communicates] = Cause.COMMUNICATION, Rest.COMMUNICATION
        parts.on_device[:], parts.kernel = work.on_device, events.name[work.event]
        return parts, sources

    def of_syncs(self, task: Ints, call: Ints) -> tuple[Parts, Sources]:
        """Give each synchronisation a part of no length, by which it can be named."""
        time_ns, links = self._events.start_ns[call], self._attribution.structure.links
        parts, sources = self._labelled(
            task, np.zeros(len(task), np.int64), time_ns, self._host, self._host_piece(time_ns)
        )
        caller = np.where(links.owner[call] == NONE, call, links.owner[call])
        parts.op, sources.event = np.where(parts.op == NONE, self._events.name[caller], parts.op), call
        return parts, sources

    def of_batches(self, task: Ints, loader: Loader) -> tuple[Parts, Sources]:
        duration_ns = np.diff(loader.until_ns, prepend=self._recording.steps.start_ns[0])
        return self._labelled(task, duration_ns, loader.from_ns, self._host, self._host_piece(loader.from_ns))
