"""Checks the timeline, stored in very small blocks, against plain loops over all its spans."""

import io
import json
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backspan.analysis.attribution.build import attribute
from backspan.pipeline import build_report
from backspan.server.runs.event_store import StoredBlocks, write_timeline
from backspan.timeline import search
from backspan.timeline.build import build_timeline
from backspan.timeline.chrome import chrome_trace
from backspan.timeline.model import BUCKETS_PER_TILE
from backspan.timeline.relations import described, relate
from backspan.timeline.summary import summarise
from backspan.timeline.tiles import cut_tile
from support.flames import frames_of
from support.jumbles import recordings, small
from support.pictures import recording_of
from support.recordings import load
from support.reports import lines_with_ops

few = settings(max_examples=40)
PICTURE = """
    main  [step...............................................................]
    main   [linear....................] [sum #2]
    main    [mul #1..................]
    main     [launch @1][launch @2]
    other                                       [<Sum #2] [<Mul #1...........]
    other                                                   [launch @3]
    gpu          [first @1] [second @2.....]                     [third @3]
"""


def stored(recording, block_spans=2):
    write_timeline(timeline := build_timeline(attribute(recording)), file := io.BytesIO(), block_spans)
    blocks = StoredBlocks(file)
    return blocks, described(blocks.by_id(range(len(timeline.spans))), blocks.texts)


def by_brute_force(spans, level, index):
    start, end = (index * BUCKETS_PER_TILE) << level, ((index + 1) * BUCKETS_PER_TILE) << level
    cells = defaultdict(list)
    for span in spans:
        if span.start_ns < end and (span.end_ns > start or span.start_ns >= start):
            cells[span.row, max((span.start_ns - start) >> level, -1)].append(span)
    return [
        (
            max(held, key=lambda span: span.end_ns - (span.start_ns if bucket >= 0 else 0)).id,
            len(held),
            sum(span.end_ns - span.start_ns for span in held),
        )
        for (_, bucket), held in sorted(cells.items())
    ]


@pytest.mark.slow
@given(recordings, st.integers(3, 12), small, st.sampled_from([1, 3, 100]))
def test_a_tile_has_each_buckets_longest_span_count_and_busy_time(recording, level, index, block_spans):
    blocks, spans = stored(recording, block_spans)
    query = search.Query(blocks, "name:aten::mul")
    # A search skips an op that lies directly inside one of the same name.
    named = [span for span, found in zip(spans, query(blocks.by_id(range(len(spans)))), strict=True) if found]
    assert {span.name for span in named} == {"aten::mul"}
    for wanted, only in ((spans, None), (named, query)):
        tile = cut_tile(blocks, level, index, only)
        assert list(zip(tile.id, tile.count, tile.busy_ns, strict=True)) == by_brute_force(wanted, level, index)


