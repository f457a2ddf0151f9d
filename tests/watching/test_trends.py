"""The findings over a whole job, on simulated steps."""

import pickle

import pytest

from backspan.model.watch import CodePlace
from backspan.trends.job import SeenRank, plan_capture, summarise
from backspan.trends.observations import Batch, Growth
from backspan.trends.tracker import Tracker
from support.watched import BACKWARD, FORWARD, MIB, UPDATE, at, status_of, tracked, usual


def found(tracker, growths=()):
    return [(one.kind, one.line) for one in tracker.diagnose(list(growths))[0] if one.severity != "info"]


def with_extra(is_due, *parts, us=10_000):
    return lambda step, generator: usual(us) + (list(parts) if is_due(step, generator) else [])


def noisy(parts, generator, chance=0.03):
    """Other load takes the core away, from each line in proportion to its time."""
    return [
        (stack, us + generator.expovariate(1 / 60_000) * (generator.random() < chance * us / 4000))
        for stack, us in parts
    ]


@pytest.mark.parametrize(
    ("parts", "line", "advice"),
    [
        ([(at(20), 400_000)], 20, "less often"),
        ([(FORWARD, 400_000)], 3, "less often"),
        ([(at(20, 30, activity="saving"), 300_000), (at(20, 31), 10_000)], 30, "async_save"),
        ([(at(9, activity="loader"), 200_000)], 9, "persistent_workers"),
        ([(at(20, 40, 3), 300_000), (at(20, 41), 20_000)], 40, "less often"),
        ([(at(20, 40), 200_000), (at(20, 41), 200_000)], 20, "less often"),
        ([(at(10, 3, activity="gc"), 200_000)], None, "gc.freeze"),
    ],
    ids=["sleep", "inside an op", "checkpoint", "loader", "evaluation", "spread over a function", "collector"],
)
def test_a_periodic_stall_is_found_at_its_line(parts, line, advice):
    (finding,), _ = tracked(1000, with_extra(lambda step, _: step % 50 == 40, *parts)).diagnose([])
    assert (finding.kind, finding.line, advice in finding.advice) == ("periodic_stall", line, True)
    assert "One step in 50 " in finding.title
    assert finding.recoverable_us == pytest.approx(sum(us for _, us in parts) / 50, rel=0.1)


def test_two_stalls_that_sometimes_share_a_step_are_told_apart():
    def parts(step, generator):
        return usual() + [(at(20), 200_000)] * (step % 50 == 49) + [(at(21), 600_000)] * (step % 200 == 199)

    titles = {one.line: one.title.partition(" stalls")[0] for one in tracked(2000, parts).diagnose([])[0]}
    assert titles == {20: "One step in 50", 21: "One step in 200"}


def test_a_stall_that_is_shorter_than_the_time_between_samples_is_found():
    tracker = tracked(5000, with_extra(lambda step, _: step % 10 == 0, (at(20), 15_000), us=2000))
    (finding,), _ = tracker.diagnose([])
    assert (finding.line, "One step in 10 " in finding.title) == (20, True)
    assert finding.recoverable_us == pytest.approx(1500, rel=0.2)


def test_a_stall_with_no_fixed_period_is_found_on_a_line_that_is_usually_idle():
    tracker = tracked(2000, with_extra(lambda _, generator: generator.random() < 0.01, (at(9), 300_000)))
    assert found(tracker) == [("periodic_stall", 9)]


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_no_finding_and_hides_none(seed):
    options = {"queued": lambda step: 0.3, "seed": seed}
    assert found(tracked(2000, lambda step, generator: noisy(usual(), generator), **options)) == []
    stalling = with_extra(lambda step, _: step % 50 == 40, (FORWARD, 400_000))
    tracker = tracked(2000, lambda step, it: noisy(stalling(step, it)[:3], it) + stalling(step, it)[3:], **options)
    assert found(tracker) == [("periodic_stall", 3)]


@pytest.mark.parametrize(
    "parts",
    [
        lambda step, generator: usual(),
        lambda step, generator: usual(generator.lognormvariate(10, 0.7)),
        with_extra(lambda step, _: step in (1, 3, 6, 12, 20), (at(10, 5, activity="compiling"), 3e6)),
        lambda step, generator: usual(30_000 if step < 200 else 10_000),
        with_extra(lambda step, _: step == 700, (at(20), 5e6)),
        with_extra(lambda step, _: step % 200 == 0, (at(20), 40_000)),
        with_extra(lambda step, _: step % 8 == 0, (UPDATE, 30_000)),
    ],
    ids=["steady", "uneven batches", "compiling", "slow start", "one pause", "cheap logging", "accumulation"],
)
def test_a_healthy_job_has_no_finding_and_no_slowdown(parts):
    tracker = tracked(3000, parts)
    assert (tracker.diagnose([]), list(tracker.detector.slowdowns)) == (([], []), [])


def test_a_step_that_drifts_is_found_at_the_line_that_grows():
    assert found(tracked(2000, lambda step, _: [*usual(), (at(20), 5 * step)])) == [("step_drift", 20)]


