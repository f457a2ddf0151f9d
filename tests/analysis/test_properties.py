"""The vectorised algorithms against plain loops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from backspan.analysis.attribution import attribute
from backspan.analysis.labels import align
from backspan.analysis.nesting import Forest
from backspan.analysis.report import build_report
from backspan.analysis.timeline import BUCKETS_PER_TILE, TileCutter, build_timeline
from backspan.recording import NODE_WRAPPER_PREFIX
from support.pictures import recording_of
from support.reports import assert_adds_up

SPECIES = [
    ("cpu_op", "aten::mul"),
    ("cpu_op", "Custom"),
    ("cpu_op", NODE_WRAPPER_PREFIX + "MulBackward0"),
    ("cpu_op", NODE_WRAPPER_PREFIX + "CopySlices"),
    ("cuda_runtime", "launch"),
    ("kernel", "gemm"),
    ("user_annotation", "mine"),
    ("user_annotation", "ProfilerStep#1"),
    ("user_annotation", "Optimizer.step#SGD.step"),
    ("user_annotation", "enumerate(DataLoader)#next"),
]
small = st.integers(0, 3)
events = st.builds(
    lambda species, tid, ts, dur, number: {
        **dict(zip(("cat", "name"), species, strict=True)),
        "ph": "X",
        "pid": 0,
        "tid": tid,
        "ts": 1_000_000 + ts,
        "dur": dur,
        "args": {"Sequence number": number, "correlation": number},
    },
    st.sampled_from(SPECIES),
    st.integers(0, 1),
    st.integers(0, 60),
    st.integers(0, 40),
    small,
)
recordings = st.lists(events, max_size=25).map(lambda extra: recording_of("main [mul]", extra))


@given(recordings)
def test_any_jumble_of_events_adds_up(recording):
    assert_adds_up(build_report(recording))


@given(recordings)
def test_a_parent_is_the_last_earlier_event_that_contains_its_child(recording):
    events = recording.events
    expected = [
        max(
            (j for j in range(i) if events.lane[j] == events.lane[i] and events.end_ns[j] >= events.end_ns[i]),
            default=-1,
        )
        for i in range(len(events))
    ]
    assert Forest(events, np.ones(len(events), bool)).parent.tolist() == expected


@given(recordings, st.integers(3, 9), small)
def test_a_tile_has_each_buckets_longest_span_count_and_busy_time(recording, level, index):
    spans = build_timeline(attribute(recording)).spans
    start, end = (index * BUCKETS_PER_TILE) << level, ((index + 1) * BUCKETS_PER_TILE) << level
    cells = {}
    for row, begins, ends in zip(spans.row, spans.start_ns, spans.end_ns, strict=True):
        if begins < end and (ends > start or begins >= start):
            cells.setdefault((row, max(begins - start, 0) >> level), []).append(ends - begins)
    buckets = TileCutter(spans).cut(level, index)
    longest = (spans.end_ns - spans.start_ns)[buckets.span]
    found = list(zip(spans.row[buckets.span], longest, buckets.count, buckets.busy_ns, strict=True))
    assert found == [(row, max(lengths), len(lengths), sum(lengths)) for (row, _), lengths in sorted(cells.items())]


@given(st.lists(small), st.lists(small))
def test_alignment_pairs_equal_tokens_in_order(these, those):
    place = align(np.array(these, np.int64), np.array(those, np.int64))
    paired = place[place >= 0].tolist()
    assert paired == sorted(set(paired))
    assert all(those[there] == token for token, there in zip(these, place, strict=True) if there >= 0)
    assert (len(paired) == len(these) == len(those)) == (these == those)
