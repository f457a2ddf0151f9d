"""`run --against` and `compare` on real scripts: interleaving, the gate's exit status, and the Markdown summary."""

import json
import re
import sys

import pytest

from backspan import pipeline, report
from backspan.analysis.attribution.build import attribute
from backspan.cli.main import main
from support.commands import DELAY_US, Script, backspan
from support.modelled import PAUSE_PREFIX, with_modelled_times
from support.pictures import stretched
from support.reports import assert_adds_up
from support.warm import warm_python

pytestmark = pytest.mark.slow
BODY = """
    print("ran", __file__[-7:-3], file=sys.stderr)
    weight = torch.randn(8, requires_grad=True)
    while True:
        hidden = weight.exp()  # same
        hidden = {}  # changed
        hidden.sum().backward()
"""


# The delay is both slept and declared, so that it shows in real times and in modelled ones.
SLOW = f"""
    sleeping = Slow.backward
    def declared(ctx, grad):
        with torch.profiler.record_function("{PAUSE_PREFIX}{DELAY_US}"):
            return sleeping(ctx, grad)
    Slow.backward = staticmethod(declared)"""


@pytest.fixture
def compare_modelled(monkeypatch, capsys):
    """Run `backspan compare` in this process on modelled times. Return its exit status and its output."""
    monkeypatch.setattr(pipeline, "attribute", lambda recording: attribute(with_modelled_times(recording)))

    def compare(*args):
        monkeypatch.setattr(sys, "argv", ["backspan", "compare", *map(str, args)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, capsys.readouterr().out

    return compare


@pytest.fixture(scope="module")
def interleaved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")
    fast = "\n    Fast = Slow\n    del Slow.backward\n    Fast.backward = staticmethod(lambda ctx, grad: grad)"
    Script(folder, SLOW + fast + BODY.format("Fast.apply(hidden)"), "old/base.py")
    new = Script(folder, SLOW + BODY.format("Slow.apply(hidden)"), "slow.py")
    options = (
        "--python",
        warm_python(),
        "--json",
        "--repeats",
        3,
        "--apart",
        "--against",
        "old/base.py",
        "--out",
        "a.backspan",
    )
    done = backspan("run", *options, "slow.py", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder, new, done


def test_two_variants_go_first_in_turn_and_the_change_is_at_its_line(interleaved, compare_modelled):
    folder, new, done = interleaved
    order = [line[4:] for line in done.stderr.splitlines() if line.startswith("ran")]
    assert order == ["slow", "base", "base", "slow", "slow", "base"]
    files = (folder / "a-base.backspan", folder / "a.backspan")
    assert json.loads(done.stdout) == json.loads(backspan("compare", "--json", *files).stdout)
    comparison = json.loads(compare_modelled("--json", *files)[1])
    top = comparison["lines"][0]
    assert (comparison["verdict"], comparison["gradients"], comparison["new"]["processes"]) == ("slower", "match", 3)
    assert (top["file"], top["line"], top["base_line"]) == ("slow.py", new.line("changed"), new.line("changed") + 3)
    assert (top["change"], top["backward"]["significant"]) == ("cost", True)
    changes = sum(one["delta_us"] for one in comparison["lines"] + comparison["rest"])
    assert changes == pytest.approx(comparison["new"]["profiled_us"] - comparison["base"]["profiled_us"], abs=0.01)
    pooled = report(folder / "a.backspan")
    assert (pooled.steps.by_process, pooled.steps.unprofiled_by_process[0]) == ([5, 5, 5], 5)
    assert comparison["new"]["step_us"] == pooled.steps.unprofiled_median_us
    assert_adds_up(pooled)


def test_the_gate_fails_only_on_a_significant_regression_past_its_limit(interleaved, compare_modelled):
    base, new = (interleaved[0] / name for name in ("a-base.backspan", "a.backspan"))
    cases = [(5, base, new), (900_000, base, new), (5, new, base), (2, base, base), (0, base, base)]
    assert [compare_modelled("--fail-slower", *case)[0] for case in cases] == [1, 0, 0, 0, 3]
    assert compare_modelled("--fail-slower", 0, "--allow-undecided", base, base)[0] == 0
    summary = compare_modelled("--markdown", base, new)[1]
    assert summary.startswith("### Slower: ")
    assert f"| `slow.py:{interleaved[1].line('changed')}` `hidden = Slow.apply(hidden)" in summary


def test_a_large_gain_is_worded_as_the_inverse_of_its_ratio(interleaved, compare_modelled):
    slow, fast = (interleaved[0] / name for name in ("a.backspan", "a-base.backspan"))
    comparison = json.loads(compare_modelled("--json", slow, fast)[1])
    said = re.search(r"is (\S+)× as fast \(95% interval (\S+) to (\S+)\)", compare_modelled(slow, fast)[1])
    low, high = comparison["interval"]
    assert [float(one.replace(",", "")) for one in said.groups()] == pytest.approx(
        [1 / comparison["ratio"], 1 / high, 1 / low], rel=0.006
    )


def test_names_stay_text_in_markdown(tmp_path):
    for name, us in (("a", 100), ("b", 300)):
        (tmp_path / name).write_bytes(stretched(us).replace(b"aten::mul", b"a|b `c` <img> @all"))
    assert (
        "| `` a\\|b `c` <img> @all `` | +" in backspan("compare", "--markdown", tmp_path / "a", tmp_path / "b").stdout
    )


def test_what_cannot_be_compared_is_refused_with_its_cause(run_file):
    done = backspan("compare", "nothing.json", run_file)
    assert (done.returncode, done.stderr) == (
        2,
        "backspan: There is no file nothing.json, and that is no stored run's id or link.\n",
    )


def test_a_trace_against_a_capture_warns_and_claims_no_lines(run_file, tmp_path):
    (tmp_path / "trace").write_bytes(stretched(100))
    comparison = json.loads(backspan("compare", "--json", tmp_path / "trace", run_file).stdout)
    assert (comparison["basis"], comparison["gradients"], comparison["lines"], comparison["modules"]) == (
        "profiled",
        "unknown",
        [],
        [],
    )
    assert any("profiler settings differ" in warning for warning in comparison["warnings"])


def test_real_traces_from_two_kinds_of_gpu_warn_about_the_hardware(real_traces):
    traces = (real_traces / f"{name}.json.gz" for name in ("a100_eager_before", "v100_compiled_after"))
    comparison = json.loads(backspan("compare", "--json", *traces).stdout)
    assert comparison["warnings"][0].startswith("The hardware differs: ")
    assert {"added", "removed"} <= {one["change"] for one in comparison["kernels"]}


def test_a_job_runs_both_variants_and_its_runs_compare_as_the_files_do(service, interleaved):
    options = ("--server", service.url, "--wait", "--json", "--folder", ".", "--repeats", 3, "--against", "old/base.py")
    done = backspan("submit", *options, "--python", warm_python(), "slow.py", cwd=interleaved[0])
    comparison = json.loads(done.stdout)
    assert (comparison["base"]["name"], comparison["base"]["processes"]) == ("slow (base)", 3)
    line = interleaved[1].line("changed")
    (changed,) = (one for one in comparison["lines"] if (one["file"], one["line"]) == ("slow.py", line))
    assert (changed["base_file"], changed["base_line"]) == ("old/base.py", line + 3)
    # The service has only real times. A sleep gives them a lower bound, however busy the machine is.
    assert min(changed["backward"]["new_us"], comparison["new"]["step_us"]) >= DELAY_US
    job = service.owner.get("/jobs?q=slow").json()["items"][0]
    assert service.owner.delete(f"/runs/{job['base_run_id']}").status_code == 204
    assert service.owner.get(f"/jobs/{job['id']}").json() == {**job, "base_run_id": None}
    refused = backspan("submit", "--server", service.url, "--against", "old/base.py", "slow.py", cwd=interleaved[0])
    assert (refused.returncode, "which it runs against" in refused.stderr) == (2, True)
