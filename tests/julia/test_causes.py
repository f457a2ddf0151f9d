"""The causes that are named in recordings of real Zygote, with the results of inference. It needs no Julia."""

import json
import zipfile

import pytest

import backspan
from backspan.comparison.gradients import compare_gradients
from backspan.errors import InputError
from support.reports import alarms, assert_adds_up, row
from support.zygote import CAUSES, PLANTED, assert_names_its_cause


def recorded(name, function="workload"):
    report = backspan.report(CAUSES / "recorded" / f"{name}-{function}.backspan")
    assert_adds_up(report)
    return report


def edited(tmp_path, name, edit):
    """Return the report of a recording after `edit` has changed its samples."""
    path = tmp_path / "edited.backspan"
    with zipfile.ZipFile(CAUSES / "recorded" / f"{name}-workload.backspan") as old, zipfile.ZipFile(path, "w") as new:
        samples = json.loads(old.read("samples.json"))
        edit(samples)
        for member in old.namelist():
            new.writestr(member, json.dumps(samples) if member == "samples.json" else old.read(member))
    return backspan.report(path)


@pytest.mark.parametrize("name", PLANTED)
def test_the_line_to_change_and_the_thing_on_it_are_named(name):
    assert_names_its_cause(name, recorded(name))


@pytest.mark.parametrize("name", PLANTED)
def test_the_advised_cure_silences_its_finding_and_saves_about_the_estimate(name):
    slow, cured = recorded(name), recorded(name, "cured")
    assert slow.findings[0].title not in [one.title for one in cured.findings]
    assert compare_gradients(slow, cured).verdict == "match"
    saved = 1 - cured.steps.unprofiled_median_us / slow.steps.unprofiled_median_us
    assert saved == pytest.approx(slow.findings[0].share, abs=0.25)


def test_a_dense_network_is_healthy():
    assert recorded("mlp").diagnosis.verdict == "healthy"


def test_a_line_that_never_ran_gets_no_time_and_the_caller_is_not_charged_for_the_branch():
    report = recorded("untaken_branch")
    assert {12, 17}.isdisjoint(one.line for one in report.lines)
    assert row(report.lines, line=32).total_us < 0.1 * report.steps.mean_us
    assert "It also branches at line 16" in " ".join(report.findings[0].evidence)


def test_a_global_is_blamed_at_its_definition_and_its_use_is_given():
    (finding,) = recorded("global_beside_product").findings
    assert finding.source == "scale = 0.5"
    assert "It is used at global_beside_product.jl:9." in finding.evidence


def test_a_growing_array_is_charged_its_rule_in_both_passes_and_nothing_is_said_of_broadcasts():
    report = recorded("growing_vcat")
    in_rule_us = sum(one.total_us for one in report.ops if one.name.startswith("rrule(vcat)"))
    assert report.findings[0].share == pytest.approx(in_rule_us / report.steps.mean_us, abs=0.001)
    assert "broadcast" not in " ".join(one.advice for one in report.findings)


def test_a_branch_in_a_function_that_runs_once_explains_nothing(tmp_path):
    report = edited(
        tmp_path, "branch", lambda samples: samples["inference"]["obstacles"][0].update(calls=1, pullbacks=3)
    )
    assert [one.title for one in report.findings] == ["Scalar work is dominated by dispatch"]
    assert report.findings[0].evidence[-1].startswith("Inference found no branch")


def test_two_obstacles_in_one_function_share_its_time_and_name_each_other(tmp_path):
    def add_global(samples):
        (branch,) = obstacles = samples["inference"]["obstacles"]
        obstacles.append(branch | {"kind": "global", "name": "a{0}", "line": 13, "used_line": 6})

    first, second = edited(tmp_path, "branch", add_global).findings
    assert first.share + second.share == pytest.approx(recorded("branch").findings[0].share, abs=0.001)
    assert f"also hidden by branch.jl:{second.line}" in " ".join(first.evidence)
    assert "The global `a{0}` is not `const`" in (first.title, second.title)


def test_much_dispatch_with_no_known_cause_is_not_healthy(tmp_path):
    report = edited(tmp_path, "global_beside_product", lambda samples: samples.pop("inference"))
    assert (alarms(report), report.diagnosis.verdict) == ([], "unknown")
    assert "of the time is dynamic dispatch" in report.diagnosis.summary


def test_a_gradient_of_none_of_the_users_code_is_not_healthy(tmp_path):
    def of_a_package(samples):
        samples["inference"]["functions"] = 0
        for frame in samples["frames"]:
            frame.update(file=frame["file"].replace("mlp.jl", "@Flux/src/mlp.jl"), owner=None)

    report = edited(tmp_path, "mlp", of_a_package)
    assert report.diagnosis.verdict == "unknown"
    assert "none of your code was differentiated" in report.diagnosis.summary


@pytest.mark.parametrize("damage", [{"reach": []}, {"line": 2**40}, {"pullbacks": -1}, {"kind": "other"}])
def test_damaged_results_of_inference_are_refused(tmp_path, damage):
    with pytest.raises(InputError, match=r"samples\.json"):
        edited(tmp_path, "branch", lambda samples: samples["inference"]["obstacles"][0].update(damage))
