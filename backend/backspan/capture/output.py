"""Collects what a capture found, and hands it to the run file's writer."""

import os
from dataclasses import replace
from pathlib import Path

from backspan.capture import environment
from backspan.capture.hooks.native_signals import own_children_hidden
from backspan.capture.lines.label_table import label_table, tracing_warnings
from backspan.capture.lines.labels import LabelRegistry
from backspan.capture.lines.sources import NamedFile, find_sources
from backspan.capture.lines.user_code import UserFiles
from backspan.capture.options import COMPILED_LINES_VARIABLES
from backspan.capture.provenance import Checkout, Subject, find_checkout
from backspan.capture.steps.profiler_window import ProfilerWindow
from backspan.capture.steps.selection import CaptureResult
from backspan.model.locations import Site
from backspan.model.observed.all import Observed
from backspan.model.observed.leaves import map_leaves
from backspan.runfile import writer
from backspan.runfile.contents import GitState, MarkedTrace, RunContents
from backspan.version import __version__


def write_run_file(
    out: Path,
    result: CaptureResult,
    observed: Observed,
    subject: Subject,
    labels: LabelRegistry,
    files: UserFiles,
    range_aliases: dict[str, str],
    *,
    compress: bool,
) -> None:
    checkout, detail = find_checkout(subject.home), result.detail
    sources = find_sources(labels, detail, _files_in(observed), files, source_root(subject.home, checkout))
    # The platform module runs `uname`.
    with own_children_hidden():
        hardware, software = environment.hardware(), environment.software()
    contents = RunContents(
        name=subject.name,
        command=subject.command,
        step_on=result.step_on,
        hardware=hardware,
        environment={**software, "backspan": __version__},
        git=GitState(checkout.commit, checkout.dirty) if checkout else None,
        branch=checkout.branch if checkout else None,
        seed=subject.seed,
        packages=files.packages,
        warnings=result.warnings + (tracing_warnings(labels, detail, files, sources) if detail else []),
        sources={source.name: source.file.text for source in sources.values()},
        installed_sources=[source.name for source in sources.values() if source.file.installed_as],
        profiled=_trace(result.profiled),
        detail=_trace(detail),
        light=detail.light.trace(detail.steps) if detail and detail.light else None,
        script_traces=result.script_traces,
        labels=label_table(labels, detail, sources),
        range_aliases=range_aliases,
        unprofiled_us=result.unprofiled_us,
        load=result.load,
        compiled_lines=all(os.environ.get(name) == value for name, value in COMPILED_LINES_VARIABLES.items()),
        sequences=result.sequences,
        passes=result.passes,
        loading=result.loading,
        saved=detail.saved if detail else None,
        unused=result.unused,
        fingerprint=result.fingerprint,
        page_fault_bytes=result.page_fault_bytes,
        script_failed=result.script_failed,
        stalled=result.stalled,
        observed=map_leaves(observed, lambda leaf: _renamed(leaf, sources)),
    )
    writer.write(out, contents, compress=compress)


def _files_in(observed: Observed) -> set[str]:
    found: set[str] = set()
    map_leaves(observed, lambda leaf: found.add(leaf.file) if isinstance(leaf, Site) else leaf)
    return found


def _renamed(leaf: object, sources: dict[str, NamedFile]) -> object:
    return replace(leaf, file=sources[leaf.file].name) if isinstance(leaf, Site) and leaf.file in sources else leaf


def source_root(home: Path, checkout: Checkout | None) -> Path:
    """Return the folder that source files are named relative to."""
    if checkout:
        return checkout.root
    here = Path.cwd().resolve()
    return here if home.is_relative_to(here) and here.name else home


def _trace(window: ProfilerWindow | None) -> MarkedTrace | None:
    return MarkedTrace(window.export, window.steps) if window and not window.light else None
