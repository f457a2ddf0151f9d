"""Uploads lose no file, hide no failure, and take nobody away from their work."""

import re

import pytest
from playwright.sync_api import expect

from support.archives import tar_of
from support.pictures import TRAINING, trace_of
from support.ranks import JOB, rank_trace
from support.servers import ROOT

from .steps import drop, held_request, open_link, upload_to

pytestmark = [pytest.mark.browser, pytest.mark.slow]
TRACE = trace_of(TRAINING).decode()
JULIA = ROOT / "tests/fixtures/format-2/julia.backspan"


def hold_upload(page, name):
    drop(page, name, TRACE)
    return held_request(page, f"**/api/v1/runs?filename={name}*", lambda: upload_to(page, "default"))


def names_in(service, project):
    return sorted(run["name"] for run in service.owner.get("/runs", params={"project": project}).json()["items"])


def test_a_first_upload_that_fails_behind_a_second_is_reported(page, service, signed_in, expected_statuses):
    expected_statuses.add(507)
    first = hold_upload(page, "first.json")
    drop(page, "second.json", TRACE)
    upload_to(page, "default")
    expect(page.get_by_text("Uploaded second.json")).to_be_visible()
    first.fulfill(status=507, json={"detail": "The disk is full."})
    expect(page.get_by_role("alert")).to_contain_text("first.json: The disk is full.")


def test_a_file_that_is_taken_and_cannot_be_read_is_reported_on_any_page(page, service, signed_in):
    drop(page, "junk.backspan", "not a run")
    upload = held_request(page, "**/api/v1/runs?filename=junk*", lambda: upload_to(page, "default"))
    page.keyboard.press("a")
    upload.continue_()
    expect(page.get_by_role("alert")).to_contain_text("junk.backspan could not be read", timeout=60_000)


def test_a_finished_upload_leaves_an_open_dialog_alone_and_offers_its_run(page, service):
    open_link(page, service, "/settings")
    upload = hold_upload(page, "patient.json")
    page.get_by_role("button", name="New token").click()
    page.get_by_label("Name").fill("half typed")
    upload.continue_()
    expect(page.get_by_text("Uploaded patient.json")).to_be_visible()
    expect(page.get_by_label("Name")).to_have_value("half typed")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("link", name="Open the run").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("patient")


def test_an_upload_opens_its_run_without_the_rank_of_the_page_before(page, service):
    open_link(page, service, f"/runs/{service.upload(tar_of(JOB))['id']}?rank=2")
    drop(page, "rankless.json", TRACE)
    upload_to(page, "default")
    expect(page.get_by_role("heading", level=1)).to_contain_text("rankless")
    assert "rank=" not in page.url


def test_one_run_joins_the_traces_and_sends_a_julia_profile_beside_them(page, service):
    open_link(page, service, "/?project=mixed")
    contents = {"julia.tree.txt": b"Overhead", "rank0.json": rank_trace(0), "rank1.json": rank_trace(1)}
    files = [{"name": name, "mimeType": "text/plain", "buffer": content} for name, content in contents.items()]
    page.locator("header input[type=file]").set_input_files(files)
    expect(page.get_by_role("dialog")).to_contain_text("a run of its own: julia.tree.txt")
    page.get_by_role("button", name="One run").click()
    expect(page.get_by_role("checkbox")).to_have_count(2)
    assert names_in(service, "mixed") == ["julia.tree.txt", "rank0.json and 1 more"]


def test_each_run_file_of_a_dropped_folder_becomes_a_run(page, service, run_file, tmp_path):
    for name, content in {"a.backspan": run_file, "b.backspan": JULIA, "config.json": None, "last.pt": None}.items():
        (tmp_path / name).write_bytes(content.read_bytes() if content else b"{}")
    open_link(page, service, "/?project=folder")
    page.get_by_role("button", name="Upload").wait_for()
    # Only the browser itself can drop a folder.
    browser = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 500, "data": data})
    dialog = page.get_by_role("dialog", name="Upload 2 files")
    expect(dialog).to_contain_text(re.compile(r"Left out.*config\.json.*last\.pt"))
    dialog.get_by_role("button", name="Upload").click()
    expect(page.get_by_role("checkbox", disabled=False)).to_have_count(2)
