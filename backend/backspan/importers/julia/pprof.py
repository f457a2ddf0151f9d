"""Imports the pprof files that PProf.jl exports."""

import re
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from backspan.errors import InputError
from backspan.importers.julia.layout import counted
from backspan.importers.julia.profile import Profile, check_size
from backspan.importers.julia.signatures import frame_of
from backspan.importers.source import Content, Progress, Source, no_progress, whole
from backspan.recording import Recording

_ASSUMED_INTERVAL_NS = 1_000_000
_VERSION = re.compile(r"/stdlib/v(\d)\.(\d{1,3})/|/julia-(\d)\.(\d{1,3})\.")
# The parts of pprof's profile.proto that are read: each field's number and type. A star repeats it.
_MESSAGES = {
    "ValueType": {"type": (1, "int64"), "unit": (2, "int64")},
    "Label": {"key": (1, "int64"), "text": (2, "int64"), "number": (3, "int64")},
    "Sample": {"locations": (1, "*uint64"), "values": (2, "*int64"), "labels": (3, "*Label")},
    "Line": {"function": (1, "uint64"), "line": (2, "int64")},
    "Location": {"id": (1, "uint64"), "lines": (4, "*Line")},
    "Function": {"id": (1, "uint64"), "name": (2, "int64"), "file": (4, "int64")},
    "Profile": {
        "types": (1, "*ValueType"),
        "samples": (2, "*Sample"),
        "locations": (4, "*Location"),
        "functions": (5, "*Function"),
        "strings": (6, "*bytes"),
        "period": (12, "int64"),
    },
}


def read(source: Source, progress: Progress = no_progress) -> Recording:
    content = Content(source, progress)
    held = whole(content.decompressed(), "The Julia profile")
    try:
        return _recording(_profile_type().FromString(held))
    except (DecodeError, LookupError) as error:
        raise InputError("The pprof file is damaged or cut off, and its names come last. Export it again.") from error


@cache
def _profile_type() -> Any:
    file, field = descriptor_pb2.FileDescriptorProto(name="pprof", syntax="proto3"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, written) in fields.items():
            kind = written.removeprefix("*")
            added = message.field.add(name=key, number=number)
            added.label = field.LABEL_OPTIONAL if kind == written else field.LABEL_REPEATED
            added.type = field.TYPE_MESSAGE if kind in _MESSAGES else field.Type.Value(f"TYPE_{kind.upper()}")
            if kind in _MESSAGES:
                added.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Profile"))


def _recording(message: Any) -> Recording:
    strings = [text.decode(errors="replace") for text in message.strings]
    functions = {one.id: (strings[one.name], strings[one.file]) for one in message.functions}
    if (measure := strings[message.types[0].type]) not in ("events", "samples"):
        raise InputError(f"This pprof file counts {measure[:40]!r}. Backspan reads the time samples of `@profile`.")
    if not any(file.endswith(".jl") for _, file in functions.values()):
        raise InputError("This pprof file has no Julia frames. Backspan reads those that PProf.jl exports.")
    numbers: dict[tuple[str, str, int], int] = {}
    frames_at = {
        one.id: [numbers.setdefault((*functions[at.function], at.line % 2**31), len(numbers)) for at in one.lines]
        for one in message.locations
    }
    stacks: dict[tuple[int, ...], int] = {}
    rows = []
    for sample in message.samples:
        labels = {strings[label.key]: label for label in sample.labels}
        if "thread_sleeping" not in labels or strings[labels["thread_sleeping"].text] != "true":
            clock = labels["cycle_clock"].number if "cycle_clock" in labels else 0
            rows.append((clock, stacks.setdefault(tuple(sample.locations), len(stacks)), max(sample.values[0], 0)))
    check_size(sum(row[2] for row in rows), sum(len(frames_at[at]) for stack in stacks for at in stack))
    clock, stack, count = np.array(sorted(rows), np.int64).reshape(-1, 3).T
    found = next(filter(None, (_VERSION.search(file) for _, file in functions.values())), None)
    profile = Profile(
        # Julia's -1 for an unknown line is the largest number here.
        [frame_of(call, file, line % (2**31 - 1)) for call, file, line in numbers],
        [[frame for at in locations for frame in frames_at[at]][::-1] for locations in stacks],
        stack,
        count,
        (int(found[1] or found[3]), int(found[2] or found[4])) if found else None,
    )
    interval_ns = message.period if 0 < message.period < 10**10 else _ASSUMED_INTERVAL_NS
    return counted(profile, interval_ns, is_in_order=bool(clock.all()))
