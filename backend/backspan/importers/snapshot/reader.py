"""Has a child process open a snapshot, and makes a Recording of the blocks that it finds."""

import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import numpy as np

from backspan.errors import InputError, LimitError
from backspan.files.source import Content, Progress, Source, part_of
from backspan.importers.snapshot import child
from backspan.importers.snapshot.frames import Activity
from backspan.importers.stepless import stepless_recording
from backspan.model.blocks import BEFORE, NEVER, Blocks, FailedRequest, Snapshot, SnapshotPool, strictly_rising
from backspan.model.columns import NONE, Ints
from backspan.model.locations import Site
from backspan.model.memory import KINDS, MemoryKind
from backspan.model.recording import Recording

MAX_SNAPSHOT_BYTES = 2 << 30
_MOST_TOTAL_BYTES, _LONGEST_US = 2.0**60, 1e15
# The kind of a block from before the history, by the activity of its stack. Later ones are judged by their lifetimes.
_EARLIER_KINDS: dict[Activity, MemoryKind] = {
    "model": "parameters",
    "backward": "gradients",
    "optimizer": "optimizer",
    "data": "inputs",
    "native": "unknown",
    "": "other",
}
_NO_HISTORY = (
    "The snapshot has no history, so it shows the memory at the dump, which may be below the peak. Call "
    "torch.cuda.memory._record_memory_history() before the model is built."
)
_LATE_HISTORY = (
    "Some blocks are older than the history and have no stack, so they have no line. Start the history before the "
    "model is built, and raise max_entries if it was full."
)
_MISFIT = "The history allocates more than the segments ever reserved, so the two may not belong together."


class _Failure(msgspec.Struct):
    entry: int
    requested_bytes: int
    free_bytes: int | None
    reserved_bytes: int
    largest_free_bytes: int
    site: int


class _Pool(msgspec.Struct):
    device: int
    entries: int
    # Empty if the entries have no times.
    time_us: list[int]
    # Each block's size, first and last entry, site, op and activity.
    blocks: list[tuple[int, int, int, int, int, Activity]]
    activities: list[tuple[int, Activity]]
    reserved_bytes: int
    fragmented_bytes: int
    failure: _Failure | None


class StoredSnapshot(msgspec.Struct):
    pools: list[_Pool]
    sites: list[tuple[str, int, str]]
    ops: list[str]


class _Answer(msgspec.Struct):
    snapshot: StoredSnapshot | None = None
    refusal: str = ""


def read(source: Source, progress: Progress) -> Recording:
    stored = _open_in_child(source, progress)
    if not (used := [pool for pool in stored.pools if pool.blocks or pool.failure]):
        raise InputError("The snapshot has no memory in use and no history.")
    sites, is_timed = [Site(*one) for one in stored.sites], all(pool.time_us for pool in used if pool.entries)
    first_us = min((pool.time_us[0] for pool in used if pool.time_us), default=0)
    clocks = [_times_ns(pool, first_us if is_timed else None) for pool in used]
    pools = [_pool(pool, clock, has_python=bool(sites)) for pool, clock in zip(used, clocks, strict=True)]
    recording = stepless_recording(max(int(clock[-1]) for clock in clocks))
    recording.snapshot = Snapshot(pools, sites, stored.ops, is_timed)
    recording.origin.recorder = "torch_snapshot"
    for pool, clock in zip(used, clocks, strict=True):
        if found := pool.failure:
            sizes = found.requested_bytes, found.reserved_bytes, found.free_bytes, found.largest_free_bytes
            site = None if found.site == NONE else sites[found.site]
            recording.failed_requests.append(FailedRequest(pool.device, int(clock[found.entry]), *sizes, site))
            recording.origin.flaw = "out_of_memory"
    recording.warnings = _warnings(used, pools)
    return recording


def _open_in_child(source: Source, progress: Progress) -> StoredSnapshot:
    refusal = LimitError(f"The snapshot is over the limit of {MAX_SNAPSHOT_BYTES >> 30} GiB. Lower max_entries.")
    if source.size_bytes > MAX_SNAPSHOT_BYTES:
        raise refusal
    with tempfile.TemporaryDirectory(prefix="backspan-") as scratch:
        content, plain = Content(source, part_of(progress, 0, 0.2)), Path(scratch, "snapshot")
        with plain.open("wb") as file:
            for chunk in content.decompressed():
                if content.exceeds(content.size_bytes, MAX_SNAPSHOT_BYTES):
                    raise refusal
                file.write(chunk)
        if content.damage:
            raise InputError(f"The compressed file is damaged or cut off: {content.damage}.")
        done = subprocess.run([sys.executable, "-m", child.__name__, plain], cwd=scratch, capture_output=True)
    if done.returncode:
        raise InputError("The pickle takes far more memory or time to load than a snapshot of its size.")
    answer = msgspec.json.decode(done.stdout, type=_Answer)
    if answer.snapshot is None:
        raise InputError(answer.refusal)
    return answer.snapshot


def _times_ns(pool: _Pool, first_us: int | None) -> Ints:
    """Return the time of each entry, and of the dump. With no times, each entry counts as a microsecond."""
    if first_us is None or not pool.entries:
        return 1000 * np.arange(pool.entries + 1)
    time_us = np.clip(np.array([*pool.time_us, pool.time_us[-1]], np.float64) - first_us, 0, _LONGEST_US)
    return strictly_rising(1000 * time_us.astype(np.int64))


def _pool(pool: _Pool, clock: Ints, *, has_python: bool) -> SnapshotPool:
    size, start, end, site, op = np.array([one[:5] for one in pool.blocks], np.int64).reshape(-1, 5).T
    if size.sum(dtype=np.float64) > _MOST_TOTAL_BYTES:
        raise InputError("The snapshot is damaged: its sizes are impossible.")
    codes = {activity: KINDS.index(kind) for activity, kind in _EARLIER_KINDS.items()}
    kind = np.array([codes[one[5]] for one in pool.blocks], np.int64)
    kind[(start != NONE) & (kind != codes["model"]) & (kind != codes["data"])] = NONE
    start_ns, end_ns = np.where(start == NONE, BEFORE, clock[start]), np.where(end == NONE, NEVER, clock[end])
    edges = clock[np.array([*(entry for entry, _ in pool.activities), pool.entries])]

    def spans(*wanted: str) -> tuple[Ints, Ints]:
        rows = np.flatnonzero([activity in wanted for _, activity in pool.activities])
        return edges[rows], edges[rows + 1]

    # Autograd's thread has no Python frames.
    backward = spans("backward", "native") if has_python else spans("backward")
    blocks = Blocks(size, start_ns, end_ns, kind, np.zeros(len(size), np.bool_), site, op=op)
    return SnapshotPool(pool.device, blocks, pool.reserved_bytes, pool.fragmented_bytes, backward, spans("optimizer"))


def _warnings(stored: list[_Pool], pools: list[SnapshotPool]) -> list[str]:
    blocks = Blocks.join([pool.blocks for pool in pools])
    if (blocks.start_ns == BEFORE).all() and sum(pool.entries for pool in stored) <= len(stored):
        return [_NO_HISTORY]
    is_late = ((blocks.start_ns == BEFORE) & (blocks.kind == KINDS.index("unknown"))).any()
    is_misfit = any(0 < pool.reserved_bytes < pool.blocks.curve()[1].max(initial=0) for pool in pools)
    return [_LATE_HISTORY] * bool(is_late) + [_MISFIT] * is_misfit
