"""Stored files that are damaged, lost or left over."""

import os
import time
import zipfile

import pytest

from support.archives import zip_of
from support.commands import until
from support.pictures import TRAINING, trace_of
from support.ranks import rank_trace
from support.service import Service

pytestmark = pytest.mark.slow
TRACE = trace_of(TRAINING)
OF_A_RUN = ("upload", "events.parquet", "events-schedule.parquet")


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def scramble(path):
    """Damage the file's data but not its footer, so that it still opens."""
    content = path.read_bytes()
    path.write_bytes(content[:30] + bytes(200) + content[230:])


def tile_of(service, run_id):
    return service.owner.get(f"/runs/{run_id}/timeline/8/0")


@pytest.mark.parametrize("damage", [cut, scramble, os.unlink])
def test_damaged_events_are_rebuilt_from_the_upload(service, damage):
    sound, run_id = (service.upload(TRACE, project="mending")["id"] for _ in range(2))
    damage(service.data_dir / "runs" / run_id / "events.parquet")

    def rebuilt():
        reply = tile_of(service, run_id)
        assert reply.status_code == 200 or (reply.status_code, "rebuilt" in reply.json()["detail"]) == (503, True)
        return reply.is_success and reply.json()

    assert until(rebuilt, "the timeline") == tile_of(service, sound).json()


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_text("no trace")], ids=["gone", "damaged"])
def test_events_that_cannot_be_rebuilt_say_so_and_the_report_stays(service, damage):
    run_id = service.upload(TRACE, project="mending")["id"]
    cut(service.data_dir / "runs" / run_id / "events.parquet")
    damage(service.data_dir / "runs" / run_id / "upload")
    until(lambda: tile_of(service, run_id).status_code == 410, "the answer")
    assert "damaged or gone" in tile_of(service, run_id).json()["detail"]
    assert service.owner.get(f"/runs/{run_id}/report").json()["steps"]["median_us"] == 72


@pytest.mark.parametrize("damage", [cut, os.unlink])
def test_a_file_that_was_lost_is_stored_when_it_is_sent_again(service, damage):
    def send():
        key, group = {"Idempotency-Key": damage.__name__}, {"group": damage.__name__, "rank": 0, "world_size": 1}
        replies = [
            service.owner.post("/runs", content=TRACE, params={"project": "mending"}, headers=key),
            service.owner.post("/runs", content=rank_trace(0), params={"project": "mending", **group}),
        ]
        runs = [service.settled_run(reply.json()["id"]) for reply in replies]
        return {run["id"]: (run["status"], service.owner.get(f"/runs/{run['id']}/file").content) for run in runs}

    whole, grouped = before = send()
    ((blob_id,),) = service.sql("select blob_id from parts where run_id = :id", id=grouped)
    for path in (f"runs/{whole}/upload", f"parts/{blob_id}"):
        damage(service.data_dir / path)
    assert send() == before


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("left over")
        os.utime(folder / name, (time.time() - 7200,) * 2)
    return [folder / name for name in names]


def test_orphans_stay_out_of_backups_and_are_removed_but_other_files_are_not(new_service, tmp_path):
    with new_service("--no-worker") as service:
        run_id, job_id = service.upload(TRACE)["id"], service.submit(script="pass")
        stored = sorted([f"jobs/{job_id}.zip", *(f"runs/{run_id}/{name}" for name in OF_A_RUN)])
        for name in stored:
            os.utime(service.data_dir / name, (0, 0))
        orphans = plant(service.data_dir, f"runs/{'a' * 12}/upload", f"parts/{'b' * 12}", f"jobs/{'c' * 12}.zip")
        own = plant(service.data_dir, "runs/experiment/last.pt", "scratch/notes/today.txt")
        assert service.admin("backup", tmp_path / "backup.zip").returncode == 0
        with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
            assert sorted(name[6:] for name in archive.namelist() if name.startswith("blobs/")) == stored
        service.stop()
        service.start()
        until(lambda: not any(path.exists() for path in [*orphans, orphans[0].parent]), "the orphans to go")
        assert all(path.exists() for path in [*own, *(service.data_dir / name for name in stored)])


def test_an_archives_interim_files_go_after_a_crash_but_those_that_a_late_rank_needs_stay(new_service):
    with new_service("--no-worker") as service:
        whole, group = (
            service.upload(TRACE)["id"],
            service.upload(rank_trace(0), group="job", rank=0, world_size=1)["id"],
        )
        service.stop()
        left = plant(service.data_dir, *(f"runs/{whole}/{name}" for name in ("ranks.json", "rank-0.input-0")))
        service.start()
        until(lambda: not any(path.exists() for path in left), "the interim files to go")
    assert (service.data_dir / f"runs/{group}/rank-0.result").exists()
    assert (service.data_dir / f"runs/{whole}/upload").exists()


@pytest.mark.parametrize("is_marked", [True, False], ids=["of this release", "of an earlier one"])
def test_files_are_kept_when_the_service_starts_on_another_database(tmp_path, is_marked):
    with Service(tmp_path, "--no-worker") as service:
        upload = service.data_dir / "runs" / service.upload(TRACE)["id"] / "upload"
        service.stop()
        for path in [service.data_dir / "backspan.sqlite", *([] if is_marked else service.data_dir.glob("owners/*"))]:
            path.unlink()
        service.start()
        service.wait_for(f"{len(OF_A_RUN)} stored files belong to nothing in this database, and are kept")
        assert upload.read_bytes() == TRACE


def test_the_source_of_every_rank_is_kept(service, run_file):
    with zipfile.ZipFile(run_file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    renamed = {name: content.replace(b"mlp.py", b"other.py") for name, content in members.items()}
    both = zip_of({"backspan-rank-0.backspan": zip_of(members), "backspan-rank-1.backspan": zip_of(renamed)})
    run_id = service.upload(both, project="mending")["id"]
    for rank in (0, 1):
        path = service.owner.get(f"/runs/{run_id}/report?rank={rank}").json()["lines"][0]["file"]
        assert "class Classifier" in service.owner.get(f"/runs/{run_id}/source", params={"path": path}).json()["text"]
