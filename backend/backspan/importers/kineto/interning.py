"""Interns the values that Kineto's events repeat: their kinds, names, lanes, shapes and arguments."""

import re
import sys
from array import array
from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from backspan.errors import LimitError
from backspan.importers.kineto.categories import FRAME, accelerator_of, kind_of, may_be_work
from backspan.importers.kineto.events import EventArgs, TraceEvent
from backspan.importers.kineto.op_kinds import TORCH_KINDS
from backspan.importers.kineto.shapes import item_count, read_shape
from backspan.model.columns import NONE, Ints, unset
from backspan.model.op_kinds import OpKind
from backspan.model.recording import Kind, Lane, OpArgs, WaitKind
from backspan.model.shapes import Shape
from backspan.model.text import shortened

_Key = TypeVar("_Key", bound=Hashable)

# This limit applies separately to names, to shapes and to sets of op arguments.
MAX_DISTINCT = 1_000_000
# The limit on the memory that all interned values take together.
MAX_HELD_BYTES = 256 << 20
MAX_LANES = 5000
# A list of shapes, values or types that is longer than this is treated as unknown.
_LONGEST_LIST_BYTES = 1 << 20
# An estimate of the memory that one item of a decoded list takes.
_ITEM_BYTES = 40
# An estimate of the memory that a shape takes besides its items.
_SHAPE_BYTES = 100
_ID_CHARS = 100
# The caches are keyed by untruncated text, so they are emptied when they reach this size.
_CACHE_BYTES = 64 << 20
_CACHE_ENTRY_BYTES = 400

# Kineto's last event in each trace.
TRACE_END = "Record Window End"
_WAIT_KINDS = {
    "Context Sync": WaitKind.CONTEXT,
    "Stream Sync": WaitKind.STREAM,
    "Event Sync": WaitKind.EVENT,
    "Stream Wait Event": WaitKind.STREAM_WAIT,
}
_COMMUNICATES = re.compile(r"record_param_comms|[nr]ccl|gloo:|mpi:|[xh]ccl:")
# The numbers that these take do not change their cost, and can differ in every step, as a learning rate does.
_IGNORES_VALUES = re.compile(
    r"aten::((add|r?sub|mul|div|addcmul|addcdiv|lerp|pow|fill|eq|[lg][et])_?$|_foreach_|_fused_)"
)
# Ops with further sets of arguments get no cost, so that a trace with very many is still read.
_MOST_OP_ARGS = 100_000
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# Kineto does not escape a Windows path, so JSON decodes its `\t` or `\n` as a control character.
_WINDOWS_PATH = re.compile(r"^[A-Za-z]:[\t\n\r\b\f]|^[^\x00]*[\t\n\r\b\f].*\.py\(\d+\): ", re.S)
_ESCAPES = str.maketrans({"\t": r"\t", "\n": r"\n", "\r": r"\r", "\b": r"\b", "\f": r"\f"})
_IDENTITY = attrgetter("ph", "cat", "name", "pid", "tid")
_RAW_ARGS = attrgetter("dims", "values", "types", "strides", "group_ranks")
_TENSORS, _TENSORS_AND_VALUES = attrgetter("dims", "types", "strides"), attrgetter("dims", "types", "strides", "values")
# JSON cannot hold this byte.
_SEPARATOR = b"\0"
# Strides matter only where one is zero, which marks a broadcast tensor.
_ZERO = re.compile(rb"[\[, ]0")


class Form(IntEnum):
    """What an event of the trace describes, which decides the columns that it goes to."""

    IGNORED = 0
    SPAN = 1
    BEGIN = 2
    END = 3
    FLOW_TAIL = 4
    FLOW_HEAD = 5
    ALLOCATION = 6
    # A span that covers the whole trace.
    WHOLE_TRACE = 7
    OUT_OF_MEMORY = 8
    # The device's side of a synchronising call. Its kind is a `WaitKind`.
    WAIT = 9
    # A span of an unknown category, which may be another vendor's device work.
    FOREIGN = 10
    # The ends of torch_npu's arrow from an op to its work.
    LAUNCH_TAIL = 11
    LAUNCH_HEAD = 12
    PROCESS_NAME = 13
    TRACE_END = 14


