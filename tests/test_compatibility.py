"""What an earlier release stored must still open. The fixtures are never regenerated; a new format adds a folder."""

import json
import zipfile
from pathlib import Path

import msgspec
import pytest

from backspan.analysis.replay.targets import parse_scales
from backspan.analysis.replay.what_if import what_if
from backspan.pipeline import build_report, read_run
from support.commands import until
from support.recordings import load
from support.service import PASSWORD, Service

FOLDERS = sorted((Path(__file__).parent / "fixtures").glob("format-*"))
each_format = pytest.mark.parametrize("stored", FOLDERS, ids=lambda folder: folder.name)
oldest_format = pytest.mark.parametrize("stored", FOLDERS[:1], ids=lambda folder: folder.name)


def essentials(report):
    # Python time has since added rows that run no op, and a say in the order.
    with_ops = [row for row in report["lines"] if row["forward_us"] or row["backward_us"]]
    lines = sorted((row["file"], row["line"], row["forward_us"], row["backward_us"]) for row in with_ops)
    return lines, [row["path"] for row in report["modules"]], report["steps"]["each_us"]


@each_format
def test_an_old_run_file_gives_its_report(stored):
    for file, expected in (("tiny.backspan", "report.json"), ("julia.backspan", "julia-report.json")):
        if file == "tiny.backspan" or (stored / file).exists():
            report = msgspec.to_builtins(build_report(load(stored / file)))
            assert essentials(report) == essentials(json.loads((stored / expected).read_text()))


def test_the_first_stored_observations_still_open():
    recording = load(Path(__file__).parent / "fixtures/observed-1/faults.backspan")
    observed = recording.observed
    assert observed.roofs.threads == 1
    assert "time.sleep" in [call.name for call in observed.python.timed]
    assert observed.state.averaged.elements == 64
    assert [(one.variable, one.compilations) for one in observed.compiler.recompiled] == [("key", 2)]
    assert {(one.length, one.longest) for one in observed.batches.sequences} == {(16, 4)}
    lines = {finding.kind: finding.line for finding in build_report(recording).findings}
    assert lines.items() >= {"graph_break": 17, "anomaly_mode": 25, "piled_hooks": 27, "kept_graph": 29}.items()


def test_the_first_timed_loader_workers_still_open():
    recording = load(Path(__file__).parent / "fixtures/loader-1/workers.backspan")
    assert (recording.loading.workers, round(recording.loading.supply_us / 1000)) == (2, 60)
    first, second = build_report(recording).findings
    assert (first.kind, first.severity, second.kind, second.recoverable_us) == (
        "data_loading",
        "medium",
        "python_time",
        0,
    )


def test_the_first_light_recording_still_opens():
    report = build_report(load(Path(__file__).parent / "fixtures/light-1/interpolation.backspan"))
    assert (report.gradient.nodes, report.steps.count, len(report.steps.load)) == (4105, 2, 7)
    assert (report.findings[0].kind, report.findings[0].line) == ("scalar_graph", 15)
    assert "light_recording" in report.warning_codes


@each_format
@pytest.mark.slow
def test_an_old_data_folder_opens_whole(stored, tmp_path):
    with zipfile.ZipFile(stored / "data.zip") as archive:
        archive.extractall(tmp_path / "data")
    with Service(tmp_path, "--no-worker") as service:
        (job,) = (one for one in service.owner.get("/jobs").json()["items"] if one["project"] == "fixture")
        assert "writing the run file" in service.job_log(job["id"])
        run, report, source, tile = (
            service.owner.get(f"/runs/{job['run_id']}{part}").json()
            for part in ("", "/report", "/source?path=tiny.py", "/timeline/16/0")
        )
        if (stored / "julia.backspan").exists():
            (julia,) = service.owner.get("/runs", params={"project": "julia"}).json()["items"]
            sampled = service.owner.get(f"/runs/{julia['id']}/report").json()
            assert essentials(sampled) == essentials(json.loads((stored / "julia-report.json").read_text()))
            assert service.anyone.post("/login", json={"name": "reader", "password": PASSWORD}).is_success
    assert (run["project"], run["name"], run["tags"], run["notes"]) == ("fixture", "tiny", ["old"], "A note")
    assert essentials(report) == essentials(json.loads((stored / "report.json").read_text()))
    assert "hidden.sum().backward()" in source["text"]
    assert "Step 1" in tile["texts"]


