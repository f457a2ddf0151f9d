"""Runs programs on a model of hosts and devices, and writes their Kineto traces. Times are microseconds.

It shares no code with the replay, so it can say what an edited program really takes. A program is a list of steps, each
a list of actions, and a job has a program for each rank.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field

CALL_US, LAG_US, GAP_US = 4, 5, 1
_START_US = 1000


@dataclass(frozen=True)
class Python:
    us: float


@dataclass(frozen=True)
class Launch:
    op: str
    host_us: float
    kernel_us: float
    stream: int = 7


@dataclass(frozen=True)
class AllReduce:
    transfer_us: float
    stream: int = 9


@dataclass(frozen=True)
class StreamWait:
    stream: int
    awaited: int


@dataclass(frozen=True)
class Sync:
    """With no stream it waits for the device."""

    stream: int | None = 7
    op: str = "item"


@dataclass(frozen=True)
class Edit:
    host: float = 1
    kernels: float = 1
    collectives: float = 1
    ops: dict = field(default_factory=dict)
    has_syncs: bool = True


class Rank:
    def __init__(self, program, edit, ends_us, queue):
        """`ends_us` holds when each collective ends, as far as that is known."""
        self.events, self.arrivals_us, self.steps_us = [], [], []
        self.now, self.edit, self.ends_us, self.queue = _START_US, edit, ends_us, queue
        self.free_us, self.done_us, self.launched_us = defaultdict(float), defaultdict(float), []
        reached_us = self.now
        for index, actions in enumerate(program):
            began_us = self.now
            for action in actions:
                getattr(self, f"_{type(action).__name__.lower()}")(action)
            self._emit("user_annotation", f"ProfilerStep#{index}", began_us)
            end_us = max(self.now, reached_us, *self.done_us.values())
            self.steps_us.append(end_us - max(began_us, reached_us))
            reached_us = end_us

    def _emit(self, category, name, start_us, **args):
        event = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start_us, "args": args}
        self.events.append(event | {"dur": self.now - start_us})

    def _call(self, name, factor=1, until_us=0):
        start_us, correlation = self.now, len(self.events) + 1
        self.now = max(self.now, until_us) + CALL_US * self.edit.host * factor
        self._emit("cuda_runtime", name, start_us, correlation=correlation)
        return start_us, correlation

    def _record(self, name, at_us, correlation, stream, **args):
        args |= {"correlation": correlation, "stream": stream, "device": 0, "cuda_sync_kind": name}
        event = {"ph": "X", "cat": "cuda_sync", "name": name, "pid": 0, "tid": stream, "ts": at_us, "dur": 0}
        self.events.append(event | {"args": args})

    def _kernel(self, name, stream, end_of, factor=1):
        room_us = self.launched_us[-self.queue] if len(self.launched_us) >= self.queue else 0
        called_us, correlation = self._call("cudaLaunchKernel", factor, room_us)
        start_us = max(called_us + LAG_US, self.free_us[stream] + GAP_US)
        self.free_us[stream] = self.done_us[stream] = end_of(start_us)
        self.launched_us.append(self.done_us[stream])
        event = {"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": stream, "ts": start_us}
        args = {"correlation": correlation, "stream": stream, "device": 0}
        self.events.append(event | {"dur": self.done_us[stream] - start_us, "args": args})

    def _python(self, action):
        self.now += action.us * self.edit.host

    def _launch(self, action):
        began_us, factor = self.now, self.edit.ops.get(action.op, 1)
        self.now += action.host_us * self.edit.host * factor
        kernel_us = action.kernel_us * self.edit.kernels * factor
        self._kernel(f"{action.op}_kernel", action.stream, lambda start_us: start_us + kernel_us, factor)
        self._emit("cpu_op", f"aten::{action.op}", began_us)

    def _allreduce(self, action):
        def end_of(start_us):
            self.arrivals_us.append(start_us + action.transfer_us * self.edit.collectives)
            return max([self.arrivals_us[-1], *self.ends_us[len(self.arrivals_us) - 1 :][:1]])

        self._kernel("ncclKernel_AllReduce_RING_LL_Sum_float", action.stream, end_of)

    def _streamwait(self, action):
        _, record = self._call("cudaEventRecord")
        at_us, correlation = self._call("cudaStreamWaitEvent")
        self.free_us[action.stream] = max(self.free_us[action.stream], self.done_us[action.awaited])
        source = {"wait_on_stream": action.awaited, "wait_on_cuda_event_record_corr_id": record}
        self._record("Stream Wait Event", at_us, correlation, action.stream, **source)

    def _sync(self, action):
        began_us, is_whole = self.now, action.stream is None
        until_us = max(self.done_us.values(), default=0) if is_whole else self.done_us[action.stream]
        name = "cudaDeviceSynchronize" if is_whole else "cudaStreamSynchronize"
        at_us, correlation = self._call(name, until_us=until_us * self.edit.has_syncs)
        self._record("Context Sync" if is_whole else "Stream Sync", at_us, correlation, action.stream or -1)
        self._emit("cpu_op", f"aten::{action.op}", began_us)


def run(job, edit=None, queue=10**9):
    """Run all ranks again and again, until they agree on when each collective ends."""
    ends_us = []
    while True:
        ranks = [Rank(program, edit or Edit(), ends_us, queue) for program in job]
        latest_us = [max(times_us) for times_us in zip(*(rank.arrivals_us for rank in ranks), strict=True)]
        if latest_us == ends_us:
            return ranks
        ends_us = latest_us


def write_traces(folder, job, *, records_waits=True, queue=10**9):
    """Write a trace for each rank, each on a clock of its own, and return their paths."""
    paths = []
    for number, rank in enumerate(run(job, queue=queue)):
        events = [one for one in rank.events if records_waits or one["cat"] != "cuda_sync"]
        header = {"distributedInfo": {"rank": number, "world_size": len(job)}} if len(job) > 1 else {}
        paths.append(folder / f"rank{number}.json")
        shifted = [one | {"ts": one["ts"] + number * 10**9} for one in events]
        paths[-1].write_text(json.dumps({**header, "traceEvents": shifted}))
    return paths
