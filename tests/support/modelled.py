"""Captures a step on real torch, and replaces its times with those of a cost model.

Names, shapes, counts and links are torch's own, and no result depends on the machine's speed or load. An op costs a
fixed time, plus a time for each element that it passes over and each FLOP. Use `pause` where a program would sleep.
"""

import tempfile
from collections import Counter
from math import prod
from pathlib import Path

import numpy as np
import torch

import backspan
from backspan.analysis.attribution.nesting import Forest
from backspan.analysis.bounds.formulas.inputs import Inputs
from backspan.analysis.bounds.formulas.table import cost_of, entry_of
from backspan.model.columns import NONE, rows_of, unset
from backspan.model.observed.roofs import CpuRoofs
from backspan.model.op_kinds import OpKind
from backspan.model.recording import Kind
from backspan.pipeline import build_report
from support.recordings import load
from support.reports import assert_adds_up

# A core that dispatches an op in 2 µs, moves 10 GB of float32 a second, and computes 50 GFLOP/s.
_OP_NS, _ELEMENT_NS, _FLOP_NS = 2000, 0.4, 0.02
# Only inputs take time, so an op that writes as much as it reads moves twice that.
_BYTES_PER_S = 2 * 4e9 / _ELEMENT_NS
_PASSES_OVER_INPUTS = (OpKind.ELEMENTWISE, OpKind.BASIC_MATH, OpKind.COPY, OpKind.FILL, OpKind.PRODUCT)
PAUSE_PREFIX = "pause "


def pause(us):
    """Make the calling line spend this long outside any op. No real time passes."""
    with torch.profiler.record_function(f"{PAUSE_PREFIX}{us}"):
        pass


def own_report(step, steps=3, extra_us=None):
    """Return the report of `step()` under Backspan's own capture. `extra_us` adds time to each call of named ops."""
    return report_of(own_recording(step, steps, extra_us))


def stock_report(step, record_shapes=False, steps=3):
    """Return the report of `step()` under torch.profiler."""
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=steps)
    # The cost model needs the shapes even if the analysis must not see them.
    with torch.profiler.profile(schedule=schedule, record_shapes=True) as profiler:
        for _ in range(steps + 2):
            step()
            profiler.step()
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(path := f"{folder}/trace.json")
        recording = with_modelled_times(load(Path(path)))
    if not record_shapes:
        recording.shapes, recording.args = [], []
        recording.events.shape = recording.events.args = unset(len(recording.events))
    return report_of(recording)


def own_recording(step, steps=3, extra_us=None):
    with tempfile.TemporaryDirectory() as folder:
        with backspan.profile(path := Path(folder, "run.backspan"), warmup=1, baseline=1, steps=steps) as profile:
            while not profile.path:
                step()
                profile.step()
        return with_modelled_times(load(path), extra_us)


def report_of(recording):
    assert_adds_up(report := build_report(recording))
    return report


def with_modelled_times(recording, extra_us=None):
    """Replace the recording's times in place. The modelled profiler costs nothing, so unprofiled steps take as long."""
    if detail := recording.detail:
        # Only the detail steps have shapes, so a profiled op costs what the same call costs there.
        detail_ns = _work_ns(detail)
        for name, us in (extra_us or {}).items():
            detail_ns[detail.named(name.__eq__)] += 1000 * us
        by_call = dict(zip(_calls(detail), detail_ns, strict=True))
        _retime(recording, np.array([by_call.get(call, 0) for call in _calls(recording)]))
        _retime(detail, detail_ns)
    else:
        _retime(recording, _work_ns(recording))
    if recording.unprofiled_us:
        recording.unprofiled_us = ((recording.steps.end_ns - recording.steps.start_ns) / 1e3).tolist()
    recording.page_fault_bytes, recording.load = 0, []
    if recording.observed.roofs:
        recording.observed.roofs = CpuRoofs(dict.fromkeys(("fp64", "fp32", "bf16"), 1e9 / _FLOP_NS), _BYTES_PER_S, 1)
    recording.observed.python.timed = []
    return recording


def _calls(recording):
    """Identify each event by its name and by how many of that name came before it in its step."""
    seen = Counter()
    for step, name in zip(recording.steps.containing(recording.events.start_ns), recording.events.name, strict=True):
        seen[step, name] += 1
        yield recording.names[name], seen[step, name]


def _work_ns(recording):
    """Return what each event costs beyond its dispatch and the events inside it."""
    events = recording.events
    work_ns = np.zeros(len(events))
    is_pass = recording.of_kind(*_PASSES_OVER_INPUTS) & (events.shape != NONE)
    # An op that hands its work to another, as `clone` does to `copy_`, does not do it too.
    parents = Forest(events, events.kind == Kind.OP).parent[is_pass]
    is_pass[parents[parents != NONE]] = False
    for row in rows_of(is_pass):
        work_ns[row] = _ELEMENT_NS * sum(map(prod, recording.shapes[events.shape[row]].tensors))
    for row in rows_of(recording.of_kind(OpKind.PRODUCT) & (events.args != NONE)):
        cost = cost_of(entry_of(recording.names[events.name[row]]).formula, Inputs(recording.args[events.args[row]]))
        work_ns[row] += _FLOP_NS * (cost.flops if cost else 0)
    for row in rows_of(recording.named(lambda name: name.startswith(PAUSE_PREFIX))):
        work_ns[row] = 1000 * int(recording.names[events.name[row]].removeprefix(PAUSE_PREFIX))
    return work_ns


def _retime(recording, work_ns):
    """Keep the order of all timestamps, and let the time after each be its modelled cost."""
    events, marks = recording.events, recording.marks
    if marks:
        # Without the marks inside `pause`, its time belongs to the line that called it.
        inside = [at for at, site in enumerate(marks.sites) if site.function == pause.__name__]
        kept = ~np.isin(marks.site, inside)
        marks.time_ns, marks.site, marks.module = marks.time_ns[kept], marks.site[kept], marks.module[kept]
        marks.caller, marks.tracing_ns = marks.caller[kept], np.zeros(len(marks.site), np.int64)
        marks.trace_events = marks.trace_events[kept]
    costs_ns = [
        (events, "start_ns", _OP_NS * 3 // 4 + work_ns),
        (events, "end_ns", _OP_NS // 4),
        (recording.steps, "start_ns", 1),
        (recording.steps, "end_ns", 1),
        (recording.flows, "node_ns", 0),
        (marks, "time_ns", 1),
        (recording.allocations, "time_ns", 1),
    ]
    columns = [(table, name, cost_ns) for table, name, cost_ns in costs_ns if table is not None]
    real_ns = np.concatenate([getattr(table, name) for table, name, _ in columns])
    after_ns = np.concatenate([np.broadcast_to(ns, len(getattr(table, name))) for table, name, ns in columns])
    order = np.argsort(real_ns)
    modelled_ns = np.append(0, np.cumsum(after_ns[order].astype(np.int64)))
    for table, name, _ in columns:
        setattr(table, name, modelled_ns[np.searchsorted(real_ns[order], getattr(table, name))])
