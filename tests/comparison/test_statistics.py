"""Verdicts, rows and change points, on made-up measurements whose truth is known."""

import math
from dataclasses import replace

import numpy as np
import pytest

from backspan.combine.repeats import pool
from backspan.comparison.build import ComparedRun, build_comparison
from backspan.comparison.change_points import find_change_points, noise_of
from backspan.comparison.estimate import Noise
from backspan.comparison.verdict import judge
from backspan.model.report import OpRow
from support.pictures import TRAINING, report_of
from support.reports import assert_adds_up, row

MODEL = report_of(TRAINING)


def run_of(processes, pairing=None, ops=()):
    """`processes` holds each one's step times. `ops` holds a name, calls and each process's backward time."""
    each_us = [float(us) for steps in processes for us in steps]
    counts = [len(steps) for steps in processes]
    steps = replace(MODEL.steps, count=len(each_us), mean_us=np.mean(each_us), each_us=each_us, by_process=counts)
    rows = [
        OpRow(calls, 0, np.mean(times), [0] * len(each_us), np.repeat(times, counts).tolist(), name)
        for name, calls, times in ops
    ]
    return replace(MODEL, steps=steps, ops=rows, provenance=replace(MODEL.provenance, pairing=pairing))


def noisy(chance, level, processes, sigma, drift=0):
    return (
        level * np.exp(drift + chance.normal(0, sigma, (processes, 1)) + chance.normal(0, 0.01, (processes, 5)))
    ).tolist()


@pytest.mark.parametrize(("processes", "pairing"), [(1, None), (2, None), (2, "p"), (5, None), (5, "p")])
def test_the_interval_covers_the_truth_though_each_process_has_steady_steps(processes, pairing):
    chance = np.random.default_rng(0)
    pairs = ([run_of(noisy(chance, level, processes, 0.08), pairing) for level in (100, 130)] for _ in range(600))
    covered = [low <= 1.3 <= high for low, high in (judge(*pair).interval for pair in pairs)]
    assert np.mean(covered) >= 0.93


def test_interleaving_cancels_a_drift_that_hides_a_change():
    chance, drift = np.random.default_rng(0), np.linspace(0, 0.6, 5)[:, None]
    steps = [noisy(chance, level, 5, 0.01, drift) for level in (100, 110)]
    assert judge(*(run_of(one, "same") for one in steps)).verdict == "slower"
    assert judge(run_of(steps[0], "one"), run_of(steps[1], "other")).verdict == "inconclusive"


@pytest.mark.parametrize("processes", [1, 2, 3])
def test_a_twofold_change_between_steady_runs_is_never_inconclusive(processes):
    chance = np.random.default_rng(0)
    for _ in range(100):
        slow, fast = (run_of(noisy(chance, level, processes, 0.04), "p") for level in (200, 100))
        assert (judge(slow, fast).verdict, judge(fast, slow).verdict) == ("faster", "slower")


@pytest.mark.parametrize("pairing", [None, "p"])
def test_two_repeats_that_disagree_are_not_given_the_assumed_scatter(pairing):
    found = judge(run_of([[265] * 5, [125] * 5], pairing), run_of([[69] * 5, [66] * 5], pairing))
    assert (found.verdict, "15%" in found.method) == ("inconclusive", False)


def test_single_runs_cannot_tell_a_tenth_apart_until_the_series_has_a_history():
    base, new = run_of([[100] * 5]), run_of([[110] * 5])
    alone = judge(base, new)
    assert (alone.verdict, "15%" in alone.method, "--against-rev" in alone.advice) == ("inconclusive", True, True)
    quiet = Noise(0.01, 20, 21)
    assert (judge(base, new, quiet).verdict, judge(base, base, quiet).verdict) == ("slower", "no_change")


def test_a_cost_that_only_every_fourth_step_pays_is_found_and_one_hiccup_is_not():
    steady = run_of([[20] * 20] * 5)
    assert judge(steady, run_of([[20, 20, 20, 140] * 5] * 5)).verdict == "slower"
    assert judge(steady, run_of([[20] * 19 + [900]] * 5)).verdict == "no_change"


def test_among_many_noisy_rows_only_the_one_that_changed_is_significant():
    chance, wrong, found = np.random.default_rng(0), 0, 0
    for _ in range(40):
        base, new = (
            run_of(
                [[4000]] * 5, ops=[(f"op{at}", 1, chance.normal(100 + extra * (at == 7), 30, 5)) for at in range(40)]
            )
            for extra in (0, 300)
        )
        changed = [
            one.name for one in build_comparison(ComparedRun("a", base), ComparedRun("b", new)).ops if one.significant
        ]
        wrong, found = wrong + (changed not in ([], ["op7"])), found + ("op7" in changed)
    assert (wrong <= 4, found) == (True, 40)


def test_added_removed_calls_and_cost_are_told_apart_and_a_tiny_change_is_not_significant():
    def side(*ops):
        return ComparedRun("", run_of([[2000]] * 5, ops=[(name, calls, [us] * 5) for name, calls, us in ops]))

    base = side(("gone", 1, 400), ("oftener", 10, 100), ("dearer", 10, 100), ("tiny", 1, 1))
    new = side(("come", 1, 350), ("oftener", 40, 420), ("dearer", 10, 300), ("tiny", 1, 3))
    ops = build_comparison(base, new).ops
    assert [(one.name, one.change, one.delta_us) for one in ops] == [
        ("gone", "removed", -400),
        ("come", "added", 350),
        ("oftener", "calls", 320),
        ("dearer", "cost", 200),
        ("tiny", "none", 2),
    ]
    assert (ops[2].from_calls_us, ops[2].from_cost_us) == (300, 20)
    assert (ops[3].forward.significant, ops[3].backward.significant) == (False, True)


def test_pooled_processes_add_up_though_one_lacks_a_row():
    other = report_of(TRAINING.replace("[sum #2..]", "[abs #2..]"))
    pooled = pool([MODEL, other], [1, 1])
    assert_adds_up(pooled)
    assert (row(pooled.ops, name="aten::abs").forward_steps_us, pooled.steps.by_process) == ([0, 10], [1, 1])


def series(seed, length, step_at=None, size=0.2, sigma=0.03):
    logs = np.random.default_rng(seed).normal(0, sigma, length)
    logs[length // 7] += 0.5
    return (100 * np.exp(logs + math.log1p(size) * (np.arange(length) >= (step_at or length)))).tolist()


@pytest.mark.parametrize(("length", "place"), [(20, 10), (60, 41), (100, 97)])
@pytest.mark.parametrize("size", [0.2, -0.2])
def test_a_planted_step_in_a_noisy_series_is_found_within_one_run(length, place, size):
    for seed in range(20):
        (found,) = find_change_points(series(seed, length, place, size))
        assert abs(found.index - place) <= 1
        assert found.after / found.before == pytest.approx(1 + size, rel=0.1)


@pytest.mark.parametrize("length", [7, 20, 100])
def test_a_flat_series_with_an_outlier_has_no_change_point(length):
    assert not any(find_change_points(series(seed, length)) for seed in range(50))


def test_a_series_noise_leaves_out_its_steps_and_outliers():
    values = (100 * np.exp(np.random.default_rng(0).normal(0, 0.03, 80) + (np.arange(80) > 30))).tolist()
    assert noise_of(values).sigma == pytest.approx(0.03, rel=0.2)
    assert noise_of([*values[:5], 300, *values[5:9]]).sigma < 0.05
    assert noise_of(values[:7]) is None
