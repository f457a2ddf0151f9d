"""Notes, in the detail steps, what each storage is for and when the modules ran.

The profiler's allocations have no kinds, and on the host it sees neither what was allocated before it nor when that is
freed. The analysis joins these notes with its allocations by address and time.
"""

import contextlib
import weakref
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter_ns
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from backspan.capture.autograd.graph import reachable_nodes
from backspan.capture.hooks.graph_internals import base_of, tensor_version
from backspan.capture.hooks.torch_internals import MODULE_CALL, graph_task_id, never_compiled, sequence_number
from backspan.capture.lines.tracer import Tracer
from backspan.capture.memory.storages import Heap, Place, first_users, saved_in, storages_of, tensors_in
from backspan.capture.observers.base import Observer
from backspan.model.memory import KINDS, MemoryKind
from backspan.runfile.contents import CensusNotes, NotedCall, NotedStorage

# Beyond these, the kinds of later storages come from their lifetimes alone, and later calls get no plans.
_MOST_NODES, _MOST_CALLS, _MOST_STORAGES = 40_000, 20_000, 200_000


@dataclass
class _Seen:
    place: Place
    size_bytes: int
    kind: MemoryKind
    module: Module | None
    # The id of the parameter that it belongs to.
    parameter: int | None
    seen_ns: int
    reference: object = None
    freed_ns: int | None = None
    savers: list[int] = field(default_factory=list)


@dataclass
class _Call:
    module: Module
    start_ns: int
    first_node: int
    inputs: list[int]
    # The arguments with their versions, until the call returns.
    arguments: list[tuple[Tensor, int]]
    collections: list[tuple[Sized, int]]
    end_ns: int = 0
    last_node: int = 0
    changes_input: bool = False