_WITH_LANE = (Form.SPAN, Form.BEGIN, Form.FLOW_TAIL, Form.FLOW_HEAD, Form.ALLOCATION)
_WITH_PLACE = (Form.BEGIN, Form.END, Form.WAIT, Form.FOREIGN, Form.LAUNCH_TAIL, Form.LAUNCH_HEAD)

_MARKERS = {("M", "process_name"): Form.PROCESS_NAME, ("i", TRACE_END): Form.TRACE_END}


class Kept(IntEnum):
    """Which of an event's arguments are kept."""

    NOTHING = 0
    TENSORS = 1
    TENSORS_AND_VALUES = 2
    ALL = 3


class EventClasses(NamedTuple):
    """What each event of a batch is, as parallel columns."""

    form: Ints
    kind: Ints
    name: Ints
    lane: Ints
    # The thread or stream, for the forms that need it. Unlike `lane`, it does not depend on the event's kind.
    place: Ints
    kept: Ints


class _Numbering(dict[_Key, int], Generic[_Key]):
    """Maps keys to numbers. A new key gets the next free number, or the result of `number` if that is given."""

    def __init__(self, number: Callable[[_Key], int] | None = None) -> None:
        self._number = number

    def __missing__(self, key: _Key) -> int:
        self[key] = number = self._number(key) if self._number else len(self)
        return number

    def column(self, keys: Iterable[_Key], count: int) -> Ints:
        return np.fromiter(map(self.__getitem__, keys), np.int32, count)


