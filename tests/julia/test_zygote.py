"""The recorder under real Zygote, from the project that JULIA_PROJECT names. Compiling the gradients takes minutes."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from backspan.comparison.gradients import compare_gradients
from backspan.packaged.folders import bundled
from support.commands import backspan, report_of
from support.reports import alarms, assert_adds_up, costliest_backward
from support.servers import program
from support.zygote import CAUSES, FIXTURES, PLANTED, assert_names_its_cause

pytestmark = pytest.mark.julia
INTERPOLATION = bundled("examples") / "interpolation.jl"


@pytest.fixture(scope="module", autouse=True)
def zygote():
    look = 'exit(Base.identify_package("Zygote") === nothing)'
    if subprocess.run([os.environ.get("JULIA") or program("julia"), "-e", look]).returncode:
        pytest.skip("Zygote is not installed in the Julia project that JULIA_PROJECT names")


def profiled(tmp_path, target):
    report = report_of(backspan("run", "--json", target, cwd=tmp_path))
    assert_adds_up(report)
    return report


def test_indexing_in_a_loop_is_blamed(tmp_path):
    report = profiled(tmp_path, f"{FIXTURES}/culprit.jl:workload")
    assert (costliest_backward(report.functions).function, alarms(report)) == ("pick_diagonal", ["slice_in_loop"])
    assert {"rrule(*)", "@adjoint broadcasted tanh"} <= {one.name for one in report.ops}
    assert report.provenance.environment["zygote"].startswith("0.")


def test_both_cures_of_the_interpolation_keep_its_gradient(tmp_path):
    slow, *cured = (
        profiled(tmp_path, f"{INTERPOLATION}:{name}") for name in ("workload", "with_forwarddiff", "with_rrule")
    )
    assert alarms(slow) == ["scalar_dispatch"]
    assert [compare_gradients(slow, one).verdict for one in cured] == ["match", "match"]
    assert not any("scalar_dispatch" in alarms(one) for one in cured)


@pytest.mark.parametrize("name", PLANTED)
def test_a_cause_is_named_and_its_cure_keeps_the_gradient(tmp_path, name):
    slow, cured = (profiled(tmp_path, f"{CAUSES}/{name}.jl:{function}") for function in ("workload", "cured"))
    assert_names_its_cause(name, slow)
    assert compare_gradients(slow, cured).verdict == "match"


def test_forward_and_reverse_mode_agree_in_a_bench():
    bench = json.loads(backspan("bench", "--json", f"{INTERPOLATION}:with_forwarddiff").stdout)
    assert [one["agrees"] for one in bench["strategies"]] == [None, True, True]


def test_a_reused_weight_is_not_taken_for_indexing(tmp_path):
    (tmp_path / "rnn.jl").write_text(
        """
        function loss(W, x)
            h = zeros(512)
            for t in 1:size(x, 2)
                h = tanh.(W * h .+ x[:, t])
            end
            return sum(h)
        end
        workload() = (loss, (randn(512, 512) ./ 23, randn(512, 20)))
        """
    )
    assert "slice_in_loop" not in alarms(profiled(tmp_path, "rnn.jl:workload"))


def test_the_julia_apis_that_advice_names_keep_the_gradient():
    checks = Path(__file__).parents[1] / "advice" / "zygote.jl"
    assert subprocess.run([os.environ.get("JULIA") or program("julia"), checks]).returncode == 0
