"""Tests of the limits on a report's size. They lower the limits, so that small inputs reach them."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from backspan.analysis import sums
from backspan.analysis.attribution.build import attribute
from backspan.analysis.limits import budget, manifest_fields, refusals
from backspan.analysis.limits.remainders import FOLDED, is_remainder
from backspan.combine import ranks, repeats
from backspan.comparison import build as comparing
from backspan.comparison import rows as compared_rows
from backspan.comparison.build import ComparedRun, build_comparison
from backspan.errors import LimitError
from backspan.model.notices import MOST_WARNINGS
from backspan.model.report import Report
from backspan.model.text import MAX_TEXT_CHARS
from backspan.pipeline import read_reports
from backspan.timeline import limits, outlines, summary, tiles
from backspan.timeline.blocks import BlocksInMemory
from backspan.timeline.build import build_timeline
from support import huge
from support.archives import zip_of
from support.recordings import read_stock_trace
from support.reports import row, tables_of

TABLES = ("lines", "functions", "ops", "op_rest", "shapes", "kernels", "self_times", "flop_ops", "collectives")


@pytest.fixture
def read(tmp_path):
    def reports(content):
        (tmp_path / "input").write_bytes(content)
        return read_reports([tmp_path / "input"])

    return reports


@pytest.fixture
def few_rows(monkeypatch):
    monkeypatch.setattr(budget, "MOST_ROWS", 20)


def sums_of(report):
    def both(rows):
        return sum(one.forward_us + one.backward_us for one in rows)

    def own(rows):
        return sum(one.self_forward_us + one.self_backward_us for one in rows)

    def named(rows):
        return sum(one.us for one in rows)

    return {
        "lines": both(report.lines) + named(report.rest),
        "functions": both(report.functions) + named(report.function_rest),
        "ops": both(report.ops) + named(report.op_rest),
        "shapes": both(report.shapes) + named(report.op_rest),
        "modules": own(report.modules) + named(report.module_rest),
        "outermost modules": both(one for one in report.modules if not one.path) + named(report.module_rest),
        "ranges": own(report.ranges) + named(report.range_rest),
        "outermost ranges": both(one for one in report.ranges if not one.within) + named(report.range_rest),
    }


def assert_whole(report):
    found = sums_of(report)
    assert found == pytest.approx(dict.fromkeys(found, report.steps.mean_us), rel=1e-5)
    assert msgspec.json.decode(msgspec.json.encode(report), type=Report).steps == report.steps


def unlinked_sums(report):
    return [
        sum(one.us for one in report.kernels),
        sum(one.self_host_us for one in report.self_times),
        sum(one.forward.flops for one in report.flop_ops),
        sum(one.us for one in report.collectives),
        *(sum(one.bytes for one in held) for pool in report.memory for held in tables_of(pool.at_peak)),
        *(
            sum(node.forward_us for node in tree if node.parent is None)
            for tree in (report.flame.modules, report.flame.stacks)
        ),
    ]


@pytest.mark.parametrize(
    "content",
    [huge.many_names(100, 2), huge.many_of_everything(100, 2), huge.many_lines(100), huge.julia_tree(100)],
    ids=["kernels", "everything", "lines", "julia"],
)
def test_folded_tables_are_short_and_still_add_up(read, monkeypatch, content):
    (whole,) = read(content)
    monkeypatch.setattr(budget, "MOST_ROWS", 20)
    (report,) = read(content)
    held = [rows or [] for pool in report.memory for rows in vars(pool.at_peak).values()]
    lists = [*(getattr(report, name) for name in (*TABLES, "modules", "ranges")), report.flame.stacks, *held]
    # In a tree each row may have a remainder below it, and the top level has one too.
    assert 20 <= max(map(len, lists)) <= 41
    assert_whole(report)
    assert unlinked_sums(report) == pytest.approx(unlinked_sums(whole), rel=1e-5)
    assert (report.findings, report.totals, report.flops) == (whole.findings, whole.totals, whole.flops)
    assert report.warnings[:-1] == whole.warnings
    assert "80 of " in report.warnings[-1] or "81 of " in report.warnings[-1]


def test_the_costliest_row_is_kept_wherever_it_was_recorded(read, few_rows):
    (report,) = read(huge.many_names(100, costly=99))
    assert (report.ops[0].name, report.shapes[0].op, report.kernels[0].name) == (
        "aten::op99",
        "aten::op99",
        "kernel_op99",
    )
    assert report.kernels[-1].name == FOLDED
    assert row(report.op_rest, name=f"{FOLDED}, forward").steps_us == [report.kernels[-1].us]


@pytest.mark.parametrize("category", ["user_annotation", "python_function"])
def test_a_folded_tree_keeps_the_ancestors_of_its_rows(read, few_rows, category):
    (report,) = read(huge.deep_tree(category, 5, 50))
    paths = [(*one.within, one.name) for one in report.ranges]
    paths += [(one.root, *filter(None, one.path.split("."))) for one in report.modules]
    assert len(paths) == 21
    assert all(len(path) == 1 or path[:-1] in paths[:at] for at, path in enumerate(paths))
    assert paths[-1] == (*(f"Level_{at}" for at in range(5)), FOLDED)
    assert_whole(report)


def test_long_names_are_cut_and_stay_apart_and_use_up_the_size(read, monkeypatch):
    monkeypatch.setattr(budget, "MOST_ROW_BYTES", 400_000)
    (report,) = read(huge.many_names(30, prefix="x" * 20_000))
    assert len({one.name for one in report.ops}) == len(report.ops) > 1
    assert {len(one.name) for one in report.ops} == {MAX_TEXT_CHARS}
    assert len(msgspec.json.encode(report)) < 420_000
    assert_whole(report)


def test_only_the_costliest_rows_keep_their_steps(read, monkeypatch):
    monkeypatch.setattr(budget, "MOST_STEP_VALUES", 2000)
    (report,) = read(huge.many_names(100, steps=50, kernels=False, costly=0))
    assert (len(report.ops), len(report.ops[0].forward_steps_us), report.ops[-1].forward_steps_us) == (100, 50, [])
    assert sum(2 * len(one.forward_steps_us) for one in (*report.ops, *report.shapes)) <= 2000
    assert {len(phase.steps_us) for phase in report.phases} == {50}


def test_a_remainder_with_no_steps_does_not_list_its_mean_as_one(read, monkeypatch):
    monkeypatch.setattr(sums, "MOST_CELLS", 10)
    (report,) = read(huge.many_of_everything(10, steps=2))
    assert row(report.op_rest, name="Node0 (no recorded forward op)").steps_us == []


def test_ranks_share_one_size(read, monkeypatch):
    monkeypatch.setattr(budget, "MOST_ROW_BYTES", 110_000)
    monkeypatch.setattr(budget, "FULL_REPORTS", 1)
    monkeypatch.setattr(ranks, "_MOST_STEPS", 5)
    trace = huge.many_names(100, steps=2)
    (alone,), together = read(trace), read(zip_of({f"rank{rank}.json": trace for rank in range(4)}))
    assert len(alone.ops) == 100
    assert all(10 < len(report.ops) < 40 for report in together)
    assert [phase.steps_us for phase in together[0].ranks[0].phases] == [[]] * 5
    assert len(together[0].phases[0].steps_us) == 2


def test_pooled_repeats_are_folded_again(read, few_rows):
    reports = [read(huge.many_names(50, prefix=prefix))[0] for prefix in "abc"]
    pooled = repeats.pool(reports, [0] * 3)
    assert (len(pooled.ops), len(pooled.kernels), sum(map(is_remainder, pooled.kernels))) == (20, 21, 1)
    assert_whole(pooled)
    assert sum(one.us for one in pooled.kernels) == pytest.approx(sum(one.us for one in reports[0].kernels), rel=1e-4)


def test_pooling_does_not_take_a_dropped_list_for_zeros(read):
    (first,), (second,) = (read(huge.many_names(2, kernels=False)) for _ in range(2))
    second.ops[0].forward_steps_us = []
    assert [len(one.forward_steps_us) for one in repeats.pool([first, second], [0, 0]).ops] == [0, 2]


def test_pooled_repeats_list_the_files_that_any_wrote(read):
    def written(*each):
        (report,) = read(huge.many_names(2))
        reports = [replace(report, provenance=replace(report.provenance, written_files=files)) for files in each]
        return repeats.pool(reports, [0] * len(each)).provenance.written_files

    assert written(["a", "b"], None, ["b", "c"]) == ["a", "b", "c"]
    assert (written(None, None), written(None, [])) == (None, [])


def test_the_lists_of_a_manifest_are_cut_with_a_warning(read, monkeypatch):
    monkeypatch.setattr(manifest_fields, "MOST_FINGERPRINT_BYTES", 1000)
    many = [f"entry {at}" for at in range(11_000)]
    tensor = {"name": "w", "shape": [1], "value": [0] * 3, "norm": 0, "sums": [0] * 16}
    fingerprint = {"precision": "float32", "loss": 1, "generators": "", "scaled": False, "tensors": [tensor] * 20}
    content = huge.run_file(
        warnings=["x" * 50_000, *many],
        written_files=many,
        packages=many,
        environment=dict.fromkeys(many, ""),
        hardware="x" * 50_000,
        fingerprint=fingerprint,
        rank={"unprofiled_us": [1] * 100_000 + [9] * 100_001},
    )
    (report,) = read(content)
    origin = report.provenance
    assert list(map(len, (origin.written_files, origin.packages, origin.environment))) == [10_000, 10_000, 200]
    assert (len(origin.hardware), len(report.warnings[0]), report.fingerprint) == (4096, 2000, None)
    assert (len(report.steps.unprofiled_us), report.steps.unprofiled_median_us) == (100_000, 9)
    assert len(report.warnings) == MOST_WARNINGS + 5


def test_a_long_line_of_source_is_cut_in_its_row(read):
    (plain,) = read(huge.run_file())
    text = ("x" * 20_000 + "\n") * max(one.line for one in plain.lines)
    (report,) = read(huge.run_file({"long": text}, sources={plain.lines[0].file: "long"}))
    assert len(report.lines[0].source) == MAX_TEXT_CHARS


@pytest.mark.parametrize(
    ("limit", "content", "cause"),
    [
        ("MAX_STEPS", huge.many_names(30, steps=21), "20 steps"),
        ("MAX_RUN_STEPS", huge.many_names(30, steps=21), "20 steps over all"),
        ("MAX_DISTINCT_ROWS", huge.many_names(21), "20 distinct rows"),
        ("MAX_DEVICES", huge.many_devices(21), "20 devices"),
        ("MAX_DEVICE_STEPS", huge.many_devices(3, steps=7), "devices times its steps"),
        ("MAX_RANGE_PATH_NAMES", huge.deep_tree("user_annotation", 5, 5), "paths of its ranges"),
        ("MAX_MODULE_PATH_CHARS", huge.deep_tree("python_function", 5, 5), "paths of its modules"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_folded_is_refused_with_its_limit(read, monkeypatch, limit, content, cause):
    monkeypatch.setattr(refusals, limit, 20)
    with pytest.raises(LimitError, match=cause):
        read(content)


def test_a_report_that_stays_too_large_is_refused(read, monkeypatch):
    monkeypatch.setattr(budget, "MAX_REPORT_BYTES", 500_000)
    with pytest.raises(LimitError, match=r"0\.5 MB"):
        read(huge.run_file(command=["x" * 600_000]))


def compared(base, new):
    comparison = build_comparison(ComparedRun("base", base), ComparedRun("new", new))
    for side, report in (("base_us", base), ("new_us", new)):
        total_us = sum(getattr(one, side) for one in (*comparison.ops, *comparison.op_rest))
        assert total_us == pytest.approx(report.steps.mean_us)
    return comparison


def test_a_row_that_the_other_run_folded_is_neither_added_nor_removed(read, monkeypatch):
    (whole,) = read(huge.many_names(100))
    monkeypatch.setattr(budget, "MOST_ROWS", 20)
    (folded,) = read(huge.many_names(100))
    for comparison in (compared(whole, folded), compared(folded, whole)):
        rows = [*comparison.ops, *comparison.shapes, *comparison.kernels]
        assert {one.change for one in rows} == {"none"}
        assert {one.delta_us for one in comparison.op_rest} == {0}
        assert "80 of ops" in comparison.warnings[-1]


def test_a_large_cost_shows_even_if_the_other_run_folded_its_row(read, few_rows):
    (base,), (new,) = read(huge.many_names(100)), read(huge.many_names(100, costly=0))
    first = compared(base, new).ops[0]
    assert (first.name, first.change, first.significant, first.base_calls) == ("aten::op0", "cost", True, None)


def test_a_comparison_lists_the_rows_that_changed_most(read, monkeypatch):
    monkeypatch.setattr(compared_rows, "MOST_ROWS", 10)
    (base,), (new,) = read(huge.many_names(50)), read(huge.many_names(50, prefix="new", costly=7))
    comparison = compared(base, new)
    assert (len(comparison.ops), len(comparison.kernels)) == (10, 10)
    assert (comparison.ops[0].name, comparison.ops[0].change) == ("aten::new7", "added")


def test_source_past_the_limit_is_not_set_side_by_side(read, monkeypatch):
    monkeypatch.setattr(comparing, "MOST_SOURCE_LINES", 10)
    (report,) = read(huge.many_lines(3))

    def compare(lines):
        subject = ComparedRun("run", report, {"a.py": "x\n" * lines})
        return build_comparison(subject, subject)

    assert (len(compare(10).files), compare(11).files) == (1, [])
    assert {one.change for one in compare(11).lines} == {"none"}


def timeline_of(content):
    return build_timeline(attribute(read_stock_trace(content)))


def test_a_timeline_keeps_every_span_and_the_texts_of_the_costliest(monkeypatch):
    content = huge.many_names(100, costly=99)
    whole = timeline_of(content)
    monkeypatch.setattr(limits, "MOST_TEXTS", 30)
    timeline = timeline_of(content)
    names, whole_names = (np.array(one.texts)[one.spans.name] for one in (timeline, whole))
    assert len(timeline.texts) == 30
    assert ((names == whole_names) | (names == FOLDED)).all()
    assert {"aten::op99", "kernel_op99", "Step 1"} <= set(names)


def test_a_timeline_of_deep_threads_has_a_bounded_number_of_rows(monkeypatch):
    monkeypatch.setattr(limits, "MOST_ROWS", 22)
    timeline = timeline_of(huge.many_threads(5, depth=10))
    assert [track.rows for track in timeline.layout.tracks] == [1, 1, 4, 4, 4, 4, 4]
    assert np.bincount(timeline.layout.track_of_row()[timeline.spans.row])[2:].tolist() == [10] * 5


def test_modules_are_outlined_only_to_a_depth():
    tracks = timeline_of(huge.deep_tree("python_function", 40, 2)).layout.tracks
    assert row(tracks, kind="modules").rows == outlines.MOST_MODULE_DEPTH


def test_a_tile_of_many_threads_gets_wider_buckets(monkeypatch):
    monkeypatch.setattr(tiles, "MOST_ENTRIES", 100)
    timeline = timeline_of(huge.many_threads(20, spans_each=50))
    for block_spans in (64, 4096):
        tile = tiles.cut_tile(BlocksInMemory(timeline, block_spans), 10, 0)
        assert len(tile) <= 100
        assert tile.count.sum() == len(timeline.spans)


def test_a_summary_adds_up_the_names_that_it_does_not_list(monkeypatch):
    monkeypatch.setattr(summary, "MOST_ROWS", 10)
    rows = summary.summarise(BlocksInMemory(timeline_of(huge.many_names(50))), 0, 10**9)
    kernels = [one for one in rows if one.kind == "device"]
    assert (len(kernels), kernels[-1].name, kernels[-1].count) == (11, FOLDED, 40)


def test_many_memory_pools_share_the_points_of_their_curves(read):
    def allocation(device, at):
        block = {"Bytes": 1, "Device Type": 1, "Device Id": device}
        return {**huge.span("[memory]", at, 0, **block), "ph": "i"}

    events = [allocation(device, at) for device in range(256) for at in range(230)]
    (report,) = read(json.dumps([huge.span("aten::mul", 0, 300), *events]).encode())
    assert max(len(pool.time_us) for pool in report.memory) <= 225
    assert {pool.peak_bytes for pool in report.memory} == {230}
