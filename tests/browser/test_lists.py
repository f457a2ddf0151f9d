"""The list of runs and a project's page: what they claim, what they remember, and how they fit a small screen."""

import re

import pytest
from playwright.sync_api import expect

from support.watched import send_report, simulated_report

from .steps import open_link

pytestmark = [pytest.mark.browser, pytest.mark.slow]
NAME = "resnet50-with-a-name-that-is-long-enough-to-need-room"


@pytest.fixture(scope="module")
def runs(service):
    """Nineteen steady runs, a disturbed one and a slow one, oldest first."""
    steps_us = [1000 + 10 * (index % 3) for index in range(19)] + [3000, 1500]
    ids = service.add_runs("Listed", steps_us, name=NAME, hardware="rig", git_branch="main")
    service.sql("update runs set disturbance = 'Other load.' where id = :id", id=ids[-2])
    return ids


def test_only_a_change_that_the_comparison_confirms_is_named(page, service, runs):
    open_link(page, service, "/?project=listed")
    changes = page.locator("tbody .trend > span")
    expect(changes).to_have_text(["Slower +50.0%", "disturbed", *["no clear change"] * 18, "no earlier run"])
    slow = page.get_by_role("row").nth(1)
    expect(slow.get_by_role("link", name="main")).to_be_visible()
    expect(slow.locator("polyline")).to_be_visible()
    slow.get_by_role("link", name="Slower").click()
    page.wait_for_url(re.compile(f"compare.*{runs[-3]}.*{runs[-1]}"))


def test_a_runs_verdict_is_that_of_its_report(page, service, sourceless_file):
    run_id = service.upload(sourceless_file.read_bytes(), project="judged")["id"]
    first = service.owner.get(f"/runs/{run_id}/report").json()["findings"][0]
    open_link(page, service, "/?project=judged")
    expect(page.get_by_role("cell", name=re.compile(r"\d findings?"))).to_contain_text(first["title"].replace("`", ""))


def test_ticks_outlast_back_and_stop_at_what_a_comparison_takes(page, service, runs):
    open_link(page, service, "/?project=Listed")
    boxes = page.get_by_role("checkbox")
    for index in range(20):
        boxes.nth(index).check()
    expect(boxes.nth(20)).to_be_disabled()
    expect(page.get_by_text("A comparison takes up to 20 runs")).to_be_visible()
    expect(page).to_have_url(re.compile(runs[1]))
    page.get_by_role("link", name="Workers").click()
    page.get_by_role("heading", name="Workers").wait_for()
    page.go_back()
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(20)
    page.get_by_role("button", name="Untick all").click()
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(0)


def test_a_projects_page_has_its_series_and_what_is_running(page, service, runs):
    send_report(service.owner, simulated_report(name="pretraining", world_size=100_000), "listed")
    job_id = service.submit(script="pass", project="listed", pool="nowhere", name="waiting job")
    open_link(page, service, "/projects")
    page.get_by_role("link", name="Listed").click()
    expect(page.get_by_role("table", name="Series")).to_contain_text(re.compile(rf"{NAME}.*1\.50 ms.*Slower \+50"))
    live = page.get_by_role("table", name="Live jobs").get_by_role("link")
    expect(live).to_have_text(["pretraining", "waiting job"])
    service.owner.post(f"/jobs/{job_id}/cancel")
    expect(live).to_have_text(["pretraining"])


SPILLS = """() => [...document.querySelectorAll("html, header.top, main, .panel, .title")]
  .filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.outerHTML.slice(0, 80))"""


def test_names_stay_whole_and_nothing_spills_on_a_tablet_or_a_phone(page, service, runs):
    service.submit(script="pass", project="listed", pool="nowhere", name=NAME)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(service.url)
    expect(page.get_by_label("Token")).to_be_in_viewport(ratio=1)
    assert page.get_by_label("Token").bounding_box()["width"] > 120
    assert page.evaluate(SPILLS) == []
    for path in ("/?project=listed", "/project?name=listed", "/jobs?project=listed"):
        open_link(page, service, path)
        name = page.get_by_role("link", name=NAME).last
        for width in (768, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert (name.bounding_box()["width"] > 120, page.evaluate(SPILLS)) == (True, [])
    for control in page.locator("header.top").locator("a, button").all():
        expect(control).to_be_in_viewport(ratio=0.9)