def test_a_sudden_slowdown_late_in_a_job_is_noted_once_with_its_step_and_line():
    tracker = tracked(10_500, with_extra(lambda step, _: step >= 10_000, (at(20), 30_000)))
    (slowdown,) = tracker.detector.slowdowns
    assert (abs(slowdown.step - 10_000) < 200, slowdown.place.line) == (True, 20)
    assert slowdown.after_us / slowdown.before_us == pytest.approx(4, rel=0.1)
    assert found(tracker) == [("step_drift", 20)]


def test_a_slowdown_from_other_load_is_a_warning_and_no_finding():
    tracker = tracked(
        2000, lambda step, _: usual(10_000 * (1 + (step > 1000))), queued=lambda step: 0.5 * (step > 1000)
    )
    findings, (warning,) = tracker.diagnose([])
    assert (findings, list(tracker.detector.slowdowns), "other load" in warning) == ([], [], True)


@pytest.mark.parametrize(
    ("resident", "item_bytes", "expected"),
    [
        (lambda step: 500 * MIB + 100_000 * step, 100_000, [("memory_leak", 13)]),
        (lambda step: 500 * MIB + 100_000 * step, 32, [("memory_leak", None)]),
        (lambda step: 500 * MIB + 100_000 * min(step, 900), 100_000, []),
        (lambda step: 500 * MIB + 500_000 * (step % 150), 500_000, []),
        (lambda step: 500 * MIB + 300 * MIB * (step > 1000), 32, []),
    ],
    ids=["leak", "leak elsewhere", "buffer that fills", "cleared each epoch", "one jump"],
)
def test_only_memory_that_keeps_growing_is_a_leak(resident, item_bytes, expected):
    growth = Growth("history", [CodePlace("train.py", 13, "main")], item_bytes)
    assert found(tracked(2000, lambda step, _: usual(), resident=resident), [growth]) == expected


def ranks_of(extra_us, count=4):
    """Rank 2 has extra work, for which the others wait in their backward pass."""

    def parts(rank):
        return lambda step, _: [*usual(), (at(20) if rank == 2 else BACKWARD, extra_us(step))]

    return [SeenRank(status_of(tracked(1500, parts(rank), seed=rank), rank)) for rank in range(count)]


@pytest.mark.parametrize(
    ("extra_us", "expected"),
    [
        (lambda step: 8000, [("late_rank", 20, [2])]),
        (lambda step: 400_000 * (step % 50 == 0), [("periodic_stall", 20, [2])]),
        (lambda step: 8 * step, [("step_drift", 20, [2])]),
        (lambda step: 0, []),
    ],
    ids=["always", "periodically", "more and more", "never"],
)
def test_the_late_rank_is_blamed_and_not_those_that_wait_for_it(extra_us, expected):
    job = summarise("train", 4, ranks_of(extra_us))
    assert [(one.kind, one.line, one.ranks) for one in job.findings] == expected
    assert not expected or max(job.ranks, key=lambda rank: rank.lag_us).rank == 2


def test_one_long_pause_changes_neither_the_line_nor_the_lag_of_a_late_rank():
    def parts(rank):
        late, paused = (at(20), at(21)) if rank else (BACKWARD, BACKWARD)
        return lambda step, _: [*usual(), (late, 8000), (paused, 30e6 * (step == 700))]

    ranks = [SeenRank(status_of(tracked(1500, parts(rank), seed=rank), rank)) for rank in range(2)]
    (late,) = summarise("train", 2, ranks).findings
    assert (late.kind, late.line, late.recoverable_us) == ("late_rank", 20, pytest.approx(8000, rel=0.15))


def test_a_rank_is_silent_only_once_its_pause_is_longer_than_any_before():
    tracker = tracked(100, lambda step, _: usual())
    states = [
        SeenRank(status_of(tracker, stepless_s=stepless_s, longest_s=longest_s), age_s).state(2)
        for stepless_s, longest_s, age_s in [(5, 0, 0), (30, 0, 0), (30, 60, 0), (0, 0, 60)]
    ]
    assert states == ["running", "silent", "running", "lost"]


def test_a_capture_is_planned_for_a_step_that_no_rank_reaches_before_it_hears_of_it():
    status = status_of(tracked(100, lambda step, _: usual()))
    request = plan_capture(None, "requested", [SeenRank(status, 0), SeenRank(status, 2)], 2)
    assert 100 + (2 + 2 + 1) * 100 < request.step < 100 + 10 * 100


def test_every_step_is_counted_once_in_a_history_that_stops_growing():
    tracker, sizes = Tracker(), []
    for first in range(0, 400_000, 1000):
        tracker.add(Batch(first, [1000.0 + step % 7 for step in range(1000)]))
        if first in (199_000, 399_000):
            sizes.append(len(pickle.dumps(tracker)))
    ranges = tracker.history().whole
    assert [one.first_step for one in ranges[1:]] == [one.first_step + one.count for one in ranges[:-1]]
    assert (sum(one.count for one in ranges), len(ranges) <= 256, sizes[1] < 1.05 * sizes[0]) == (400_000, True, True)
    assert tracker.whole.range.mean_us == pytest.approx(1003, abs=0.1)
