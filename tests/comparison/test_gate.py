"""The gate's error rates under repeated looks, and what the machine can and cannot explain, on made-up measurements."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from backspan.comparison.build import ComparedRun, build_comparison
from backspan.comparison.estimate import Noise
from backspan.comparison.gate import Gate
from backspan.comparison.sequential import look_level
from backspan.comparison.t_distribution import critical_value
from backspan.comparison.verdict import judge
from backspan.errors import InputError
from backspan.model.bounds import Bound, PassBound, Roofline
from backspan.model.notices import Notice
from backspan.model.report import LineRow, OpRow
from backspan.model.step_load import StepLoad
from backspan.render.markdown import comparison_as_markdown
from support.pictures import TRAINING, report_of

MODEL = report_of(TRAINING)
GATE = Gate(fail_slower=5)


def timed(processes, pairing=None):
    counts, all_us = [len(steps) for steps in processes], np.concatenate(processes).tolist()
    steps = replace(MODEL.steps, unprofiled_us=all_us, unprofiled_by_process=counts)
    return replace(MODEL, steps=steps, provenance=replace(MODEL.provenance, pairing=pairing))


def gate_trial(chance, cost, between, within):
    """Add pairs until the gate decides. The load drifts, and each step has a chance of a long stall."""
    sides = [], []
    for pairs in range(1, 41):
        load = np.exp(chance.normal(0, 0.3) + chance.normal(0, 0.02, 40).cumsum())
        for side, factor in zip(sides, (1, cost), strict=True):
            noise = chance.normal(0, between) + chance.normal(0, within, 40) + (chance.random(40) < 0.02)
            side.append(20_000 * factor * load * np.exp(noise))
        if pairs > 1:
            found = judge(*(timed(side, "pair") for side in sides))
            if (status := GATE.speed_status(found.verdict, found.ratio, found.interval[1])) != "undecided":
                return status
    return "undecided"


def test_looking_after_every_pair_misses_the_truth_less_than_once_in_twenty():
    values, counts = np.random.default_rng(0).normal(size=(20_000, 100)), np.arange(2, 101)
    means = values.cumsum(1)[:, 1:] / counts
    errors = np.sqrt(((values**2).cumsum(1)[:, 1:] - counts * means**2) / (counts - 1) / counts)
    critical = critical_value(counts - 1, np.array(list(map(look_level, counts))))
    assert 0.03 < (np.abs(means) > critical * errors).any(1).mean() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("between", "within"), [(0.005, 0.03), (0.03, 0.05), (0.02, 0.2)])
def test_the_same_code_passes_and_a_tenth_more_is_stopped_however_processes_differ(between, within):
    chance = np.random.default_rng(0)
    same, slower = (Counter(gate_trial(chance, cost, between, within) for _ in range(80)) for cost in (1, 1.1))
    assert (same["failed"] <= 2, same["passed"] >= 72) == (True, True), same
    assert (slower["passed"], slower["failed"] >= 76) == (0, True), slower


@pytest.mark.slow
def test_a_cost_that_only_every_fifth_step_pays_is_not_passed():
    chance, cost = np.random.default_rng(0), np.tile([1, 1, 1, 1, 1.6], 8)
    assert Counter(gate_trial(chance, cost, 0.01, 0.03) for _ in range(40)) == {"failed": 40}


def profile(lines, speed=1.0, pairing=None, **steps):
    """`lines` holds each line's calls and its time in each process. Each line runs an op of its own."""
    times = {line: speed * np.array(us, float) for line, (_, us) in lines.items()}
    each_us = sum(times.values()).tolist()
    timings = {at: (lines[at][0], us.mean(), 0, us.tolist(), [0] * len(us)) for at, us in times.items() if us.any()}
    steps |= {"count": len(each_us), "mean_us": np.mean(each_us), "by_process": [1] * len(each_us)}
    report = replace(
        MODEL,
        attribution="line",
        steps=replace(MODEL.steps, each_us=each_us, median_us=np.median(each_us), **steps),
        lines=[
            LineRow(*timing, "a.py", line, "f", None, None, node_calls=timing[0]) for line, timing in timings.items()
        ],
        ops=[OpRow(*timing, f"op{line}") for line, timing in timings.items()],
        shapes=[],
        rest=[],
        provenance=replace(MODEL.provenance, pairing=pairing),
    )
    return ComparedRun("run", report)


STEADY = {line: (1, [1000]) for line in range(1, 6)}


