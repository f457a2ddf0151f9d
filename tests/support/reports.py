"""Checks that hold for every report, and ways to find its rows."""

import msgspec
import pytest

from backspan.model.report import Finding
from support.flames import assert_flame_agrees

PATH_TABLES = ("critical_path", "critical_lines", "critical_modules", "critical_ops")


def assert_adds_up(report):
    def both(rows):
        return sum(row.forward_us + row.backward_us for row in rows)

    def own(rows):
        return sum(row.self_forward_us + row.self_backward_us for row in rows)

    def named(rows):
        return sum(row.us for row in rows)

    sums = {
        "phases": named(report.phases),
        "lines": both(report.lines) + named(report.rest),
        "ops": both(report.ops) + named(report.op_rest),
        "shapes": both(report.shapes) + named(report.op_rest),
        "modules": own(report.modules) + named(report.module_rest),
        "ranges": own(report.ranges) + named(report.range_rest),
        "functions": both(report.functions) + named(report.function_rest),
        **({"account": sum(vars(report.account).values())} if report.account else {}),
        **{name: named(rows) for name in PATH_TABLES if (rows := getattr(report, name))},
        **{device.name: named(device.parts) for device in report.devices},
    }
    assert sums == pytest.approx(dict.fromkeys(sums, report.steps.mean_us), rel=1e-6, abs=0.02)
    for line in report.lines:
        assert not line.account or sum(vars(line.account).values()) == pytest.approx(line.total_us, abs=0.01)
    by_step = [sum(times) for times in zip(*(phase.steps_us for phase in report.phases), strict=True)]
    assert by_step == pytest.approx(report.steps.each_us)
    for device in report.devices:
        assert not device.idle or named(device.idle) == pytest.approx(device.parts[-1].us, abs=0.01)
    if len(report.devices) == 1:
        assert report.devices[0].parts[-1].us == pytest.approx(times(report.op_rest).get("Device idle", 0), abs=0.01)
    for pool in report.memory:
        for held in tables_of(pool.at_peak):
            assert sum(one.bytes for one in held) == pool.peak_bytes
            assert all(sum(one.kinds.values()) == one.bytes for one in held)
    assert_python_is_part_of_its_remainder(report)
    assert_flame_agrees(report)
    assert "check_failed" not in [notice.code for notice in report.notices], report.warnings
    assert all(
        0 < (one.share or 1) <= 1 for one in msgspec.convert(msgspec.to_builtins(report.findings), list[Finding])
    )


def assert_python_is_part_of_its_remainder(report):
    whole_us = times(report.op_rest).get("Python and idle" if report.clock == "host" else "Device idle", 0)
    parts_us = [
        sum(one.python_us or 0 for one in report.lines),
        sum(one.python_us or 0 for one in report.functions),
        sum(one.self_python_us or 0 for one in report.modules),
        sum(one.self_python_us or 0 for one in report.ranges),
    ]
    assert all(0 <= us <= whole_us * (1 + 1e-6) + 0.02 for us in parts_us), (parts_us, whole_us)
    for line in (*report.lines, *report.functions):
        assert sum(cause.us for cause in line.python_causes) <= (line.python_us or 0) + 0.01


def tables_of(alive):
    return list(filter(None, (alive.ops, alive.modules, alive.lines, alive.functions) if alive else ()))


def row(rows, **fields):
    (found,) = [one for one in rows if all(getattr(one, name) == value for name, value in fields.items())]
    return found


def lines_with_ops(report):
    return [one for one in report.lines if one.calls or one.backward_us]


def costliest_backward(rows):
    return max(rows, key=lambda one: one.backward_us)


def times(rows):
    """Named times, or forward and backward times, by name; those that are zero are left out."""
    found = {one.name: one.us if hasattr(one, "us") else (one.forward_us, one.backward_us) for one in rows}
    return {name: value for name, value in found.items() if value not in (0, (0, 0))}


def alarms(report):
    return [one.kind for one in report.findings if one.severity != "info"]


def kinds(report):
    return [one.kind for one in report.findings]


def first_warning(report):
    """Return the first warning that is not about other load, which tests that run beside each other can cause."""
    return next(one.text for one in report.notices if one.code != "disturbed")