@oldest_format
@pytest.mark.slow
def test_an_old_run_gains_the_new_analyses(stored, tmp_path):
    with zipfile.ZipFile(stored / "data.zip") as archive:
        archive.extractall(tmp_path / "data")
    with Service(tmp_path, "--no-worker") as service:
        (run,) = service.owner.get("/runs", params={"project": "fixture"}).json()["items"]
        report = until(lambda: (it := service.owner.get(f"/runs/{run['id']}/report").json())["memory"] and it, "it")
    assert essentials(report) == essentials(json.loads((stored / "report.json").read_text()))


@each_format
@pytest.mark.slow
def test_an_old_run_whose_upload_is_gone_keeps_its_report_and_timeline(stored, tmp_path):
    with zipfile.ZipFile(stored / "data.zip") as archive:
        archive.extractall(tmp_path / "data", [name for name in archive.namelist() if not name.endswith("upload")])
    with Service(tmp_path, "--no-worker") as service:
        (run,) = service.owner.get("/runs", params={"project": "fixture"}).json()["items"]
        report, tile = (service.owner.get(f"/runs/{run['id']}{part}").json() for part in ("/report", "/timeline/16/0"))
    old = json.loads((stored / "report.json").read_text())
    assert essentials(report) == essentials(old)
    assert (report["totals"], report["warnings"]) == (old["totals"], old["warnings"])
    assert len(tile["role"]) == len(tile["name"]) > 0


@pytest.mark.slow
def test_the_first_schedules_watches_and_destinations_still_open(tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "fixtures/cluster-1/data.zip") as archive:
        archive.extractall(tmp_path / "data")
    with Service(tmp_path, "--no-worker") as service:
        (run,), (watch,) = (service.owner.get(path).json()["items"] for path in ("/runs", "/watches"))
        answer = service.owner.get(f"/runs/{run['id']}/what-if", params={"scale": "kernels=0"}).json()
        (finding,) = service.owner.get(f"/watches/{watch['id']}").json()["summary"]["findings"]
        (destination,) = service.owner.get("/destinations", params={"project": "cluster"}).json()["items"]
    # The kernel of 500 µs hid an all-reduce of 100.
    assert answer["base_us"] - answer["predicted_us"] == pytest.approx(400, abs=20)
    assert (finding["kind"], finding["line"], destination["name"]) == ("periodic_stall", 20, "hook")


@pytest.mark.slow
def test_a_renamed_project_and_the_lines_that_wait_for_a_collective_still_open(tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "fixtures/renamed-1/data.zip") as archive:
        archive.extractall(tmp_path / "data")
    with Service(tmp_path, "--no-worker") as service:
        (run,) = service.owner.get("/runs", params={"project": "before"}).json()["items"]
    assert (run["project"], run["top_finding"]) == ("after", "One rank holds up the others")
    # Rank 1 sleeps for 300 ms on line 8, which hid 200 ms of Python on rank 0.
    schedule = read_run([tmp_path / "data/runs" / run["id"] / "upload"]).schedule
    assert what_if(schedule, parse_scales(["a.py:8=0"])).predicted_us == pytest.approx(200_000, rel=0.05)


def test_the_first_notes_on_memory_still_open():
    whole, killed = (
        build_report(load(Path(__file__).parent / f"fixtures/memory-1/{name}.backspan"))
        for name in ("blocks", "killed")
    )
    assert whole.memory[0].includes_earlier
    assert whole.memory[0].at_peak.kinds["parameters"] == 4 * 3 * (2 * 64 * 256 + 256 + 64)
    assert (killed.findings[0].kind, killed.findings[0].line) == ("out_of_memory", 11)
