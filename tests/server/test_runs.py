"""Uploading, listing, editing and deleting runs."""

import csv
import io
import json

import msgspec
import pytest

from backspan.pipeline import read_reports
from support.pictures import TRAINING, trace_of

pytestmark = pytest.mark.slow
TRACE = trace_of(TRAINING)


@pytest.fixture(scope="module")
def stored(service, run_file):
    return service.upload(run_file.read_bytes(), project="stored")


def test_the_report_from_the_database_is_the_report_of_the_file(service, run_file, stored):
    local = msgspec.to_builtins(read_reports([run_file])[0])
    assert service.owner.get(f"/runs/{stored['id']}/report").json() == local
    assert (stored["name"], stored["hardware"]) == ("mlp", local["provenance"]["hardware"])
    assert service.owner.get(f"/runs/{stored['id']}/file").content == run_file.read_bytes()
    query = "select name, forward_us, backward_us from timings where run_id = :id and grouping = 'ops'"
    rows = service.sql(f"{query} order by position", id=stored["id"])
    assert rows == [(op["name"], op["forward_us"], op["backward_us"]) for op in local["ops"]]


def test_source_is_served_from_the_run_and_never_from_the_disk(service, stored):
    file = service.owner.get(f"/runs/{stored['id']}/report").json()["lines"][0]["file"]
    assert "class Classifier" in service.owner.get(f"/runs/{stored['id']}/source", params={"path": file}).json()["text"]
    assert service.owner.get(f"/runs/{stored['id']}/source", params={"path": __file__}).status_code == 404


def test_a_tile_labels_a_backward_node_with_its_line_and_module(service, stored):
    layout = service.owner.get(f"/runs/{stored['id']}/timeline").json()
    level = (layout["duration_ns"] // layout["buckets_per_tile"]).bit_length()
    tile = service.owner.get(f"/runs/{stored['id']}/timeline/{level}/0").json()
    entry = tile["name"].index(tile["texts"].index("AddmmBackward0"))
    assert tile["texts"][tile["op"][entry]] == "aten::addmm"
    assert tile["texts"][tile["module"][entry]].startswith("model.")
    assert tile["line"][entry] > 0
    assert service.owner.get(f"/runs/{stored['id']}/timeline/{level}/1").status_code == 404


def test_exports_add_up_and_keep_formulas_as_text(service):
    run = service.upload(TRACE.replace(b"aten::mul", b"=cmd(1,2)"))
    text = service.owner.get(f"/runs/{run['id']}/tables/ops?format=csv").content.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert rows[0]["name"] == "'=cmd(1,2)"
    assert (
        sum(float(row[key] or 0) for row in rows for key in ("forward_us", "backward_us", "rest_us")) == run["step_us"]
    )
    assert service.owner.get(f"/runs/{run['id']}/tables/ops").json()["rows"][0]["name"] == "=cmd(1,2)"


def test_lists_are_paged_and_filtered(service):
    for name, tag in (("100%", "a"), ("resnet one", "a"), ("resnet two", "b")):
        service.upload(
            TRACE,
            project="listed",
            name=name,
            tag=[tag, "nightly übung" if tag == "b" else "c"],
            hardware=f"GPU {tag}",
            git_commit=f"c0ffee{tag}",
        )

    def names(**params):
        page = service.owner.get("/runs", params={"project": "listed", **params}).json()
        return page["total"], [run["name"] for run in page["items"]]

    assert names(limit=2) == (3, ["resnet two", "resnet one"])
    assert names(limit=2, offset=2) == (3, ["100%"])
    assert names(q="RESNET one") == names(q="resnet", tag="a") == (1, ["resnet one"])
    assert names(q="NIGHTLY ÜBUNG") == (1, ["resnet two"])
    assert names(q="%") == (1, ["100%"])
    assert names(hardware="GPU b") == names(q="c0ffeeb") == (1, ["resnet two"])
    assert names(q="'; drop table runs; --") == names(status="failed") == (0, [])


def test_a_run_is_edited_and_deleted_with_its_files(service):
    run = service.upload(TRACE, tag=["old", "kept"], notes="first")
    path = f"/runs/{run['id']}"
    edited = service.owner.patch(path, json={"name": "né <b>", "project": "moved", "tags": ["new", "kept"]}).json()
    assert (
        edited
        == service.owner.get(path).json()
        == run | {"name": "né <b>", "project": "moved", "tags": ["kept", "new"]}
    )
    assert service.owner.delete(path).status_code == 204
    assert service.owner.get(f"{path}/report").status_code == 404
    assert not (service.data_dir / "runs" / run["id"]).exists()


def test_a_file_that_is_no_trace_fails_with_its_cause_and_is_kept(service):
    run = service.upload(b'{"loss": 1}')
    assert (run["status"], run["step_us"]) == ("failed", None)
    assert "traceEvents" in run["error"]
    assert service.owner.get(f"/runs/{run['id']}/report").status_code == 409
    assert service.owner.get(f"/runs/{run['id']}/file").content == b'{"loss": 1}'


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"content": b""}, 400, "empty"),
        ({"files": {"file": TRACE}}, 415, "--data-binary"),
        ({"content": TRACE, "params": {"name": "a\nb"}}, 422, "name: must not hold line breaks"),
        ({"content": TRACE, "params": {"projekt": "a"}}, 422, "projekt"),
    ],
)
def test_a_bad_upload_is_refused_with_its_cause(service, request_, status, cause):
    reply = service.owner.post("/runs", **request_)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)


def test_an_acknowledged_upload_survives_a_kill_and_an_oversized_one_leaves_nothing(new_service):
    with new_service("--no-worker", max_upload_bytes=len(TRACE)) as service:
        assert service.owner.post("/runs", content=iter([TRACE, b" "])).status_code == 413
        run_id = service.owner.post("/runs", content=TRACE).json()["id"]
        service.kill()
        service.start()
        assert service.settled_run(run_id)["step_us"] == 72
        assert [path.name for path in (service.data_dir / "runs").iterdir()] == [run_id]


def test_names_with_lone_surrogates_are_refused_not_stored(service, stored):
    reply = service.owner.patch(
        f"/runs/{stored['id']}", content=json.dumps({"notes": "\ud800"}), headers={"Content-Type": "application/json"}
    )
    assert reply.status_code == 422
