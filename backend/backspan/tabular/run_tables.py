"""All the tables of one run, local or stored."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from backspan.lookup.runs import FoundRun, LocalRun
from backspan.tabular.event_files import EventFiles
from backspan.tabular.events import SCHEMAS
from backspan.tabular.report_tables import REPORT_TABLES, report_table, warnings_of

TABLE_NAMES = (*SCHEMAS, *REPORT_TABLES)


def empty_table(name: str) -> pa.Table:
    return SCHEMAS[name].empty_table() if name in SCHEMAS else report_table(name, [])


class Tables(Mapping[str, pa.Table]):
    """A run's Arrow tables by name, each with the rows of all ranks. A table is built when it is asked for."""

    def __init__(self, run: FoundRun) -> None:
        self._run, self._reports = run, run.reports()
        # A local file may be replaced, so it is read at once. A stored one is downloaded when its events are needed.
        self._events = EventFiles(run) if isinstance(run, LocalRun) else None

    def __getitem__(self, name: str) -> pa.Table:
        if name in SCHEMAS:
            self._events = self._events or EventFiles(self._run)
            parts = [pq.ParquetFile(path).read() for path in self._events.paths[name]]
            return pa.concat_tables(parts).unify_dictionaries()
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