class Interner:
    """Numbers the distinct names, shapes, arguments and lanes in the traces of one process."""

    def __init__(self) -> None:
        self.names = _Numbering[str]()
        self.shapes = _Numbering[Shape]()
        self.args: list[OpArgs] = []
        # A key is the process id, the thread or stream id, and whether the lane belongs to a device.
        self.lane_keys = _Numbering[tuple[str, str, bool]]()
        self.places = _Numbering[tuple[str, str]]()
        # The category of spans that have no kind, or else their name.
        self.foreign_names = _Numbering[tuple[str, str]]()
        self.accelerator: str | None = None
        self._classes = array("i")
        self._identities = _Numbering[Any](self._classify_new)
        self._raw_shapes = _Numbering[bytes](self._intern_shape)
        self._raw_args = _Numbering[tuple[Any, ...]](self._intern_args)
        self._raw_inputs = _Numbering[bytes](self._intern_inputs)
        self._stacks: dict[str, str] = {}
        self._held_bytes = self._cached_bytes = 0
        # Set once a limit has been exceeded. No further trace can be added after that.
        self.is_full = False

    @property
    def lanes(self) -> list[Lane]:
        device = self.accelerator or "GPU"
        return [
            Lane(f"{device} {pid} stream {tid.removeprefix('stream ')}", pid) if on_device else Lane(f"Thread {tid}")
            for pid, tid, on_device in self.lane_keys
        ]

    def stream_lanes(self, places: Ints, streams: Ints | None = None) -> Ints:
        """Return the device lane at each place, or that of another stream of the same device. It is -1 without work."""
        known = list(self.places)
        keys = [known[place] for place in places.tolist()]
        if streams is not None:
            keys = [(pid, str(stream)) for (pid, _), stream in zip(keys, streams.tolist(), strict=True)]
        return np.array([self.lane_keys.get((pid, tid, True), NONE) for pid, tid in keys], np.int32)

    def classify(self, events: list[TraceEvent[Any]]) -> EventClasses:
        if self._cached_bytes > _CACHE_BYTES:
            self._identities.clear()
            self._raw_shapes.clear()
            self._raw_inputs.clear()
            self._classes, self._cached_bytes = array("i"), 0
        identity = self._identities.column(map(_IDENTITY, events), len(events))
        return EventClasses(*np.frombuffer(self._classes, np.int32).reshape(-1, len(EventClasses._fields))[identity].T)

    def shape_column(self, args: list[EventArgs]) -> Ints:
        dims = [one.dims for one in args]
        # `join` copies a buffer in half the time that `bytes` takes.
        return self._raw_shapes.column(map(b"".join, zip(dims)), len(args)) if any(dims) else unset(len(args))

    def inputs_column(self, args: list[EventArgs], with_values: bool) -> Ints:
        """Number the arguments of ops that have nothing but inputs. This is much quicker than `args_index`."""
        fields = _TENSORS_AND_VALUES if with_values else _TENSORS
        return self._raw_inputs.column(map(_SEPARATOR.join, map(fields, args)), len(args))

    def args_index(self, args: EventArgs) -> int:
        raw = (
            *_SEPARATOR.join(_RAW_ARGS(args)).split(_SEPARATOR),
            args.stack and self._shared_stack(args.stack),
            args.collective,
            args.group_name,
            args.group_size,
            max(args.elements_in or 0, args.elements_out or 0),
            args.dtype,
        )
        return self._raw_args[raw]

    def _count_held(self, size_bytes: int) -> None:
        """Count a newly interned value against the limits, and raise LimitError if one is exceeded."""
        self._held_bytes += size_bytes
        if self._held_bytes > MAX_HELD_BYTES or max(len(self.names), len(self.shapes), len(self.args)) > MAX_DISTINCT:
            self.is_full = True
            raise LimitError(
                f"The trace is over the limit of {MAX_DISTINCT:,} distinct names, shapes or arguments, or of "
                f"{MAX_HELD_BYTES >> 20} MiB for all of them. Record fewer steps."
            )

    def intern_name(self, name: str) -> int:
        if (name := shortened(name)) not in self.names:
            self.names[name] = len(self.names)
            self._count_held(sys.getsizeof(name))
        return self.names[name]

    def _intern_foreign(self, category: str, name: str) -> int:
        # HCCL numbers each call in its name.
        name = "" if category else name.partition("__")[0] if name.startswith("hcom_") else name
        if (key := (shortened(category), shortened(name))) not in self.foreign_names:
            self._count_held(_CACHE_ENTRY_BYTES + sum(map(len, key)))
        return self.foreign_names[key]

    def _shared_stack(self, stack: str) -> str:
        """Keep one copy of each call stack, since the same stack occurs with many sets of shapes."""
        if stack not in self._stacks:
            self._stacks[stack] = stack
            self._count_held(sys.getsizeof(stack) + _ITEM_BYTES * stack.count(";"))
        return self._stacks[stack]

    def _intern_shape(self, raw: bytes) -> int:
        self._cached_bytes += _CACHE_ENTRY_BYTES + len(raw)
        if not raw.startswith(b"[") or len(raw) > _LONGEST_LIST_BYTES:
            return NONE
        shape, count = read_shape(_list(raw)), len(self.shapes)
        if (number := self.shapes.setdefault(shape, count)) == count:
            self._count_held(_SHAPE_BYTES + _ITEM_BYTES * item_count(shape.inputs))
        return number

    def _classify_new(self, identity: tuple[Any, ...]) -> int:
        phase, category, name, pid, tid = identity
        self._cached_bytes += _CACHE_ENTRY_BYTES + sum(len(part) for part in identity if isinstance(part, str))
        category, name = (category or "").strip().lower(), _clean(name or "")
        kind = kind_of(category, name, pid)
        form = _form(phase.strip(), category, name, kind)
        place = (id_text(pid), id_text(tid))
        is_listed = form in (Form.SPAN, Form.BEGIN, Form.END) and (name or form != Form.END)
        has_lane = form in _WITH_LANE and (kind != NONE or form != Form.BEGIN)
        listed = _ADDRESS.sub("", name) if kind == FRAME else name or "(no name)"
        number = self.intern_name(listed) if is_listed else NONE
        if kind not in (Kind.OP, FRAME):
            self.accelerator = self.accelerator or accelerator_of(category)
        self._classes.extend(
            (
                form,
                _WAIT_KINDS[name] if form == Form.WAIT else kind,
                self._intern_foreign(category, name) if form == Form.FOREIGN else number,
                self.lane_keys[place[0], place[1], Kind.KERNEL <= kind <= Kind.FILL] if has_lane else NONE,
                self.places[place] if form in _WITH_PLACE else NONE,
                _kept(name),
            )
        )
        if max(len(self.lane_keys), len(self.places)) > MAX_LANES:
            self.is_full = True
            raise LimitError(f"The trace is over the limit of {MAX_LANES:,} threads and streams.")
        return len(self._identities)

    def _intern_inputs(self, raw: bytes) -> int:
        self._cached_bytes += _CACHE_ENTRY_BYTES + len(raw)
        if len(self.args) >= _MOST_OP_ARGS or self._held_bytes > MAX_HELD_BYTES // 2:
            return NONE
        dims, types, strides, *values = raw.split(_SEPARATOR)
        return self._raw_args[dims, b"".join(values), types, strides, b"", None, None, None, None, 0, None]

    def _intern_args(self, raw: tuple[Any, ...]) -> int:
        dims, values, types, strides, ranks, stack, collective, group, group_size, elements, dtype = raw
        texts = [text for text in raw if isinstance(text, str | bytes) and text is not stack]
        items = sum(text.count(b",") + text.count(b"[") + text.count(b"{") for text in (dims, values, types, strides))
        self._count_held(sum(map(len, texts)) + _ITEM_BYTES * items)
        collective, dtype = collective and shortened(collective), dtype and shortened(dtype)
        if group is not None or ranks:
            group = f"{group} {ranks.decode(errors='replace')}"
        size = group_size if group_size and 0 < group_size < 2**31 else None
        lists = _list(dims), _list(values), _list(types)
        self.args.append(
            OpArgs(
                *lists,
                self._shared_stack(_clean(stack or "")),
                collective,
                group,
                size,
                elements if 0 < elements < 2**50 else None,
                dtype,
                _list(strides) if _ZERO.search(strides) else [],
            )
        )
        return len(self.args) - 1


