"""Writes the run file of one PyTorch process."""

import errno
import json
import zipfile
from dataclasses import replace
from datetime import datetime, timezone
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from backspan.model.locations import Site
from backspan.model.observed.leaves import map_leaves
from backspan.runfile import layout
from backspan.runfile.contents import Export, LabelLine, LightTrace, MarkedTrace, RunContents
from backspan.runfile.replaceable import is_replaceable, replace_durably, scratch_beside


def write(out: Path, run: RunContents, *, compress: bool) -> None:
    """Write the file atomically. Raises FileExistsError if that would replace anything but another run file."""
    if not is_replaceable(out):
        raise FileExistsError(errno.EEXIST, "It exists and is no run file")
    script_traces = {layout.SCRIPT_TRACE.format(index): export for index, export in enumerate(run.script_traces)}
    traces: dict[str, Export] = dict(script_traces)
    for member, trace in ((layout.PROFILED_TRACE, run.profiled), (layout.DETAIL_TRACE, run.detail)):
        if trace:
            traces[member] = trace.export
    texts = {_valid_unicode(name): text for name, text in run.sources.items()}
    sources = {name: layout.SOURCE.format(index) for index, name in enumerate(texts)}
    with scratch_beside(out) as scratch:
        partial, exported = scratch / "run", scratch / "trace.json"
        method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        with zipfile.ZipFile(partial, "w", method, compresslevel=1) as archive:
            for member, export in traces.items():
                export(exported)
                archive.write(exported, member)
                exported.unlink()
            if run.light:
                _write_light(archive, run.light)
            archive.writestr(layout.LABELS, json.dumps(_labels(run), default=vars))
            archive.writestr(layout.OBSERVED, json.dumps(map_leaves(run.observed, _valid_leaf), default=vars))
            for name, member in sources.items():
                archive.writestr(member, _valid_unicode(texts[name]))
            manifest = _manifest(run, list(script_traces), sources)
            archive.writestr(layout.MANIFEST, json.dumps(manifest, indent=1, default=vars))
        replace_durably(partial, out)


def _write_light(archive: zipfile.ZipFile, light: LightTrace) -> None:
    """Each column is a member of its own and holds differences, which are short and compress well."""
    columns = {"mark_ns": light.mark_ns, "mark_sequence": light.mark_sequence, **vars(light.nodes)}
    for name, column in columns.items():
        differences = [late - early for early, late in pairwise(chain([0], column))]
        archive.writestr(layout.LIGHT_COLUMN.format(name), json.dumps(differences, separators=(",", ":")))
    tables = {
        "steps": light.steps,
        "ranges": [(_valid_unicode(name), first, last) for name, first, last in light.ranges],
        "names": light.names,
        "shapes": light.shapes,
        "on_device": light.on_device,
    }
    archive.writestr(layout.LIGHT, json.dumps(tables))


def _manifest(run: RunContents, script_traces: list[str], sources: dict[str, str]) -> dict[str, Any]:
    rank = {
        "rank": 0,
        "profiled": _trace_entry(layout.PROFILED_TRACE, run.profiled),
        "detail": _trace_entry(layout.DETAIL_TRACE, run.detail),
        "own": script_traces,
        "labels": layout.LABELS,
        "unprofiled_us": run.unprofiled_us,
        "load": run.load,
        "sequences": run.sequences,
        "passes": run.passes,
        "loading": run.loading,
    }
    has_trace = run.profiled or run.detail or script_traces
    # Repeatability is worked out when repeats are read, and is not stored.
    fingerprint = run.fingerprint and {key: it for key, it in vars(run.fingerprint).items() if key != "is_repeatable"}
    return {
        "format": layout.FORMAT,
        "version": layout.VERSION if has_trace and not run.light else layout.NEWEST_VERSION,
        "created": datetime.now(timezone.utc).isoformat(),
        "name": _valid_unicode(run.name),
        "command": [_valid_unicode(word) for word in run.command],
        "step_on": run.step_on,
        "hardware": run.hardware,
        "environment": run.environment,
        "git": run.git,
        "branch": _valid_unicode(run.branch) if run.branch else None,
        "seed": run.seed,
        "fingerprint": fingerprint,
        "page_fault_bytes": run.page_fault_bytes,
        "compiled_lines": run.compiled_lines,
        "script_failed": run.script_failed,
        "stalled": run.stalled,
        "ranks": [rank],
        "sources": sources,
        "packages": run.packages,
        "installed_sources": sorted({_valid_unicode(name) for name in run.installed_sources}),
        "warnings": [_valid_unicode(warning) for warning in run.warnings],
    }


def _trace_entry(member: str, trace: MarkedTrace | None) -> dict[str, Any] | None:
    return {"trace": member, "steps": trace.steps} if trace else None


def _line(line: LabelLine) -> dict[str, Any]:
    place = {"file": _valid_unicode(line.file), "line": line.line, "function": line.function}
    return place | ({"caller": _line(line.caller)} if line.caller else {})


def _labels(run: RunContents) -> dict[str, Any]:
    return {
        "labels": [{"module": module, **(_line(line) if line else {})} for line, module in run.labels.labels],
        "modules": run.labels.modules,
        "marks": run.labels.marks,
        "tracing_ns": run.labels.tracing_ns,
        "trace_events": run.labels.trace_events,
        "thread_marks": run.labels.thread_marks,
        "ranges": {alias: _valid_unicode(name) for name, alias in run.range_aliases.items()},
        "saved": run.saved,
        "unused": run.unused,
        "census": run.labels.census,
    }


def _valid_leaf(leaf: object) -> object:
    if isinstance(leaf, Site):
        return replace(leaf, file=_valid_unicode(leaf.file))
    return _valid_unicode(leaf) if isinstance(leaf, str) else leaf


def _valid_unicode(text: str) -> str:
    """Replace lone surrogates, which JSON readers reject. File names and arguments that were not UTF-8 have them."""
    return text.encode(errors="replace").decode()
