"""Writes one of a report's tables for use elsewhere."""

import csv
import io
from typing import Any, Literal

import msgspec

from backspan.analysis.schema import Report

TableName = Literal["lines", "ops", "shapes", "modules", "ranges"]
_REST = {"lines": "rest", "ops": "op_rest", "shapes": "op_rest", "modules": "module_rest", "ranges": "range_rest"}
_KEYS = {
    "lines": ["file", "line", "function", "source", "allocated_bytes"],
    "ops": ["name"],
    "shapes": ["file", "line", "op", "shape"],
    "modules": ["root", "path", "type", "self_forward_us", "self_backward_us"],
    "ranges": ["within", "name", "self_forward_us", "self_backward_us"],
}


def as_json(report: Report, table: TableName) -> bytes:
    rows, rest = getattr(report, table), getattr(report, _REST[table])
    return msgspec.json.encode({"clock": report.clock, "step_us": report.steps.mean_us, "rows": rows, "rest": rest})


def as_csv(report: Report, table: TableName) -> bytes:
    """The remainders come last, in the columns `rest` and `rest_us`, so that the file adds up to the step."""
    columns = [*_KEYS[table], "calls", "forward_us", "backward_us"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*columns, "rest", "rest_us"])
    writer.writerows([*(_cell(getattr(row, column)) for column in columns), "", ""] for row in getattr(report, table))
    writer.writerows([*[""] * len(columns), _cell(row.name), row.us] for row in getattr(report, _REST[table]))
    # Without the mark, spreadsheets misread anything outside ASCII.
    return text.getvalue().encode("utf-8-sig")


def _cell(value: Any) -> Any:
    """Keep a spreadsheet from taking text for a formula."""
    if isinstance(value, list):
        value = " > ".join(value)
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else value
