"""Writes a run's events and charges to temporary Parquet files.

It builds no report, which for a large trace would take a third more time and memory.
"""

import gc
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pyarrow.parquet as pq

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.sections.coverage import find_gaps
from backspan.analysis.sections.load import add_load
from backspan.errors import InputError
from backspan.files.source import Progress, no_progress
from backspan.lookup.runs import FoundRun
from backspan.model.notices import first_warnings
from backspan.model.recording import Recording
from backspan.model.report import StepTimes
from backspan.pipeline import attribute_run
from backspan.render.terminal.text import plain
from backspan.tabular.events import SAMPLED, SCHEMAS, ProcessTables

# Takes what is being done, and gives the function to tell its progress to.
Showing = Callable[[str], AbstractContextManager[Progress]]


def show_nothing(_what: str) -> AbstractContextManager[Progress]:
    return nullcontext(no_progress)


class EventFiles:
    """The files last as long as this object."""

    def __init__(self, run: FoundRun, showing: Showing = show_nothing) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="backspan-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        # For each table, a file for each process.
        self.paths: dict[str, list[Path]] = {name: [] for name in SCHEMAS}
        # What the first process's events lack, and what was repaired.
        self.warnings: list[str] = []
        self._repeats, self._next_id = Counter[int](), 0
        with run.files() as paths, showing(f"Reading {plain(run.name)}") as progress:
            try:
                of_run = attribute_run(paths, progress, self._write)
            except InputError as error:
                raise InputError(plain(f"{run.name}: {error}")) from error
            except OSError as error:
                raise InputError(f"The events cannot be written to the folder that TMPDIR names: {error}") from error
        self.warnings = first_warnings(list(dict.fromkeys(of_run + self.warnings)))
        # Cycles hold the last recording, and a query needs that memory.
        gc.collect()

    def _write(self, recording: Recording, attribution: Attribution) -> None:
        rank = recording.origin.rank or 0
        process = ProcessTables(attribution, rank, self._repeats[rank], self._next_id)
        self._repeats[rank] += 1
        self._next_id += len(attribution.structure.recording.events)
        for name, batches in (("events", process.events()), ("charges", process.charges())):
            self.paths[name].append(path := self._folder / f"{name}-{len(self.paths[name])}.parquet")
            with pq.ParquetWriter(path, SCHEMAS[name]) as writer:
                for batch in batches:
                    writer.write_batch(batch)
        if len(self.paths["events"]) == 1:
            self.warnings = _warnings(recording, attribution)


def _warnings(recording: Recording, attribution: Attribution) -> list[str]:
    if not recording.has_steps:
        return [*attribution.warnings, "The run has memory and no steps."]
    steps = StepTimes(0, 0, 0, [], None, [], traced=attribution.structure is attribution.detail)
    lacks = [SAMPLED] if recording.samples else find_gaps(attribution)
    return [*attribution.warnings, *(notice.text for notice in (*add_load(steps, recording.load), *lacks))]
