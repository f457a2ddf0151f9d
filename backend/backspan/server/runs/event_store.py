"""Keeps a timeline in a Parquet file: a row group for each block, and one for each tile that spans many blocks."""

import contextlib
import functools
import io
import threading
from collections.abc import Collection, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from backspan.timeline.blocks import BLOCK_SPANS, Blocks, BlocksInMemory
from backspan.timeline.model import Entries, Layout, Spans, Timeline, TrackKind
from backspan.timeline.tiles import store_large_tiles

_WIDE = ("start_ns", "end_ns", "value", "busy_ns", "peak")
_SCHEMA = pa.schema(
    pa.field(column.name, pa.int64() if column.name in _WIDE else pa.int32(), nullable=False)
    for column in fields(Entries)
)


class DamagedEventsError(Exception):
    """The file is not as it was written."""


@contextlib.contextmanager
def noticing_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, ValueError, KeyError, TypeError, msgspec.DecodeError) as error:
        raise DamagedEventsError from error
    except OSError as error:
        # Arrow also raises OSError for bad content, but with no errno. One with an errno is a storage failure.
        if error.errno is not None:
            raise
        raise DamagedEventsError from error


class _Index(msgspec.Struct):
    block_spans: int
    first_ns: list[int]
    # The level and index of the tile in each row group after the blocks.
    tiles: list[tuple[int, int]]


def events_file(name: str, *, traced: bool = False) -> str:
    """Return the file name of a rank's events, or of those of its steps that were traced."""
    return f"{name}{'-traced' * traced}.parquet"


def write_timeline(timeline: Timeline, path: Path | BinaryIO, block_spans: int = BLOCK_SPANS) -> None:
    blocks = BlocksInMemory(timeline, block_spans)
    index = _Index(block_spans, blocks.first_ns.tolist(), [])
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False, "store_schema": False}
    with pq.ParquetWriter(path, _SCHEMA, write_page_checksum=True, **options) as writer:

        def write(entries: Entries) -> None:
            columns = [pa.array(np.ascontiguousarray(getattr(entries, it.name)), it.type) for it in _SCHEMA]
            writer.write_table(pa.table(columns, schema=_SCHEMA), row_group_size=max(len(entries), 1))

        def write_tile(level: int, at: int, entries: Entries) -> None:
            if len(entries):
                index.tiles.append((level, at))
                write(entries)

        for block in range(len(blocks.first_ns)):
            write(blocks.with_carried(block))
        store_large_tiles(blocks, write_tile)
        about = {"layout": timeline.layout, "texts": timeline.texts, "index": index}
        writer.add_key_value_metadata({key: msgspec.json.encode(value) for key, value in about.items()})


class StoredBlocks(Blocks):
    """A timeline's blocks, read on demand from Parquet. Opening it reads only the file's footer."""

    def __init__(self, source: Path | BinaryIO) -> None:
        with noticing_damage():
            self._file = _parquet(source)
            if b"index" not in (self._file.metadata.metadata or {}):
                write_timeline(_unindexed(self._file), upgraded := io.BytesIO())
                self._file = _parquet(upgraded)
            about = self._file.metadata.metadata
            index = msgspec.json.decode(about[b"index"], type=_Index)
            self.layout = msgspec.json.decode(about[b"layout"], type=Layout)
            self.texts = msgspec.json.decode(about[b"texts"], type=list[str])
        self.block_spans, self.first_ns = index.block_spans, np.array(index.first_ns, np.int64)
        self._tiles = {tile: group for group, tile in enumerate(index.tiles, len(index.first_ns))}
        self._reading = threading.Lock()

    def with_carried(self, block: int, columns: Collection[str] | None = None) -> Entries:
        with self._reading:
            return _whole_group(self, block) if columns is None else self.read_group(block, {*columns, "row", "id"})

    def stored_tile(self, level: int, index: int) -> Entries | None:
        return self.with_carried(self._tiles[level, index]) if (level, index) in self._tiles else None

    def read_group(self, group: int, columns: Collection[str] | None = None) -> Entries:
        with noticing_damage():
            table = self._file.read_row_group(group, columns and list(columns), use_threads=False)
        return Entries(**{name: table[name].to_numpy() for name in table.column_names})


@functools.lru_cache(maxsize=48)
def _whole_group(blocks: StoredBlocks, group: int) -> Entries:
    return blocks.read_group(group)


def _parquet(source: Path | BinaryIO) -> pq.ParquetFile:
    return pq.ParquetFile(source, pre_buffer=True, thrift_string_size_limit=2**31 - 1, page_checksum_verification=True)


def _unindexed(file: pq.ParquetFile) -> Timeline:
    """Read a file in the format from before blocks, whose spans are sorted by row and whose tracks have no kind."""
    table = file.read()
    spans = Spans(**{name: table[name].to_numpy() for name in table.column_names})
    spans.keep(np.argsort(spans.start_ns, kind="stable"))
    layout = msgspec.json.decode(table.schema.metadata[b"layout"], type=Layout)
    kinds: dict[int, TrackKind] = {0: "steps", 1: "phases"}
    for index, track in enumerate(layout.tracks):
        track.kind = kinds.get(index, "annotations" if track.name.endswith(" ranges") else "ops")
    texts = msgspec.json.decode(table.schema.metadata[b"texts"], type=list[str])
    return Timeline(replace(layout, span_count=len(spans)), spans, texts)