@pytest.mark.parametrize("light", [["base"], ["base", "new"]])
def test_the_op_times_of_a_light_recording_do_not_pass_for_the_machines_speed(light):
    # A light recording spreads a line's time over its ops, so these seem to become a hundred times as fast.
    runs = {"base": profile(STEADY | {9: (1, [5000])}, speed=100), "new": profile(STEADY)}
    for side in light:
        runs[side].report.notices = [Notice("light_recording", "These steps were recorded lightly.")]
    found = build_comparison(*runs.values())
    assert (found.verdict, found.machine) == ("faster", None)


def test_a_slowdown_measured_while_the_load_fell_is_not_faster_and_its_work_is_named():
    found = build_comparison(profile(STEADY, speed=2.2), profile(STEADY | {3: (2, [2000])}))
    assert (found.verdict, found.ratio, found.common_ratio) == (
        "inconclusive",
        pytest.approx(6 / 11),
        pytest.approx(1 / 2.2),
    )
    assert found.interval[0] < found.ratio < 1.2 < found.interval[1]
    assert not any(row.significant for row in found.lines)
    assert [(one.name, one.base, one.new) for one in found.lines[0].work] == [("ops", 1, 2), ("nodes", 1, 2)]
    summary = comparison_as_markdown(found, GATE.decide(found))
    assert all(part in summary for part in ("could not decide", "all alike", "| `a.py:3` | 1 -> 2 ops, 1 -> 2 nodes |"))


def test_a_faster_machine_cannot_hide_a_slowdown_from_the_gate():
    found = build_comparison(profile(STEADY, speed=1.2), profile(STEADY | {3: (2, [2000])}), Noise(0.01, 20, 21))
    assert (found.ratio, GATE.decide(found).exit_status) == (pytest.approx(1), 3)


def test_a_gain_beyond_what_the_machine_explains_stands():
    found = build_comparison(profile(STEADY | {3: (200, [20_000])}, speed=1.6), profile(STEADY))
    assert (found.verdict, [row.line for row in found.lines if row.significant]) == ("faster", [3])


def test_in_interleaved_runs_a_change_of_all_ops_is_the_codes():
    lines = {line: (1, [1000, 1300, 900, 1100]) for line in range(1, 6)}
    found = build_comparison(*(profile(lines, speed, "pair", disturbed=True) for speed in (1, 1.3)))
    assert (found.verdict, found.machine, found.lines[0].significant) == ("slower", None, True)


@pytest.mark.parametrize(("wait_us", "verdict"), [(7000, "inconclusive"), (500, "faster"), (None, "inconclusive")])
def test_a_disturbed_base_is_no_evidence_of_a_gain_that_its_load_could_explain(wait_us, verdict):
    load = [StepLoad("profiled", 10_000, 3000, wait_us, is_spoiled=True)]
    base, new = profile({1: (1, [10_000])}, disturbed=True, load=load), profile({1: (1, [3000])})
    found = build_comparison(base, new)
    assert (found.verdict, "disturbed BASE" in found.machine) == (verdict, True)
    # Load only lengthens a step, so a disturbed run that is still the faster one is truly so.
    assert build_comparison(base, profile({1: (1, [30_000])})).verdict == "slower"


def test_a_line_that_goes_to_nothing_is_the_gain_although_it_scattered_widely():
    base = profile({1: (9, [1.5e6, 2.2e6, 3.7e6]), 2: (1, [4.0e5, 4.1e5, 4.2e5])}, pairing="pair")
    new = profile({1: (0, [0, 0, 0]), 2: (1, [2.0e5, 2.1e5, 2.2e5])}, pairing="pair")
    top = build_comparison(base, new).lines[0]
    assert (top.line, top.significant, top.change) == (1, True, "removed")


def test_a_significant_row_comes_before_a_larger_one_within_noise():
    base = profile({1: (1, [9000, 3000, 5000, 4000]), 2: (1, [500] * 4)}, pairing="pair")
    new = profile({1: (1, [4000, 9000, 4000, 9000]), 2: (1, [900] * 4)}, pairing="pair")
    assert [(row.line, row.significant) for row in build_comparison(base, new).lines] == [(2, True), (1, False)]


