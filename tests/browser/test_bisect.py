"""The pages of gates and bisects, with a stand-in for the worker. tests/jobs runs both on a real one."""

import pytest
from playwright.sync_api import expect

from support.jobs import claim_job
from support.pictures import stretched

from .steps import open_link

pytestmark = [pytest.mark.browser, pytest.mark.slow]
GOOD, BROKEN, SLOW, POOL = "a" * 40, "b" * 40, "c" * 40, "bisect-page"


def test_a_regression_is_bisected_with_one_click_and_the_page_names_the_commit_and_its_line(page, service):
    worker = service.client(service.new_token("worker"))
    for commit, step_us in ((GOOD, 1000), (SLOW, 4000)):
        job_id = service.submit(git_url="file:///repository", git_commit=commit, pool=POOL, project=POOL)
        attempt = f"/attempts/{claim_job(worker, job_id, POOL)['attempt']}"
        run = service.settled_run(worker.post(f"{attempt}/run", content=stretched(step_us)).json()["id"])
        worker.post(f"{attempt}/finish", json={"status": "succeeded"})
        if commit == GOOD:
            service.owner.put(f"/runs/{run['id']}/baseline").raise_for_status()
    open_link(page, service, f"/project?name={POOL}")
    page.get_by_role("button", name="Bisect").click()
    page.wait_for_url("**/jobs/*")
    claim = claim_job(worker, page.url.rpartition("/")[2], POOL)
    assert (claim["bisect"]["good"], claim["git_revision"]) == (GOOD, SLOW)

    attempt = f"/attempts/{claim['attempt']}"
    tried = [
        {"commit": SLOW, "subject": "Add a <b>layer", "finding": "slow", "ratio": 1.25},
        {"commit": BROKEN, "subject": "Tidy", "finding": "skipped", "reason": "It raised KeyError"},
    ]
    progress = {"stage": "profiled", "step": 2, "steps": 5, "variant": "pair 1, NEW", "left_s": 40}
    worker.post(f"{attempt}/heartbeat", json={"bisection": {"tried": tried}, "progress": progress}).raise_for_status()
    expect(page.get_by_role("region", name="Progress")).to_have_text(
        "Pair 1, NEW: profiling, step 2 of 5. About 40 s left."
    )
    expect(page.get_by_role("row", name="cccccccc")).to_contain_text("Add a <b>layer+25.0%slow")
    expect(page.get_by_role("row", name="bbbbbbbb")).to_contain_text("skipped: It raised KeyError")
    line = {"file": "model.py", "line": 7, "function": "forward", "source": "x = x < y", "delta_us": 2500}
    found = {"tried": tried, "commit": SLOW, "subject": tried[0]["subject"], "line": line}
    worker.post(f"{attempt}/heartbeat", json={"bisection": found}).raise_for_status()
    worker.post(f"{attempt}/finish", json={"status": "succeeded"})
    expect(page.get_by_role("region", name="First slow commit")).to_contain_text("model.py:7 in forward, +2.50 ms")
    expect(page.get_by_role("region", name="Progress")).to_be_hidden()
    page.go_back()
    expect(page.get_by_role("link", name="Open bisect")).to_be_visible()


def test_the_form_offers_a_gate_once_it_has_a_git_url_and_an_undecided_one_says_so(page, service):
    open_link(page, service, "/jobs/new?project=default")
    page.get_by_text("Repository and interpreter").click()
    expect(page.get_by_label("Base revision")).to_be_hidden()
    page.get_by_label("Git URL").fill("file:///repository")
    page.get_by_label("Base revision").fill("main")
    page.get_by_label("Fail if slower by").fill("2.5")
    page.get_by_label("Pool").fill(POOL)
    page.get_by_role("button", name="Submit job").click()
    expect(page.get_by_text("against main · limit 2.5%")).to_be_visible()
    worker = service.client(service.new_token("worker"))
    attempt = claim_job(worker, page.url.rpartition("/")[2], POOL)["attempt"]
    decision = {"result": "undecided", "message": "NEW may be up to 9% slower."}
    worker.post(
        f"/attempts/{attempt}/finish", json={"status": "failed", "error": decision["message"], "decision": decision}
    )
    expect(page.get_by_role("status")).to_have_text("undecided")
    expect(page.get_by_role("alert")).to_have_text(decision["message"])