def _kept(name: str) -> Kept:
    if _COMMUNICATES.match(name):
        return Kept.ALL
    # The values tell whether the call was asynchronous. `monitored_barrier_` has another truth value.
    if name.startswith("c10d::") and name != "c10d::monitored_barrier_":
        return Kept.TENSORS_AND_VALUES
    if not TORCH_KINDS[OpKind.BUILT_IN](name) or TORCH_KINDS[OpKind.DISPATCH_ONLY](name):
        return Kept.NOTHING
    return Kept.TENSORS if _IGNORES_VALUES.match(name) else Kept.TENSORS_AND_VALUES


def _form(phase: str, category: str, name: str, kind: int) -> Form:
    if name == "[memory]":
        return Form.ALLOCATION
    if name == "[OutOfMemory]":
        return Form.OUT_OF_MEMORY
    if category == "fwdbwd":
        return {"s": Form.FLOW_TAIL, "f": Form.FLOW_HEAD}.get(phase, Form.IGNORED)
    if category == "cuda_sync":
        return Form.WAIT if name in _WAIT_KINDS and phase != "E" else Form.IGNORED
    if category == "async_npu":
        return {"s": Form.LAUNCH_TAIL, "f": Form.LAUNCH_HEAD}.get(phase, Form.IGNORED)
    if phase == "X" and kind != NONE:
        return Form.SPAN
    if phase == "X":
        return Form.WHOLE_TRACE if category == "trace" else Form.FOREIGN if may_be_work(category) else Form.IGNORED
    if (phase, name) in _MARKERS:
        return _MARKERS[phase, name]
    return {"B": Form.BEGIN, "E": Form.END}.get(phase, Form.IGNORED)


def id_text(value: object) -> str:
    return shortened(_clean(str(int(value) if isinstance(value, float) and value.is_integer() else value)), _ID_CHARS)


def _clean(name: str) -> str:
    if not name.isprintable() and _WINDOWS_PATH.match(name[:1000]):
        name = name.translate(_ESCAPES)
    # PostgreSQL does not accept NUL in text.
    return name.strip().replace("\0", "\N{REPLACEMENT CHARACTER}")


def _list(raw: bytes) -> list[Any]:
    if len(raw) > _LONGEST_LIST_BYTES:
        return []
    try:
        value = msgspec.json.decode(raw.decode(errors="replace") or "null")
    except (msgspec.DecodeError, RecursionError):
        return []
    return value if isinstance(value, list) else []
