"""The Memory page: kinds, plans, a run that ran out, and a snapshot."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import backspan
from backspan.model.fit import MemoryLimit, fit_to
from support.snapshots import Allocator

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("signed_in")]

FIXTURES = Path(__file__).parents[1] / "fixtures"


def url_of(service, content):
    return f"{service.url}/runs/{service.upload(content, project='memory')['id']}"


@pytest.fixture(scope="module")
def blocks_url(service):
    return url_of(service, (FIXTURES / "memory-1/blocks.backspan").read_bytes())


def test_a_kind_leads_to_its_lines_and_the_chart_to_the_source(page, blocks_url):
    page.goto(f"{blocks_url}/memory")
    page.get_by_role("button", name="parameters").click()
    page.reload()
    expect(page.get_by_role("button", name="parameters")).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_role("table", name="Alive at the peak")).not_to_contain_text("criterion")
    chart = page.get_by_role("img", name="Memory over time")
    expect(chart).to_contain_text("peak")
    box = chart.bounding_box()
    for share in range(12, 40):
        page.mouse.move(box["x"] + box["width"] * share / 100, box["y"] + box["height"] / 2)
        page.wait_for_timeout(60)
        if "last by train.py" in chart.text_content():
            break
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".line.selected")).to_be_visible()
    expect(page.locator(".gutter.held").filter(has_text="MiB").first).to_be_visible()


@pytest.mark.parametrize("limit", ["70%", "8 MB", "3MiB"])
def test_the_page_offers_the_plans_that_the_command_does(page, blocks_url, limit):
    fit = fit_to(MemoryLimit.parse(limit), backspan.report(FIXTURES / "memory-1/blocks.backspan").memory[0], 1)
    page.goto(f"{blocks_url}/memory")
    page.get_by_role("searchbox", name="Limit").fill(limit)
    titles = [". ".join(change.title for change in plan.changes) for plan in fit.plans or [fit.nearest]]
    expect(page.get_by_role("region", name="Make it fit").locator("summary > b")).to_have_text(titles)


def test_a_killed_run_and_a_snapshot_show_memory_and_no_times(page, service):
    allocator = Allocator().train(2)
    allocator.fail(2000, 12)
    for content, text in (
        ((FIXTURES / "memory-1/killed.backspan").read_bytes(), "a leak"),
        (allocator.pickled(), "1.95 GiB"),
    ):
        page.goto(url_of(service, content))
        expect(page.get_by_role("region", name="Findings")).to_contain_text("Out of memory")
        expect(page.get_by_role("link", name="Timeline")).to_have_count(0)
        page.get_by_role("link", name="What holds the memory").click()
        expect(page.get_by_role("main")).to_contain_text(text)
        expect(page.get_by_role("table", name="Alive when memory ran out")).to_contain_text(re.compile(r"\.py:\d+"))


def test_a_peak_that_is_not_whole_says_so(page, service):
    page.goto(f"{url_of(service, (FIXTURES / 'format-2/tiny.backspan').read_bytes())}/memory")
    expect(page.get_by_role("region", name="Peak", exact=True)).to_contain_text("without what was allocated before")
    expect(page.get_by_role("region", name="Make it fit")).to_have_count(0)
