"""Series, baselines and regressions."""

import io
import json
import zipfile

import pytest

from support.commands import backspan
from support.pictures import stretched

pytestmark = pytest.mark.slow
SERIES = {"project": "history", "name": "nightly", "hardware": "rig"}
STEPS_US = [100, 101, 99, 100, 102, 98, 100, 130, 131, 129]


@pytest.fixture(scope="module")
def runs(service):
    ids = service.add_runs(steps_us=STEPS_US, git_branch="main", **SERIES)
    return ids + service.add_runs(steps_us=[500], git_branch="trial", **SERIES)


def test_a_series_has_its_main_branchs_runs_and_the_commit_that_changed_it(service, runs):
    series = service.owner.get("/series", params=SERIES).json()
    assert [point["value"] for point in series["points"]] == pytest.approx(STEPS_US)
    (shift,) = series["change_points"]
    assert (shift["last_before"]["run_id"], shift["first_after"]["git_commit"]) == (runs[6], "00000007")
    assert len(service.owner.get("/series", params={**SERIES, "branch": "*"}).json()["points"]) == 11
    assert service.owner.get("/series", params={**SERIES, "hardware": "other"}).status_code == 404


def test_any_row_can_be_followed_and_one_that_a_run_lacks_is_unknown(service, runs):
    def first(**metric):
        return service.owner.get("/series", params={**SERIES, **metric}).json()["points"][0]["value"]

    report = service.owner.get(f"/runs/{runs[0]}/report").json()
    assert first(metric="op", key="aten::mul", part="backward") == report["ops"][0]["backward_us"]
    assert first(metric="phase", key="forward") == report["phases"][1]["us"]
    assert first(metric="peak") is first(metric="op", key="other") is None


def test_a_line_is_followed_when_code_above_it_is_added(service, run_file):
    moved = io.BytesIO()
    with zipfile.ZipFile(run_file) as old, zipfile.ZipFile(moved, "w") as new:
        labels = json.loads(old.read("rank0/labels.json"))
        labels["labels"] = [{**label, "line": label.get("line", 0) + 2} for label in labels["labels"]]
        for name in old.namelist():
            content = json.dumps(labels) if name.endswith("labels.json") else old.read(name)
            new.writestr(name, b"# a\n# b\n" + content if name.startswith("sources") else content)
    first, second = (service.upload(it, project="moved") for it in (run_file.read_bytes(), moved.getvalue()))
    report = service.owner.get(f"/runs/{second['id']}/report").json()
    line, module = report["lines"][0], report["modules"][1]
    series = {"project": "moved", "name": "mlp", "hardware": first["hardware"], "part": "backward"}
    for metric, key, row in (
        ("line", f"{line['file']}:{line['line']}", line),
        ("module", f"model.{module['path']}", module),
    ):
        points = service.owner.get("/series", params={**series, "metric": metric, "key": key}).json()["points"]
        assert [point["value"] for point in points] == [row["backward_us"]] * 2
    comparison = service.owner.get("/compare", params={"base": first["id"], "new": second["id"]}).json()
    assert {(one["line"] - one["base_line"], one["delta_us"]) for one in comparison["lines"]} == {(2, 0)}
    assert not any("differ" in warning for warning in comparison["warnings"])


def test_single_stored_runs_are_judged_by_their_series_noise(service, runs):
    comparison = service.owner.get("/compare", params={"base": runs[6], "new": runs[7]}).json()
    assert (comparison["verdict"], comparison["noise"]) == ("slower", "history")
    by_link = backspan("compare", "--json", "--server", service.url, runs[6], f"{service.url}/runs/{runs[7]}/ops")
    assert json.loads(by_link.stdout) == comparison


def test_a_regression_is_open_until_a_later_run_is_pinned_and_the_gate_follows_the_pin(service, runs, tmp_path):
    def regressions():
        return service.owner.get("/project?name=history").json()["regressions"]

    def gate(base):
        options = ("--server", service.url, "--project", "history", "--name", "nightly", "--fail-slower", 5)
        return backspan("compare", *options, base, tmp_path / "new.json")

    (tmp_path / "new.json").write_bytes(stretched(130))
    assert "has no pinned baseline" in gate("baseline").stderr
    service.owner.put(f"/runs/{runs[0]}/baseline")
    (found,) = regressions()
    assert (found["new"]["run_id"], found["ratio"]) == (runs[7], pytest.approx(1.3))
    assert (gate("baseline").returncode, gate("branch:main").returncode) == (1, 0)
    service.owner.put(f"/runs/{runs[8]}/baseline")
    assert (regressions(), gate("baseline").returncode) == ([], 0)
    assert [run["id"] for run in service.owner.get("/runs?project=history&baseline=true").json()["items"]] == [runs[8]]


def test_one_run_that_is_slower_than_the_baseline_is_a_regression_at_once(service):
    base, new = service.add_runs("pinned", [100, 250], name="train")
    service.owner.put(f"/runs/{base}/baseline")
    (found,) = service.owner.get("/project?name=pinned").json()["regressions"]
    assert (found["cause"], found["new"]["run_id"]) == ("baseline", new)
