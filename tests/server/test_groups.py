"""Ranks that are sent one by one, and retention."""

import gzip
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import backspan as api
from support.commands import until
from support.pictures import TRAINING, trace_of
from support.ranks import JOB, rank_trace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(starter, tmp_path_factory):
    with starter(tmp_path_factory.mktemp("groups"), "--no-worker", rank_wait_s=0.2) as running:
        yield running


@pytest.fixture
def own_service(new_service):
    """A service for a test that counts all stored files, or changes the settings."""
    with new_service("--no-worker", rank_wait_s=0.2) as running:
        yield running


def send(service, group, rank, content=None, **params):
    params = {"group": group, "rank": rank, "world_size": 3, **params}
    return service.owner.post("/runs", params=params, content=content or rank_trace(rank))


def report_of(service, run_id, **params):
    assert service.settled_run(run_id)["status"] == "ready"
    return service.owner.get(f"/runs/{run_id}/report", params=params).json()


def test_ranks_join_in_any_order_however_late_and_give_the_report_of_their_folder(own_service, tmp_path):
    service = own_service
    run_id = send(service, "late", 2).json()["id"]
    assert report_of(service, run_id)["rank"] == 2
    alone = service.owner.get(f"/runs/{run_id}/timeline/8/0?rank=2").json()
    assert send(service, "late", 0, gzip.compress(rank_trace(0))).json()["id"] == run_id
    assert "Only 2 of the job's 3 ranks" in report_of(service, run_id)["warnings"][0]
    assert send(service, "late", 1).json()["id"] == run_id
    (tmp_path / "logs").mkdir()
    for name, content in JOB.items():
        (tmp_path / name).write_bytes(content)
    assert report_of(service, run_id) == msgspec.to_builtins(api.report(tmp_path / "logs"))
    tiles = [service.owner.get(f"/runs/{run_id}/timeline/8/0?rank={rank}").json() for rank in (0, 2)]
    assert [tile == alone for tile in tiles] == [False, True]
    (tmp_path / "download").write_bytes(service.owner.get(f"/runs/{run_id}/file").content)
    assert msgspec.to_builtins(api.report(tmp_path / "download")) == report_of(service, run_id)
    service.owner.delete(f"/runs/{run_id}")
    assert list((service.data_dir / "parts").iterdir()) == []


def test_ranks_that_come_together_and_twice_make_one_run(own_service):
    service = own_service
    with ThreadPoolExecutor(9) as pool:
        (run_id,) = {reply.json()["id"] for reply in pool.map(lambda n: send(service, "rush", n % 3), range(9))}
    assert len(report_of(service, run_id)["ranks"]) == 3
    run = service.owner.get(f"/runs/{run_id}").json()
    assert (run["parts"], run["size_bytes"]) == (3, sum(map(len, JOB.values())))
    assert sorted(path.stat().st_size for path in (service.data_dir / "parts").iterdir()) == sorted(
        map(len, JOB.values())
    )
    assert send(service, "rush", 0, project="other").json()["id"] != run_id


def test_run_files_join_too_and_a_rank_that_is_no_trace_is_left_out(service, run_file):
    for rank, content in ((2, run_file.read_bytes()), (1, b"not a trace"), (0, run_file.read_bytes())):
        run_id = send(service, "files", rank, content).json()["id"]
    report = report_of(service, run_id, rank=2)
    assert ([row["rank"] for row in report["ranks"]], report["attribution"]) == ([0, 2], "line")
    assert any(warning.startswith("Rank 1 was left out.") for warning in report["warnings"])


def test_a_file_that_does_not_fit_its_group_is_refused_and_replaces_nothing(service):
    run_id = send(service, "strict", 0).json()["id"]
    assert "another file for rank 0" in send(service, "strict", 0, rank_trace(1)).json()["detail"]
    assert "a job with 3 ranks" in send(service, "strict", 1, world_size=8).json()["detail"]
    assert "below `world_size`" in send(service, "strict", 3).json()["detail"]
    assert "together" in service.owner.post("/runs?rank=1", content=b"x").json()["detail"]
    assert service.settled_run(run_id)["parts"] == 1


def test_a_corrected_file_under_the_same_key_replaces_one_that_failed(service):
    def sent(content):
        reply = service.owner.post("/runs", content=content, headers={"Idempotency-Key": "mended"})
        return service.settled_run(reply.json()["id"])

    failed, mended = sent(b"oops"), sent(trace_of(TRAINING))
    assert (failed["status"], mended["status"], mended["id"]) == ("failed", "ready", failed["id"])


def test_an_upload_to_one_project_cannot_change_a_run_that_was_moved_to_another(service):
    key = {"Idempotency-Key": "moved"}
    whole = service.owner.post("/runs", content=b"oops", headers=key).json()["id"]
    for run_id in (whole, send(service, "moved", 0).json()["id"]):
        service.settled_run(run_id)
        service.owner.patch(f"/runs/{run_id}", json={"project": "private"})
    assert "moved to another project" in send(service, "moved", 1).json()["detail"]
    assert service.owner.post("/runs", content=trace_of(TRAINING), headers=key).status_code == 409
    assert service.owner.get(f"/runs/{whole}/file").content == b"oops"


def test_text_that_postgresql_cannot_hold_does_not_fail_a_run_or_a_search(service):
    run = service.upload(
        trace_of(TRAINING).replace(b"aten::mul", b"aten::\\u0000mul\\\\u0000"), filename="\0" + "é" * 999
    )
    assert report_of(service, run["id"])["ops"][0]["name"].endswith("mul\\u0000")
    assert service.owner.get("/runs", params={"q": "\0", "project": "\0"}).json()["total"] == 0


def test_retention_drops_old_traces_but_keeps_timings_baselines_and_history(own_service):
    service = own_service
    old, pinned, recent = service.add_runs("kept", [100, 110, 120], name="train")
    grouped = send(service, "old", 0, project="kept").json()["id"]
    report = report_of(service, old)
    service.settled_run(grouped)
    service.owner.put(f"/runs/{pinned}/baseline")
    for run_id in (old, pinned, grouped):
        service.sql("update runs set received_at = '2020-01-01 00:00:00' where id = :id", id=run_id)
    service.stop()
    service.env = {**service.env, "BACKSPAN_RETENTION_DAYS": "30"}
    service.start()
    until(lambda: all(service.settled_run(one)["is_pruned"] for one in (old, grouped)), "retention")
    files = [service.owner.get(f"/runs/{one}/file").status_code for one in (old, grouped, pinned, recent)]
    assert (files, (service.data_dir / "runs" / old).exists()) == ([410, 410, 200, 200], False)
    assert "Its timings are kept" in service.owner.get(f"/runs/{old}/timeline").json()["detail"]
    assert report_of(service, old) == report
    assert service.owner.get("/compare", params={"base": old, "new": recent}).json()["ratio"] == pytest.approx(1.2)
    assert [send(service, "old", rank, project="kept").status_code for rank in (0, 1)] == [202, 409]
