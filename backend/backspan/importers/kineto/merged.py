"""Reads a trace into which several ranks were merged, and gives each rank the file that it would have had alone."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from backspan.errors import InputError, LimitError
from backspan.files.source import Content, Progress, Source
from backspan.importers.identity import MAX_RANKS, MergedRanks
from backspan.importers.kineto.categories import FRAME, kind_of
from backspan.importers.kineto.events import TraceEvent, small_number
from backspan.importers.kineto.interning import TRACE_END, Interner, id_text
from backspan.importers.kineto.json_reader import DistributedInfo, EventReader, Header
from backspan.importers.kineto.merge_layout import Layout
from backspan.importers.kineto.trace import recording_of
from backspan.importers.kineto.trace_file import Collector, checked
from backspan.model.recording import Kind, Recording

# Several tools add this much for each rank to the ids of processes and threads.
_ID_OFFSET = 10**8
_MOST_LISTED = 8


@dataclass
class _Part:
    interner: Interner
    collector: Collector


class _Router:
    """Finds the part of each event. It must see the events in the order of the file."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._known: dict[tuple[object, object], str | None] = {}
        self._current: str | None = None
        self._traces = 1
        self.ranks = dict(layout.ranks)

    def part_of(self, event: TraceEvent[Any]) -> str | None:
        layout = self._layout
        if layout.is_tagged:
            rank = small_number(event.args.rank) if event.args else None
            if rank is None:
                return None
            self.ranks[f"rank {rank}"] = rank
            return f"rank {rank}"
        if (place := (event.pid, event.tid)) not in self._known:
            pid, tid = map(id_text, place)
            self._known[place] = layout.parts.get(pid) or layout.parts.get((pid, tid))
        part = self._known[place]
        if not layout.is_in_order:
            return part
        # A device's index can equal the id of another rank's process, so device work goes by its position alone.
        if part and event.ph in ("X", "B") and not _is_on_device(event.cat):
            self._current = f"{part} of trace {self._traces}" if layout.has_shared_ids else part
        self._traces += event.name == TRACE_END
        return self._current


def split(source: Source, layout: Layout, progress: Progress) -> MergedRanks:
    reader, router = EventReader(Content(source, progress)), _Router(layout)
    parts: dict[str, _Part] = {}
    for batch in reader.batches():
        routed: defaultdict[str | None, list[TraceEvent[Any]]] = defaultdict(list)
        for event in batch:
            routed[router.part_of(event)].append(event)
            _restore_ids(event)
        for name, events in routed.items():
            if name is not None and name not in parts:
                parts[name] = _Part(interner := Interner(), Collector(interner))
            if len(parts) > MAX_RANKS:
                raise LimitError(f"The trace is over the limit of {MAX_RANKS:,} ranks.")
            if name is not None:
                parts[name].collector.add(events)
    parts = {name: part for name, part in parts.items() if part.interner.lane_keys}
    if not parts:
        raise InputError("The trace holds several ranks, but none has an operator, launch or kernel event.")
    warnings, ranks = list(reader.warnings), router.ranks
    if not ranks:
        ranks = {name: rank for rank, name in enumerate(_in_likely_order(parts, layout))}
        listed = ", ".join(f"{rank} is {name}" for name, rank in list(ranks.items())[:_MOST_LISTED])
        more = ", and so on" * (len(ranks) > _MOST_LISTED)
        warnings.append(
            f"The trace holds {len(ranks)} processes and does not give their ranks. Here rank {listed}{more}."
        )
    # The header is that of one of the ranks.
    world_size = reader.header.distributed.world_size
    world_size = world_size if world_size and world_size >= len(parts) else None
    header = replace(reader.header, host=None, distributed=DistributedInfo(None, world_size))
    readers = {ranks[name]: partial(_read, [part], header, reader.has_lost_events) for name, part in parts.items()}
    return MergedRanks(dict(sorted(readers.items())), warnings, reader.has_lost_events)


def _restore_ids(event: TraceEvent[Any]) -> None:
    """Give device work the index of its device and its stream again."""
    if event.args and _is_on_device(event.cat) and (index := small_number(event.args.device_index)) is not None:
        event.pid, event.tid = index, event.tid % _ID_OFFSET if isinstance(event.tid, int) else event.tid


@lru_cache(maxsize=256)
def _is_on_device(category: str | None) -> bool:
    return kind_of((category or "").strip().lower(), "", None) not in (Kind.OP, Kind.LAUNCH, Kind.RANGE, FRAME)


def _in_likely_order(parts: dict[str, _Part], layout: Layout) -> list[str]:
    """A host's ranks take its devices in order. Where that does not tell, the order of the file or the ids stays."""
    devices = {
        name: min(((len(pid), pid) for pid, _, on_device in part.interner.lane_keys if on_device), default=(0, ""))
        for name, part in parts.items()
    }
    if len(set(devices.values())) == len(parts):
        return sorted(parts, key=devices.__getitem__)
    return list(parts) if layout.is_in_order else sorted(parts, key=lambda name: (len(name), name))


def _read(held: list[_Part], header: Header, has_lost_events: bool, progress: Progress) -> Recording:
    """The part is taken out of `held`, so that its memory is freed with the recording."""
    part = held.pop()
    files = [checked(part.collector.finish(header, [], has_lost_events))]
    progress(1)
    return recording_of(files, part.interner)