def test_a_line_that_runs_in_another_copy_of_its_function_is_neither_removed_nor_added():
    base, new = profile({1: (8, [900]), 2: (2, [800])}), profile({7: (8, [1000]), 8: (1, [50])})
    for run, texts in ((base, ("x = f(x)", "out[t] = x")), (new, ("x = f(x)", "stack(xs)"))):
        for row, text in zip(run.report.lines, texts, strict=True):
            row.source = text
    found = [(row.base_line, row.line, row.change) for row in build_comparison(base, new).lines]
    assert found == [(2, 2, "removed"), (None, 8, "added"), (1, 7, "none")]


@pytest.mark.parametrize("shapes_vary", [False, True])
def test_flops_and_bytes_are_compared_only_where_they_are_exact(shapes_vary):
    runs = profile(STEADY), profile(STEADY)
    for run, flops in zip(runs, (100, 300), strict=True):
        run.report.roofline = Roofline(None, None, 1, None, None, None, shapes_vary)
        run.report.lines[0].bound = Bound(PassBound(flops, 64, None), PassBound(2 * flops, 64, None), 1, None, None)
    work = [(one.name, one.base, one.new) for row in build_comparison(*runs).lines for one in row.work]
    assert work == ([] if shapes_vary else [("flops", 300, 900)])


@pytest.mark.parametrize(
    ("gate", "verdict", "ratio", "high", "gradients", "status"),
    [
        (GATE, "inconclusive", 1.44, 2.1, "match", 3),
        (Gate(5, allow_undecided=True), "inconclusive", 1.44, 2.1, "match", 0),
        (GATE, "slower", 1.03, 1.06, "match", 3),
        (GATE, "slower", 1.03, 1.04, "differ", 0),
        (GATE, "inconclusive", 0.9, 1.02, "unknown", 0),
        (Gate(fail_gradients=True), "slower", 2, 3, "unknown", 3),
        (Gate(5, True, True), "inconclusive", 1, 2, "differ", 1),
        (Gate(5, True), "slower", 1.1, 1.2, "unknown", 1),
    ],
)
def test_the_exit_status(gate, verdict, ratio, high, gradients, status):
    found = build_comparison(profile(STEADY), profile(STEADY))
    found = replace(found, verdict=verdict, ratio=ratio, interval=[ratio**2 / high, high], gradients=gradients)
    assert gate.decide(found).exit_status == status


def test_a_run_that_is_fast_because_it_failed_does_not_pass():
    new = profile({1: (1, [100])})
    new.report.provenance.flaw = "out_of_memory"
    found = GATE.decide(build_comparison(profile(STEADY), new))
    assert (found.exit_status, found.reason) == (3, "NEW ran out of memory, so its step may not be whole.")


def test_a_limit_that_is_no_number_is_refused():
    with pytest.raises(InputError, match="percentage"):
        Gate(float("nan"))


def test_a_cost_that_the_same_one_step_pays_in_every_pair_is_not_passed():
    chance = np.random.default_rng(0)
    base, new = ([200_000 * np.exp(chance.normal(0, 0.01, 7)) for _ in range(4)] for _ in range(2))
    for at, steps_us in enumerate(new):
        steps_us[at] += 1e6
    assert judge(timed(base, "pair"), timed(new, "pair")).verdict == "no_change"
    for at, steps_us in enumerate(new):
        steps_us[[at, 5]] = steps_us[[5, at]]
    assert judge(timed(base, "pair"), timed(new, "pair")).verdict == "slower"


def test_steps_of_different_numbers_of_backward_passes_get_no_verdict_if_they_end_differently():
    def ended_by(step_on, passes, step_us):
        report = timed([[step_us] * 5] * 4, "pair")
        provenance = replace(report.provenance, step_on=step_on)
        return replace(report, provenance=provenance, gradient=replace(report.gradient, micro_batches=passes))

    base = ended_by("optimizer", 4, 4000)
    assert judge(base, ended_by("optimizer", 2, 1000)).verdict == "faster"
    found = judge(base, ended_by("backward", None, 1000))
    assert GATE.speed_status(found.verdict, found.ratio, found.interval[1]) == "undecided"
    assert "--step-on" in found.advice


@pytest.mark.parametrize(("profiled_us", "verdict"), [(1000, "faster"), (6000, "inconclusive")])
def test_a_gain_that_the_machine_diluted_stands_if_the_profiled_steps_confirm_it(profiled_us, verdict):
    base = profile(STEADY | {3: (200, [8000])}, unprofiled_us=[12_000] * 5, unprofiled_median_us=12_000)
    new = profile(STEADY | {3: (1, [profiled_us])}, unprofiled_us=[9000] * 5, unprofiled_median_us=9000)
    assert build_comparison(base, new).verdict == verdict
