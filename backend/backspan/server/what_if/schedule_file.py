"""Keeps a run's schedule in a Parquet file. Like the events, it can be rebuilt from the upload."""

from dataclasses import fields
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from backspan.model.locations import ModuleName, Site
from backspan.model.schedule import Parts, RankSteps, Schedule, Tasks
from backspan.server.runs.event_store import noticing_damage

NAME = "events-schedule.parquet"
# A replay takes about 150 bytes for each task and part, and runs in the server's own process.
MOST_ROWS = 4_000_000


class _Labels(msgspec.Struct):
    ranks: list[RankSteps]
    sites: list[Site]
    sites_are_lines: bool
    modules: list[ModuleName]
    names: list[str]
    ranges: list[tuple[str, ...]]


def write_schedule(schedule: Schedule | None, path: Path) -> None:
    """Write one row, whose cells are the columns. With no schedule, or one over the limit, the file has no columns."""
    cells, about = {}, {}
    if schedule and len(schedule.tasks) + len(schedule.parts) <= MOST_ROWS:
        for name, column in (vars(schedule.tasks) | vars(schedule.parts)).items():
            cells[name] = pa.ListArray.from_arrays([0, len(column)], np.ascontiguousarray(column))
        about["labels"] = msgspec.json.encode(_Labels(*(getattr(schedule, name) for name in _Labels.__struct_fields__)))
    table = pa.table(cells or {"nothing": [True]})
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False, "store_schema": False}
    with pq.ParquetWriter(path, table.schema, write_page_checksum=True, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(about)


def read_schedule(source: BinaryIO) -> Schedule | None:
    with noticing_damage():
        file = pq.ParquetFile(source, thrift_string_size_limit=2**31 - 1, page_checksum_verification=True)
        if b"labels" not in (about := file.metadata.metadata or {}):
            return None
        table, labels = file.read(use_threads=False), msgspec.json.decode(about[b"labels"], type=_Labels)
        tasks, parts = ([table[it.name][0].values.to_numpy() for it in fields(kind)] for kind in (Tasks, Parts))
    return Schedule(Tasks(*tasks), Parts(*parts), **msgspec.structs.asdict(labels))
