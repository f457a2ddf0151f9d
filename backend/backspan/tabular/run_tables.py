"""All the tables of one run, local or stored. Its events wait in temporary Parquet files."""

import gc
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from backspan.analysis.attribution.build import Attribution
from backspan.errors import InputError
from backspan.lookup.runs import FoundRun, LocalRun, Read
from backspan.model.recording import Recording
from backspan.model.report import Report
from backspan.tabular.events import SCHEMAS, ProcessTables
from backspan.tabular.report_tables import REPORT_TABLES, report_table, warnings_of

TABLE_NAMES = (*SCHEMAS, *REPORT_TABLES)


def empty_table(name: str) -> pa.Table:
    return SCHEMAS[name].empty_table() if name in SCHEMAS else report_table(name, [])


class Tables(Mapping[str, pa.Table]):
    """A run's Arrow tables by name, each with the rows of all ranks. A table is built when it is asked for."""

    def __init__(self, run: FoundRun, read: Read, *, with_events: bool = True) -> None:
        """Local files are read at once. A stored run's file is downloaded only when its events are first needed."""
        self._run, self._read = run, read
        self._parts: list[str] | None = None
        self._reports = self._read_events() if with_events and isinstance(run, LocalRun) else run.reports()

    def __getitem__(self, name: str) -> pa.Table:
        if name in SCHEMAS:
            parts = [pq.ParquetFile(path).read() for path in self.files_of(name)]
            return pa.concat_tables(parts or [empty_table(name)]).unify_dictionaries()
        if name not in REPORT_TABLES:
            raise KeyError(f"There is no table {name!r}. There are {', '.join(self)}.")
        return report_table(name, self._reports)

    def __contains__(self, name: object) -> bool:
        return name in TABLE_NAMES

    def __iter__(self) -> Iterator[str]:
        return iter(TABLE_NAMES)

    def __len__(self) -> int:
        return len(TABLE_NAMES)

    def __repr__(self) -> str:
        return f"<Tables of {self._run.name!r}: {', '.join(self)}>"

    @property
    def warnings(self) -> list[str]:
        """What the lowest rank's recording lacks, or what was repaired. The table `warnings` has every rank's."""
        return [notice.text for notice in warnings_of(self._reports[0])]

    def files_of(self, name: str) -> list[Path]:
        """Return the Parquet files of `events` or `charges`, which last as long as this object."""
        if self._parts is None:
            self._read_events()
        return [self._folder / f"{name}-{part}.parquet" for part in self._parts or []]

    @cached_property
    def _folder(self) -> Path:
        folder = tempfile.mkdtemp(prefix="backspan-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _read_events(self) -> list[Report]:
        repeats, first_id = Counter[int](), 0

        def write(recording: Recording, attribution: Attribution) -> None:
            nonlocal first_id
            rank = recording.origin.rank or 0
            process, part = ProcessTables(attribution, rank, repeats[rank], first_id), f"{rank}-{repeats[rank]}"
            repeats[rank] += 1
            first_id += len(attribution.structure.recording.events)
            for name, batches in (("events", process.events()), ("charges", process.charges())):
                with pq.ParquetWriter(self._folder / f"{name}-{part}.parquet", SCHEMAS[name]) as writer:
                    for batch in batches:
                        writer.write_batch(batch)
            # The analysis comes next, and has the highest peak.
            pa.default_memory_pool().release_unused()

        try:
            with self._run.files() as paths:
                reports = self._read(paths, write, on_repeat=write).reports
        except OSError as error:
            raise InputError(f"The events cannot be written to the folder that TMPDIR names: {error}") from error
        # The analysis leaves cycles that hold the recording, and the query needs that memory.
        gc.collect()
        # A rank may have been left out after its events were written.
        ranks = [report.rank or 0 for report in reports]
        self._parts = [f"{rank}-{repeat}" for rank in ranks for repeat in range(repeats[rank])]
        return reports
