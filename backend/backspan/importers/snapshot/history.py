"""Replays a snapshot's history into blocks with lifetimes.

The history is a ring that may have lost its oldest entries. A block that it frees and never allocated, or that is in
the final state and that it never mentions, was alive before it. A time here is the index of an entry.
"""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any

from backspan.errors import InputError
from backspan.importers.snapshot.frames import Stack, Stacks

MAX_ENTRIES = 20_000_000
_MAX_DEVICES = 1024
_FREES = ("free_requested", "free_completed", "free")
_RESERVES = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
# The allocator rounds each request up to this.
_GRAIN_BYTES = 512
_NO_STACK = Stack(-1, -1, "native")


def replay_snapshot(snapshot: Any) -> dict[str, Any]:
    """Return what `reader.StoredSnapshot` describes."""
    if isinstance(snapshot, list) and snapshot and isinstance(snapshot[0], dict) and "blocks" in snapshot[0]:
        snapshot = {"segments": snapshot}
    if not (isinstance(snapshot, dict) and ("segments" in snapshot or "device_traces" in snapshot)):
        raise InputError("This pickle is not a memory snapshot: it has neither `segments` nor `device_traces`.")
    traces = dict(enumerate(snapshot.get("device_traces") or ()))
    segments = defaultdict(list)
    for segment in snapshot.get("segments") or ():
        segments[_number(segment.get("device", 0))].append(segment)
    blocks = sum(len(one["blocks"]) for own in segments.values() for one in own)
    devices = sorted({*segments, *(device for device, trace in traces.items() if trace)})
    if blocks + sum(map(len, traces.values())) > MAX_ENTRIES or max(devices, default=0) >= _MAX_DEVICES:
        raise InputError(f"The snapshot is over the limit of {MAX_ENTRIES:,} entries or {_MAX_DEVICES:,} devices.")
    stacks = Stacks()
    pools = [_Replay(traces.get(device) or [], segments[device], stacks).result(device) for device in devices]
    return {"pools": pools, "sites": list(stacks.sites), "ops": list(stacks.ops)}


class _Replay:
    def __init__(self, trace: Any, segments: list[Any], stacks: Stacks) -> None:
        self._trace, self._segments, self._stacks = trace, segments, stacks
        # For each block: its address, size, first and last entry, and stack. -1 is before the history, or after it.
        self._blocks: list[list[Any]] = []
        self._open: dict[int, list[Any]] = {}
        self._freed: set[int] = set()
        # The entries at which the activity changes, each with the new one.
        self._activities: list[tuple[int, str]] = []
        self._reserves: list[tuple[int, int, int]] = []
        self._failed: int | None = None
        awaited: set[int] = set()
        for index, entry in enumerate(trace):
            action = entry["action"]
            if action == "alloc":
                awaited.discard(entry["addr"])
                self._allocate(index, entry)
            elif action == "free_completed" and entry["addr"] in awaited:
                awaited.discard(entry["addr"])
            elif action in _FREES:
                self._free(index, entry)
                awaited |= {entry["addr"]} if action == "free_requested" else set()
            elif action in _RESERVES:
                self._reserves.append((index, _number(entry["addr"]), _RESERVES[action] * _size(entry["size"])))
            elif action == "oom":
                self._failed = index
        self._add_final_state()

    def result(self, device: int) -> dict[str, Any]:
        reserved = most = sum(_size(one["total_size"]) for one in self._segments)
        for _, _, size in reversed(self._reserves):
            reserved -= size
            most = max(most, reserved)
        split = [one for one in self._segments if any(block["state"] != "inactive" for block in one["blocks"])]
        gaps = [_size(block["size"]) for one in split for block in one["blocks"] if block["state"] == "inactive"]
        times = [entry.get("time_us") for entry in self._trace]
        return {
            "device": device,
            "entries": len(self._trace),
            "time_us": list(map(_number, times)) if all(times) else [],
            "blocks": [(size, start, end, *stack) for _, size, start, end, stack in self._blocks],
            "activities": self._activities,
            "reserved_bytes": most,
            "fragmented_bytes": sum(gaps),
            "failure": None if self._failed is None else self._failure(self._failed),
        }

    def _allocate(self, index: int, entry: Any) -> None:
        address, stack = _number(entry["addr"]), self._stacks.of(entry.get("frames"))
        if address in self._open:
            self._open[address][3] = index
        self._open[address] = block = [address, _size(entry["size"]), index, -1, stack]
        self._blocks.append(block)
        if not self._activities or self._activities[-1][1] != stack.activity:
            self._activities.append((index, stack.activity))

    def _free(self, index: int, entry: Any) -> None:
        address = _number(entry["addr"])
        if block := self._open.pop(address, None):
            block[3] = index
        elif address not in self._freed:
            # The entry's stack is that of the release, which says nothing of the block.
            self._blocks.append([address, _size(entry["size"]), -1, index, _NO_STACK])
        self._freed.add(address)
        # Python's releases, such as those of `zero_grad`, show that a backward pass is over.
        in_backward = self._activities and self._activities[-1][1] in ("backward", "native")
        if in_backward and self._stacks.of(entry.get("frames")).activity == "optimizer":
            self._activities.append((index, "optimizer"))

    def _add_final_state(self) -> None:
        for segment in self._segments:
            following = _number(segment["address"])
            for block in segment["blocks"]:
                address, size = _number(block.get("address", following)), _size(block["size"])
                following = address + size
                if block["state"] == "active_allocated" and address not in self._open:
                    # torch 2.0 kept the stack in a list of the block's uses.
                    frames = block.get("frames") or next((one.get("frames") for one in block.get("history", ())), None)
                    # If the history freed this address, the block came after the history was switched off.
                    start = len(self._trace) if address in self._freed else -1
                    self._blocks.append([address, size, start, -1, self._stacks.of(frames)])

    def _failure(self, index: int) -> dict[str, Any]:
        """Describe the last failed request, with the segments as they were then."""
        entry = self._trace[index]
        ranges = [(_number(one["address"]), _size(one["total_size"])) for one in self._segments]
        ranges += [(address, -size) for at, address, size in self._reserves if at > index]
        reserved = sum(size for _, size in ranges)
        for address, size, start, end, _ in self._blocks:
            if start < index and not 0 <= end < index:
                ranges.append((address, -(-size // _GRAIN_BYTES) * -_GRAIN_BYTES))
        return {
            "entry": index,
            "requested_bytes": _size(entry["size"]),
            "free_bytes": None if entry.get("device_free") is None else _size(entry["device_free"]),
            "reserved_bytes": max(reserved, 0),
            "largest_free_bytes": _largest_gap(ranges),
            "site": self._stacks.of(entry.get("frames")).site,
        }


def _largest_gap(ranges: list[tuple[int, int]]) -> int:
    """Return the longest stretch between two edges that is reserved. A negative size takes its range away."""
    edges: Counter[int] = Counter()
    for address, size in ranges:
        edges[address] += 1 if size > 0 else -1
        edges[address + abs(size)] -= 1 if size > 0 else -1
    depth = largest = 0
    for start, end in pairwise(sorted(edges)):
        depth += edges[start]
        largest = max(largest, end - start) if depth > 0 else largest
    return largest


def _number(value: Any, limit: int = 2**64) -> int:
    if type(value) is not int or not 0 <= value < limit:
        raise InputError("The snapshot is damaged: it has an impossible address, size or time.")
    return value


def _size(value: Any) -> int:
    return _number(value, 2**48)
