"""Follows a live job on its page."""

import pytest
from playwright.sync_api import expect

from support.watched import endless_script, watch_id_in, watching

from .steps import open_link

pytestmark = [pytest.mark.browser, pytest.mark.slow]
PATIENT = {"timeout": 120_000}


def test_a_live_job_is_followed_and_captured_on_demand(page, service, tmp_path):
    script = endless_script(tmp_path, body="time.sleep(0.4 * (steps % 40 == 0))  # stalls")
    with watching(service, tmp_path, "--name", "<b>live</b>", "train.py", project="watched") as job:
        watch_id_in(job)
        open_link(page, service, "/watches?project=watched")
        page.get_by_role("link", name="<b>live</b>").click()
        steps = page.get_by_role("region", name="Steps", exact=True).locator(".value")
        expect(steps).not_to_have_text(steps.inner_text(), **PATIENT)
        expect(page.get_by_role("img", name="Step time by step").locator(".scatterlayer .trace")).to_have_count(
            4, **PATIENT
        )
        findings = page.get_by_role("region", name="Findings")
        expect(findings).to_contain_text(f"train.py:{script.line('stalls')}", **PATIENT)

        page.set_viewport_size({"width": 390, "height": 800})
        assert findings.locator(".place").first.bounding_box()["width"] > 60
        page.set_viewport_size({"width": 1280, "height": 800})

        page.get_by_role("button", name="Capture now").click(**PATIENT)
        requested = page.get_by_role("row").filter(has_text="Requested")
        expect(requested.get_by_role("link", name="Compare with")).to_be_visible(**PATIENT)
        (tmp_path / "stop").touch()
        took = int(job.wait_for(r"took (\d+) steps")[1])
        expect(page.get_by_role("status").filter(has_text="ended")).to_be_visible(**PATIENT)
        expect(steps).to_have_text(f"{took:,}")
        expect(page.get_by_role("button", name="Capture now")).to_have_count(0)
    requested.get_by_role("link", name="Open run").click()
    expect(page.get_by_text(f"train.py:{script.line('trains')}").first).to_be_visible(**PATIENT)
    # A capture can be healthy in a job that is not, so the project's page keeps the job's finding in sight.
    page.goto(f"{service.url}/project?name=watched")
    (listed,) = service.owner.get("/watches", params={"project": "watched", "q": "<b>live</b>"}).json()["items"]
    expect(page.get_by_role("table", name="Live jobs").get_by_title(listed["top_finding"])).to_be_visible()
