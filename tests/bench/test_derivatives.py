"""Each kind of function, measured in this process."""

import pytest
import torch

from backspan.bench.pytorch import meters, problem
from backspan.bench.pytorch.agreement import Reference, as_blocks
from backspan.bench.pytorch.plans import Plan
from backspan.bench.pytorch.stand import Stand
from backspan.bench.setbacks import Setback
from backspan.errors import InputError
from support import workloads

LIMITS = {"call_limit_s": 15, "memory_limit_bytes": 2**30}


@pytest.fixture(autouse=True)
def output_stays_on(monkeypatch):
    monkeypatch.setattr(problem, "silence", lambda: None)


class Loaded:
    def __init__(self, make):
        self.name, self.make = make.__name__, lambda keywords: make()
        self.stand, self.ready = Stand(self), {}
        self.facts = self.stand.load({})

    def prepare(self, strategy):
        """What the first method that works gives. Raises what the last one does."""
        for method in self.stand.methods(strategy, list(self.ready)):
            try:
                found = self.stand.prepare(method["plan"], **LIMITS)
            except RuntimeError as error:
                last = error
                continue
            self.ready[strategy] = found["plan"]
            return found | self.stand.check(found["plan"], self.ready.get("reverse"))
        raise last


@pytest.mark.parametrize("chunk", [1, 5])
@pytest.mark.parametrize(
    "mode", ["reverse_batched", "reverse_plain", "reverse_accumulated", "forward_batched", "forward_plain"]
)
def test_every_method_gives_torchs_own_jacobian(mode, chunk):
    function, arguments = workloads.doubles()
    expected = torch.autograd.functional.jacobian(function, arguments)
    surveyed, plan = problem.survey("doubles", function, arguments), Plan(mode)
    result = plan.build(surveyed)(plan.directions(surveyed), chunk, surveyed.rewind)
    torch.testing.assert_close(as_blocks(surveyed, result, plan.is_forward), [one.reshape(12, -1) for one in expected])


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("mixed", (3, 27)),
        ("complex_numbers", (6, 9)),
        ("branching", (5, 5)),
        ("dropout", (12, 98)),
        ("mutating", (3, 3)),
    ],
)
def test_forward_mode_agrees_with_reverse_mode(name, shape):
    loaded = Loaded(getattr(workloads, name))
    assert (loaded.facts["problem"]["outputs"], loaded.facts["problem"]["inputs"]) == shape
    assert bool(loaded.facts["warnings"]) == (name == "mutating")
    assert loaded.prepare("reverse")["max_error"] == 0
    assert loaded.prepare("forward")["agrees"]


@pytest.mark.parametrize(
    ("name", "winner", "loser"), [("few_inputs", "forward", "reverse"), ("many_inputs", "reverse", "forward")]
)
def test_the_mode_with_fewer_directions_takes_less_time_and_memory(name, winner, loser):
    loaded = Loaded(getattr(workloads, name))
    assert all(loaded.prepare(strategy)["agrees"] for strategy in ("reverse", "forward"))
    for measure in (loaded.stand.turn, loaded.stand.peak):
        assert min(measure(loaded.ready[winner]) for _ in range(3)) < measure(loaded.ready[loser])


def test_each_call_of_a_mutating_function_sees_the_first_arguments():
    function, arguments = workloads.mutating()
    expected = torch.diag(8 * arguments[0] * 2 * 3)
    surveyed = problem.survey("mutating", function, arguments)
    run = Plan("reverse_batched").build(surveyed)
    for _ in range(3):
        torch.testing.assert_close(run(range(3), 3, lambda: None)[0], expected)


@pytest.mark.parametrize("name", ["no_jvp", "checkpointed", "differentiating"])
def test_reverse_mode_works_where_the_transforms_do_not(name):
    loaded = Loaded(getattr(workloads, name))
    assert "vmap" not in loaded.prepare("reverse")["method"]
    with pytest.raises(RuntimeError):
        loaded.prepare("forward")


def test_a_wrong_jvp_and_bf16_do_not_agree():
    for make, strategy in ((workloads.wrong_jvp, "forward"), (workloads.many_inputs, "bf16")):
        loaded = Loaded(make)
        loaded.prepare("reverse")
        found = loaded.prepare(strategy)
        assert found["agrees"] is False
        assert found["max_error"] > loaded.facts["problem"]["tolerance"]


def test_float64_has_a_tighter_tolerance_and_nothing_for_autocast():
    loaded = Loaded(workloads.doubles)
    loaded.prepare("reverse")
    assert (loaded.facts["problem"]["dtype"], loaded.facts["problem"]["tolerance"]) == ("float64", 1.5e-8)
    with pytest.raises(Setback, match="no op of this function in bf16"):
        loaded.prepare("bf16")


def test_nan_is_reported_and_never_counts_as_agreement():
    loaded = Loaded(workloads.not_finite)
    assert loaded.prepare("reverse")["warnings"] == ["In reverse mode 2 of 3 derivatives are NaN or infinite."]
    nan, one = torch.full((1, 1), torch.nan), torch.ones(1, 1)
    verdicts = [
        Reference([ours], range(1)).compare([theirs], 1) for ours, theirs in ((nan, one), (one, nan), (nan, nan))
    ]
    assert [(found["max_error"], found["agrees"]) for found in verdicts] == [(None, False), (None, False), (None, None)]


def test_a_small_input_is_judged_by_its_own_scale():
    large, small = torch.full((1, 2), 100.0), torch.full((1, 2), 2.0)
    assert Reference([large, small], range(1)).compare([large, small / 2], 0.1)["max_error"] == 0.5


def test_a_jacobian_that_cannot_fit_is_not_started():
    with pytest.raises(Setback, match=r"1,000,000 by 1,000,000, takes 3,725\.3 GiB"):
        Loaded(workloads.huge).prepare("reverse")


def test_where_reverse_mode_is_too_slow_a_sample_of_its_rows_checks_forward_mode():
    loaded = Loaded(workloads.tall)
    with pytest.raises(Setback, match="500,000 rows would take about"):
        loaded.prepare("reverse")
    found = loaded.prepare("forward")
    assert (found["agrees"], found["notes"]) == (True, ["The error is over 16 of the 500,000 rows."])


def test_peak_memory_is_the_most_held_at_once():
    def call():
        held = [torch.empty(3 << 20, dtype=torch.uint8) for _ in range(2)]
        held.clear()
        torch.empty(5 << 20, dtype=torch.uint8)

    assert meters.peak_bytes(call) == 6 << 20


def test_a_compiler_that_compiles_nothing_is_not_timed(monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    loaded = Loaded(workloads.many_inputs)
    loaded.prepare("reverse")
    with pytest.raises(Setback, match="made no graph"):
        loaded.prepare("compile")


@pytest.mark.parametrize(("name", "cause"), [("constant", "does not depend"), ("integers", "no floating-point tensor")])
def test_a_workload_with_no_derivative_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        Loaded(getattr(workloads, name))
