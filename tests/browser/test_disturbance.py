"""The overview of a run that other load disturbed."""

import msgspec
import pytest
from playwright.sync_api import expect

from support.modelled import with_modelled_times
from support.recordings import load
from support.stalled import disturbed_report, stalled

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]


def test_the_disturbance_comes_first_with_each_steps_load_in_a_closed_detail(page, run_url, run_file):
    report = disturbed_report(*stalled(with_modelled_times(load(run_file)), baseline_factor=4))
    body = msgspec.json.encode({"report": report, "shortened": []})
    page.route(
        "**/api/v1/runs/*/report/short*", lambda route: route.fulfill(body=body, content_type="application/json")
    )
    page.goto(run_url)
    top = page.get_by_role("region", name="What limits the step")
    expect(top.locator(".diagnosis")).to_contain_text("Other load on the machine disturbed this run")
    expect(top.get_by_role("note", name="Disturbance")).to_contain_text(report.warnings[0])
    expect(page.get_by_text(report.warnings[0])).to_have_count(1)
    expect(top.get_by_role("table")).to_be_hidden()
    top.get_by_text("The load in each step").click()
    expect(top.get_by_role("row")).to_have_count(1 + len(report.steps.load))
    expect(top.get_by_role("columnheader")).to_have_text(
        ["Stage", "Time", "On a core", "Waiting for a core", "Outcome"]
    )