class CensusObserver(Observer):
    subject = "what the memory holds"

    def _reset(self) -> None:
        self._heap: Heap | None = None
        self._seen: list[_Seen] = []
        self._alive: dict[Place, _Seen] = {}
        self._users: dict[int, int] = {}
        self._calls: list[_Call] = []
        self._running: dict[int, _Call] = {}
        self._nodes = 0
        self._batch_size: int | None = None
        self._is_batch_first = True
        self._has_sparse_gradients = self._is_on = False

    def detail_tracer_made(self, tracer: Tracer) -> None:
        self._reset()
        self._tracer = tracer
        tracer.module_watcher = self

    def detail_boundary(self) -> None:
        if not self._tracer.window.light:
            with self._tracer.paused():
                self._note_all(perf_counter_ns())
            self._is_on, self._tracer.window.census = True, self._notes

    def _note_all(self, now_ns: int) -> None:
        if self._heap is None:
            self._heap = Heap.read(self.parts.labels.modules.values(), self.parts.optimizers.made_here())
            self.parts.labels.all_modules = self._heap.modules
            for place, size_bytes in self._heap.buckets():
                self._seen.append(_Seen(place, size_bytes, "other", None, None, now_ns))
        self._note_owned(now_ns)
        # Only the first boundary has these, and holding them would keep them alive.
        tensors, self._heap.tensors = self._heap.tensors, []
        for tensor in tensors:
            self._note(tensor, "other", now_ns)
            if tensor.is_leaf and tensor.grad is not None:
                self._note(tensor.grad, "gradients", now_ns)
        graphs = reachable_nodes(map(base_of, tensors))
        for _, tensor in saved_in(graphs):
            self._note(tensor, "activations", now_ns)

    def module_called(self, module: Module, frame: FrameType) -> None:
        if self._is_on and graph_task_id() == -1:
            now_ns = perf_counter_ns()
            for tensor in _arguments(frame):
                if not tensor.requires_grad:
                    self._note(tensor, "inputs", now_ns)
                if self._batch_size is None and tensor.dim() and not tensor.is_nested and torch.is_grad_enabled():
                    self._batch_size = tensor.size(0)

    def graph_is_complete(self, roots: Sequence[Any]) -> None:
        if not self._is_on or self._nodes > _MOST_NODES:
            return
        with self._tracer.paused():
            now_ns, nodes = perf_counter_ns(), reachable_nodes(roots)
            self._nodes += len(nodes)
            self._users = first_users(nodes) | self._users
            for sequence, tensor in saved_in(nodes):
                for seen in self._note(tensor, "activations", now_ns):
                    seen.savers.append(sequence)

    def module_begins(self, module: Module, frame: FrameType) -> None:
        if not self._is_on or len(self._calls) >= _MOST_CALLS or not torch.is_grad_enabled() or graph_task_id() != -1:
            return
        # A call whose arguments hide their memory, as under torch.func, gets no plan.
        with torch._C.DisableTorchFunction(), contextlib.suppress(Exception):
            arguments = [(one, tensor_version(one)) for one in _arguments(frame)]
            inputs = [one.data_ptr() for one, _ in arguments]
            collections = [(one, len(one)) for one in _given(frame) if type(one) in (list, dict)]
            if vars(module).get("batch_first") is False and arguments and arguments[0][0].dim() == 3:
                self._is_batch_first &= arguments[0][0].size(1) == self._batch_size
            self._calls.append(_Call(module, perf_counter_ns(), sequence_number(), inputs, arguments, collections))
            self._running[id(frame)] = self._calls[-1]

    def module_ends(self, frame: FrameType) -> None:
        if call := self._running.pop(id(frame), None):
            call.end_ns, call.last_node = perf_counter_ns(), sequence_number()
            with torch._C.DisableTorchFunction():
                call.changes_input = any(tensor_version(one) != version for one, version in call.arguments)
            call.changes_input |= any(len(one) != length for one, length in call.collections)
            call.arguments, call.collections = [], []

    def _note_owned(self, now_ns: int) -> None:
        for tensor, kind, parameter, module in self._heap.owned() if self._heap else ():
            self._has_sparse_gradients |= tensor.is_sparse
            for seen in self._note(tensor, kind, now_ns, module):
                seen.parameter = seen.parameter or id(parameter)

    def _note(self, tensor: Tensor, kind: MemoryKind, now_ns: int, module: Module | None = None) -> list[_Seen]:
        """A storage keeps the kind that it was first seen with, but for a batch that had only been a variable."""
        found = []
        for place, storage in storages_of(tensor).items():
            if (seen := self._alive.get(place)) is None:
                if len(self._seen) >= _MOST_STORAGES:
                    continue
                self._alive[place] = seen = _Seen(place, storage.nbytes(), kind, module, None, now_ns)
                seen.reference = weakref.ref(storage, partial(_note_freed, self._alive, place))
                self._seen.append(seen)
            elif seen.kind == "other" and kind != "activations":
                seen.kind, seen.module = kind, module
            found.append(seen)
        return found

    def _notes(self) -> CensusNotes:
        """Return the notes with each time as a mark and an offset, and each module as its id."""
        moment = self._tracer.window.moments()
        noted = []
        for one in self._seen:
            user = self._users.get(one.parameter or 0, -1)
            savers = (min(one.savers), max(one.savers)) if one.savers and one.parameter is None else (user, user)
            times = *moment(one.seen_ns), *(moment(one.freed_ns) if one.freed_ns else (-1, 0))
            module = -1 if one.module is None else id(one.module)
            noted.append(NotedStorage(*one.place, one.size_bytes, KINDS.index(one.kind), module, *savers, *times))
        calls = [
            NotedCall(
                id(one.module),
                *(*moment(one.start_ns), *moment(one.end_ns)),
                *(one.first_node, one.last_node, one.changes_input, one.inputs),
            )
            for one in self._calls
            if one.last_node > one.first_node
        ]
        optimizer = max(self._heap.optimizers if self._heap else (), key=lambda one: len(one.state), default=None)
        name = type(optimizer).__name__ if optimizer and not self._has_sparse_gradients else None
        return CensusNotes(noted, calls, self._batch_size if self._is_batch_first else None, name)


@never_compiled
def _note_freed(alive: dict[Place, _Seen], place: Place, reference: object) -> None:
    if seen := alive.pop(place, None):
        seen.freed_ns = perf_counter_ns()


def _arguments(frame: FrameType) -> list[Tensor]:
    return list(tensors_in(_given(frame)))


def _given(frame: FrameType) -> list[Any]:
    """Return the arguments of a module's call, whether the frame is that of torch's wrapper or of `forward`."""
    variables = frame.f_locals
    if frame.f_code is MODULE_CALL:
        return [*variables["args"], *variables["kwargs"].values()]
    return list(variables.values())
