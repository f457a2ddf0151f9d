"""The short report and the short comparison of large runs, against the whole ones."""

import pytest

from backspan.server.runs.short_reports import KEPT_ROWS, MOST_SHORT_ROWS
from support import huge
from support.pictures import TRAINING, trace_of

pytestmark = pytest.mark.slow
ROWS = MOST_SHORT_ROWS + 100
SHOWN = ("line", "name", "op", "base_us", "new_us", "forward", "backward")


def on_lines(factor=1.0, **costly_us):
    """A few costly ops, and many cheap lines that share three ops and shapes. `factor` stretches the cheap ones."""
    ops = [(f"cheap{at % 3}", 3 * factor) for at in range(ROWS)] + [(f"own{at}", 1) for at in range(ROWS)]
    events, now_us = [], 0
    for at, (name, us) in enumerate([*ops, *costly_us.items()]):
        details = {"Call stack": f"a.py({at + 1}): f", "Input Dims": [[2, 2]], "Input type": ["float"]}
        events.append(huge.span(f"aten::{name}", now_us, us, **details))
        now_us += us + 1
    return huge.packed(events, now_us)


@pytest.fixture(scope="module")
def everything(service):
    return service.upload(huge.many_of_everything(ROWS))["id"]


def compared(service, base, new):
    short, whole = (
        service.owner.get(path, params={"base": base, "new": new}).json() for path in ("/compare/short", "/compare")
    )
    return short["comparison"], whole, short["is_whole"]


def test_a_small_run_and_its_comparison_come_whole(service):
    run = service.upload(trace_of(TRAINING))["id"]
    report = service.owner.get(f"/runs/{run}/report").json()
    assert service.owner.get(f"/runs/{run}/report/short").json() == {"report": report, "shortened": []}
    short, whole, is_whole = compared(service, run, run)
    assert (short, is_whole) == (whole, True)


def test_every_part_that_is_shortened_is_named_and_comes_whole_on_request(service, everything):
    whole = service.owner.get(f"/runs/{everything}/report").json()
    short = service.owner.get(f"/runs/{everything}/report/short").json()
    assert {name for name in whole if whole[name] != short["report"][name]} == set(short["shortened"])
    assert {"ops", "op_rest", "modules", "flame", "memory"} <= set(short["shortened"])
    assert short["report"]["ops"][:KEPT_ROWS] == whole["ops"][:KEPT_ROWS]
    assert len(short["report"]["ops"]) <= KEPT_ROWS + 1
    again = service.owner.get(f"/runs/{everything}/report/short", params={"whole": short["shortened"]}).json()
    assert again == {"report": whole, "shortened": []}
    assert service.owner.get(f"/runs/{everything}/report/short", params={"whole": "nothing"}).status_code == 422


def test_the_costliest_backward_is_kept_however_low_its_row_ranks(service):
    events, end_us = huge.name_events(ROWS, kernels=False)
    events.append(huge.span("aten::small", end_us, 1, **{"Sequence number": 1, "Fwd thread id": 0}))
    node = f"{huge.NODE_WRAPPER_PREFIX}SmallBackward"
    events.append(huge.span(node, end_us + 2, 1, **{"Sequence number": 1, "Fwd thread id": 1}))
    run = service.upload(huge.packed(events, end_us + 4))["id"]
    ops = service.owner.get(f"/runs/{run}/report/short").json()["report"]["ops"]
    assert (len(ops), ops[-1]["name"], ops[-1]["backward_us"]) == (KEPT_ROWS + 1, "aten::small", 1)


def test_a_short_comparison_has_the_verdict_and_significant_rows_of_the_whole_and_adds_up(service):
    base = service.upload(on_lines(same=20_000, grown=5_000), name="base")["id"]
    new = service.upload(on_lines(1.5, same=20_000, grown=15_000, added=1_000), name="new")["id"]
    short, whole, is_whole = compared(service, base, new)
    assert not is_whole
    for key in ("verdict", "ratio", "interval", "machine", "common_ratio", "phases"):
        assert short[key] == whole[key]
    for table in ("lines", "ops", "shapes"):
        ours, theirs = (
            [{key: row.get(key) for key in SHOWN} for row in one[table] if row["significant"]] for one in (short, whole)
        )
        assert ours == theirs != []
        assert len(short[table]) < len(whole[table]) / 2
    for table, rest in (("lines", "rest"), ("ops", "op_rest")):
        for side in ("base", "new"):
            us = sum(row[f"{side}_us"] for row in short[table] + short[rest])
            assert us == pytest.approx(short[side]["profiled_us"], abs=0.01)


def test_a_row_that_one_short_run_left_out_is_never_called_added_or_removed(service, everything):
    other = service.upload(huge.many_of_everything(ROWS + 50))["id"]
    short, whole, _ = compared(service, everything, other)
    for table, key in (("ops", "name"), ("modules", "path")):
        changes = {row[key]: row["change"] for row in whole[table]}
        assert short[table]
        assert all(row["change"] == changes[row[key]] for row in short[table])
