"""A run that was recorded with no source says so, and no view of it fails or leads to a missing file."""

import pytest
from playwright.sync_api import expect

from .steps import open_view

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
TO_SOURCE = "a[href*='/source?']"


@pytest.fixture(scope="module")
def run_id(service, sourceless_file):
    return service.upload(sourceless_file.read_bytes(), project="sourceless")["id"]


def test_its_findings_source_view_and_rerun_say_that_it_holds_none(page, service, run_id):
    page.goto(f"{service.url}/runs/{run_id}")
    expect(page.get_by_role("region", name="Findings")).to_contain_text("This run holds no source")
    expect(page.locator(TO_SOURCE)).to_have_count(0)
    page.get_by_role("link", name="Edit and rerun").click()
    expect(page.get_by_text("This run holds no source, so there is no code to edit.")).to_be_visible()
    open_view(page, "Code")
    expect(page.get_by_role("heading", name="This run holds no source")).to_be_visible()
    page.locator(".empty").get_by_role("link", name="Lines").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text("interpolation.py:")
    expect(page.locator(TO_SOURCE)).to_have_count(0)


def test_its_comparison_says_so_in_place_of_the_source(page, service, run_id, sourceless_file):
    again = service.upload(sourceless_file.read_bytes(), project="sourceless", name="again")["id"]
    page.goto(f"{service.url}/compare?runs={run_id},{again}&view=source")
    changes = page.get_by_role("region", name="What changed")
    expect(changes).to_contain_text("holds no source")
    expect(changes).to_contain_text("interpolation.py:")
    expect(changes.locator("a[href*='view=source&pair']")).to_have_count(0)
