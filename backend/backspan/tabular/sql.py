"""Runs SQL over a run's tables, on DuckDB in this process."""

import contextlib
import gc
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from backspan.errors import InputError
from backspan.lookup.runs import FoundRun
from backspan.tabular.event_files import EventFiles, Showing, show_nothing
from backspan.tabular.events import SCHEMAS
from backspan.tabular.report_tables import report_table, warnings_of
from backspan.tabular.run_tables import TABLE_NAMES, empty_table

try:
    import duckdb
except ModuleNotFoundError as missing:
    raise InputError("SQL needs DuckDB. Install it with `pip install duckdb`, or Backspan's extra `sql`.") from missing

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

# Beyond this DuckDB spills to disk. Each thread needs a share of it, so their number is limited too.
_MEMORY_LIMIT, _MOST_THREADS = "1GB", 4
_Fetched = TypeVar("_Fetched")


def answer(
    query: str,
    run: FoundRun,
    warn: Callable[[list[str]], None],
    fetch: Callable[["DuckDBPyRelation | None"], _Fetched],
    showing: Showing = show_nothing,
) -> _Fetched:
    """Pass the result of the query's last statement to `fetch`, or None if that has none.

    The result is computed as it is fetched. DuckDB's errors become InputError.
    """
    with tempfile.TemporaryDirectory(prefix="backspan-") as scratch, _connected(scratch) as connection:
        for name in TABLE_NAMES:
            connection.register(name, empty_table(name))
        used = _tables_in(connection, query)
        reports = run.reports() if used - SCHEMAS.keys() else []
        # Cycles hold the recording that the reports were made from.
        gc.collect()
        events = EventFiles(run, showing) if used & SCHEMAS.keys() else None
        warn([notice.text for notice in warnings_of(reports[0])] if reports else events.warnings if events else [])
        for name in used:
            connection.unregister(name)
            if events and name in SCHEMAS:
                connection.read_parquet(list(map(str, events.paths[name]))).create_view(name)
            else:
                connection.register(name, report_table(name, reports))
        return _interruptible(connection, lambda: fetch(connection.sql(query)))


def _interruptible(connection: "DuckDBPyConnection", work: Callable[[], _Fetched]) -> _Fetched:
    """Work in a thread. By itself, DuckDB heeds Ctrl-C only once its running tasks have ended."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        try:
            return future.result()
        finally:
            while not future.done():
                connection.interrupt()
                wait([future], timeout=0.1)


@contextlib.contextmanager
def _connected(scratch: str) -> Iterator["DuckDBPyConnection"]:
    settings: dict[str, str | bool | int | float | list[str]] = {
        "memory_limit": _MEMORY_LIMIT,
        "threads": min(os.cpu_count() or 1, _MOST_THREADS),
        "temp_directory": scratch,
        # A query downloads nothing unless it says INSTALL, and does not take our variables for tables.
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
    }
    try:
        with duckdb.connect(config=settings) as connection:
            # It would be drawn on standard output.
            connection.execute("set enable_progress_bar = false")
            yield connection
    except duckdb.OutOfMemoryException as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{cause.rstrip('.')}. To allow more, begin the query with: set memory_limit = '8GB';"
        ) from error
    except (duckdb.Error, pa.ArrowException) as error:
        raise InputError(f"The query failed. {error}") from error


def _tables_in(connection: "DuckDBPyConnection", query: str) -> set[str]:
    """Return the tables that the query may read. A mistake is refused now, since reading the run may take minutes."""
    try:
        query.encode()
    except UnicodeEncodeError as error:
        raise InputError("The query is not valid UTF-8.") from error
    statements = connection.extract_statements(query)
    if not statements:
        raise InputError("The query is empty. `show tables` lists the tables, and `describe events` one's columns.")
    if statements[0].type == duckdb.StatementType.SELECT:
        # This looks up the names, and runs nothing.
        connection.sql(statements[0].query)
    # Only the functions `query` and `query_table` can reach a table that the text does not name.
    named = {name for name in TABLE_NAMES if re.search(f"{name}|query", query, re.IGNORECASE)}
    is_one_select = [statement.type for statement in statements] == [duckdb.StatementType.SELECT]
    return {name for name in named if not is_one_select or _fails_without(connection, query, name)}


def _fails_without(connection: "DuckDBPyConnection", query: str, table: str) -> bool:
    """Tell a table from a column or an alias of the same name."""
    connection.unregister(table)
    try:
        connection.sql(query)
    except duckdb.Error:
        return True
    finally:
        connection.register(table, empty_table(table))
    return False