@pytest.mark.slow
@few
@given(recordings)
def test_every_event_is_a_span_that_stands_alone_when_zoomed_in(recording):
    blocks, spans = stored(recording)
    is_event = blocks.layout.rows_of("ops", "device", "annotations")
    assert sum(is_event[span.row] for span in spans) == len(recording.events)
    for span in spans:
        assert span.start_ns <= blocks.layout.duration_ns
        tile = cut_tile(blocks, 0, span.start_ns // BUCKETS_PER_TILE)
        assert tile.count[tile.id == span.id].tolist() == [1]


@pytest.mark.slow
@few
@given(recordings, st.booleans())
def test_next_and_previous_visit_every_match_once_and_go_round(recording, is_backwards):
    blocks, spans = stored(recording)
    query, on_path = search.Query(blocks, "name:aten::mul"), blocks.layout.rows_of("path")
    expected = [one.id for one in spans if one.name == "aten::mul" and not on_path[one.row]]
    counts, at, visited = search.count_matches(blocks, query), -1, []
    for _ in range(len(expected) + 1):
        found = search.next_match(blocks, query, counts, at, is_backwards)
        assert (found.count, expected[found.position]) == (len(expected), found.id)
        visited.append(at := found.id)
    expected = expected[::-1] if is_backwards else expected
    assert visited == [*expected, expected[0]]


@few
@given(recordings, st.integers(0, 50_000), st.integers(1, 50_000))
def test_a_range_counts_only_the_part_of_each_kernel_that_lies_in_it(recording, from_ns, length_ns):
    blocks, spans = stored(recording)
    to_ns, on_device, expected = from_ns + length_ns, blocks.layout.rows_of("device"), Counter()
    for span in (span for span in spans if on_device[span.row]):
        expected[span.name] += max(min(span.end_ns, to_ns) - max(span.start_ns, from_ns), 0)
    rows = [row for row in summarise(blocks, from_ns, to_ns) if row.kind == "device"]
    assert +Counter({row.name: row.total_ns for row in rows}) == +expected


@few
@given(recordings)
def test_an_export_has_every_span_and_none_that_partly_overlaps_another_in_its_thread(recording):
    blocks, spans = stored(recording)
    events = json.loads(b"".join(chrome_trace(blocks, "run", 0, 10**9)))["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [(one["name"], round(one["ts"] * 1000)) for one in slices] == [(span.name, span.start_ns) for span in spans]
    for index, one in enumerate(slices):
        for later in (other for other in slices[index:] if other["tid"] == one["tid"]):
            end_ns, later_end_ns = (round((it["ts"] + it["dur"]) * 1000) for it in (one, later))
            assert not round(later["ts"] * 1000) < end_ns < later_end_ns


def test_a_span_leads_to_its_other_half_and_its_kernels():
    blocks, spans = stored(recording_of(PICTURE), block_spans=4)
    on_path = blocks.layout.rows_of("path")

    def links(name):
        found = relate(blocks, next(span.id for span in spans if span.name == name and not on_path[span.row]))
        return found.counterpart.name, found.work_ns, {(one.source.name, one.target.name) for one in found.arrows}

    pair = ("aten::mul", "Mul")
    assert links("aten::mul") == ("Mul", 26_000, {pair, ("aten::mul", "first"), ("aten::mul", "second")})
    assert links("aten::linear") == ("Mul", 26_000, {pair, ("aten::linear", "first"), ("aten::linear", "second")})
    assert links("Mul") == ("aten::mul", 10_000, {pair, ("Mul", "third")})
    assert links("third") == ("aten::mul", None, {pair, ("launch", "third")})
    flows = [one for one in json.loads(b"".join(chrome_trace(blocks, "", 0, 10**9)))["traceEvents"] if "id" in one]
    assert Counter(Counter(one["id"] for one in flows).values()) == {2: 5}


def test_a_node_from_before_the_recording_is_not_paired_with_the_op_whose_labels_it_borrows():
    picture = """
        main  [step..................................]
        main   [mul #3] [<Mul #3] [<Mul #1.........]
    """
    flow = {"cat": "fwdbwd", "name": "fwdbwd", "id": 1, "pid": 1, "tid": "main"}
    recording = recording_of(picture, [{**flow, "ph": "s", "ts": 1_000_007}, {**flow, "ph": "f", "ts": 1_000_016}])
    recording.step_sequences = np.array([2, 4])
    blocks, spans = stored(recording)
    op, own, _, earlier, _ = (span for span in spans if span.op == "aten::mul")
    assert [relate(blocks, span.id).counterpart for span in (op, own, earlier)] == [own, op, None]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("op:aten::mul", ["aten::mul", "first", "second", "Mul", "third"]),
        ("op:aten::mul & name:third", ["third"]),
        ("name:Mul", ["Mul"]),
        ("sum", ["aten::sum", "Sum"]),
        ("op:aten::mu", []),
        ("SEC_OND", ["second"]),
        (".*", []),
    ],
)
def test_a_search_finds_an_op_with_its_node_and_kernels_but_not_what_runs_inside_it(text, names):
    blocks, spans = stored(recording_of(PICTURE))
    is_found = search.Query(blocks, text)(blocks.by_id(range(len(spans))))
    assert [span.name for span, found in zip(spans, is_found, strict=True) if found] == names


def test_a_search_for_a_function_finds_the_call_of_one_that_only_calls_others():
    frames = frames_of("main  [outer......................]\nmain   [inner....................]")
    blocks, spans = stored(recording_of(PICTURE, frames))

    def found(text):
        is_found = search.Query(blocks, text)(blocks.by_id(range(len(spans))))
        return [span.name for span, found in zip(spans, is_found, strict=True) if found]

    assert found("function:outer") == ["model.py(1): outer"]
    assert {"model.py(1): inner", "aten::mul", "Mul"} <= set(found("function:inner"))
    assert found("function:first") == []


@pytest.mark.slow
def test_a_real_captures_timeline_agrees_with_its_report(run_file):
    recording = load(run_file)
    report, (blocks, _) = build_report(recording), stored(recording, 1000)
    steps = zip(blocks.layout.step_start_ns, blocks.layout.step_end_ns, strict=True)
    rows = [row for step in steps for row in summarise(blocks, *step)]

    def mean_us(kind, name):
        return sum(row.self_ns for row in rows if (row.kind, row.name) == (kind, name)) / report.steps.count / 1000

    for phase in report.phases:
        assert mean_us("phases", phase.name) == pytest.approx(phase.us, abs=0.01)
    addmm = next(row for row in report.self_times if row.name == "aten::addmm")
    assert mean_us("ops", addmm.name) == pytest.approx(addmm.self_host_us, abs=0.01)
    wanted = [f"line:{row.file}:{row.line}" for row in lines_with_ops(report)] + [
        f"op:{row.name}" for row in report.ops
    ]
    wanted += [f"module:{row.root}.{row.path}".rstrip(".") for row in report.modules]
    assert [text for text in wanted if not sum(search.count_matches(blocks, search.Query(blocks, text)))] == []


@pytest.mark.slow
def test_a_memory_counter_keeps_its_peak_at_any_zoom(run_file):
    recording = load(run_file)
    write_timeline(build_timeline(attribute(recording).detailed), file := io.BytesIO(), 200)
    blocks = StoredBlocks(file)
    assert cut_tile(blocks, 30, 0).peak.max() == build_report(recording).memory[0].peak_bytes
