"""Prints the result of a query, as JSON or as aligned text."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import msgspec

from backspan.errors import InputError
from backspan.render.terminal.text import plain

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_BATCH_ROWS, _MOST_TEXT_ROWS, _MOST_CELL_CHARS = 10_000, 1000, 100
# Values of any other type, such as a date or an interval, are printed as DuckDB writes them.
_JSON_TYPES = {
    *("boolean", "float", "double", "decimal", "varchar", "list", "array", "struct", "map"),
    *(f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint", "hugeint")),
}
# JSON has no NaN and no infinity, so they become null.
_JSON = msgspec.json.Encoder(decimal_format="number", enc_hook=str)


def print_as_json(result: "DuckDBPyRelation | None") -> None:
    # A query can fail after its first rows, and then nothing may have been printed.
    with tempfile.TemporaryFile() as spool:
        if result is not None:
            names = _distinct(result.columns)
            for index, rows in enumerate(_batches(result)):
                spool.write(b"," * bool(index) + _encoded([dict(zip(names, row, strict=True)) for row in rows])[1:-1])
        spool.seek(0)
        sys.stdout.buffer.write(b"[")
        shutil.copyfileobj(spool, sys.stdout.buffer)
        sys.stdout.buffer.write(b"]\n")
        sys.stdout.flush()


def print_as_text(result: "DuckDBPyRelation | None") -> None:
    from rich.cells import cell_len

    if result is None:
        return
    rows = list(islice(chain.from_iterable(_batches(result)), _MOST_TEXT_ROWS + 1))
    columns = []
    for index, name in enumerate(result.columns):
        values = [row[index] for row in rows[:_MOST_TEXT_ROWS]]
        cells = [_shortened(plain(text)) for text in (name, *map(_text, values))]
        width, is_number = max(map(cell_len, cells)), any(type(value) in (int, float, Decimal) for value in values)
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([gap + cell if is_number else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    print("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))
    if len(rows) > _MOST_TEXT_ROWS:
        print(f"These are the first {_MOST_TEXT_ROWS:,} rows. --json prints them all.", file=sys.stderr)


def _batches(result: "DuckDBPyRelation") -> Iterator[list[tuple[Any, ...]]]:
    casts = ["" if kind.id in _JSON_TYPES else "::varchar" for kind in result.types]
    if any(casts):
        result = result.project(", ".join(f"#{number}{cast}" for number, cast in enumerate(casts, 1)))
    try:
        for batch in result.to_arrow_reader(_BATCH_ROWS):
            if len(batch):
                yield list(zip(*(column.to_pylist() for column in batch.columns), strict=True))
    except OSError as error:
        # This is how Arrow passes on an error that DuckDB meets after the first rows.
        raise InputError(f"The query failed. {error}") from error
    except (OverflowError, ValueError) as error:
        raise InputError(f"A value cannot be printed, so cast it with ::varchar. {error}.") from error


def _encoded(value: object) -> bytes:
    try:
        return _JSON.encode(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"A value cannot be written as JSON, so cast it with ::varchar. {error}.") from error


def _text(value: Any) -> str:
    if isinstance(value, float):
        # Further digits are mostly the rounding errors of a sum.
        return f"{value:.12g}"
    return value if isinstance(value, str) else _encoded(value).decode()


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CELL_CHARS else text[: _MOST_CELL_CHARS - 1] + "…"


def _distinct(names: list[str]) -> list[str]:
    """Number the names that repeat, as those of a join do, since an object holds each key once."""
    found: list[str] = []
    for name in names:
        own, number = name, 0
        while own in found or (number and own in names):
            own = f"{name}_{(number := number + 1)}"
        found.append(own)
    return found
