"""Keeps a timeline's spans in a Parquet file."""

from dataclasses import fields
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from backspan.analysis.timeline import Layout, Spans, Timeline


def write_timeline(timeline: Timeline, path: Path) -> None:
    metadata = {"layout": msgspec.json.encode(timeline.layout), "texts": msgspec.json.encode(timeline.texts)}
    pq.write_table(pa.table(vars(timeline.spans), metadata=metadata), path, compression="zstd")


def read_timeline(path: Path) -> Timeline:
    with pq.ParquetFile(path, thrift_string_size_limit=2**31 - 1) as file:
        table = file.read()
    return Timeline(
        msgspec.json.decode(table.schema.metadata[b"layout"], type=Layout),
        Spans(*(table[column.name].to_numpy() for column in fields(Spans) if column.name in table.column_names)),
        msgspec.json.decode(table.schema.metadata[b"texts"], type=list[str]),
    )
