"""Signing in, settings and workers, under a path prefix."""

import re

import pytest
from playwright.sync_api import expect

from support.jobs import SLEEPER
from support.ranks import rank_trace
from support.service import PASSWORD, Service

from .steps import sign_in

pytestmark = [pytest.mark.browser, pytest.mark.slow]


@pytest.fixture(scope="module")
def closed(tmp_path_factory, run_file):
    with Service(tmp_path_factory.mktemp("closed"), "--root-path", "/ml/backspan", rank_wait_s=0.1) as service:
        service.new_user("root", is_admin=True)
        service.run = service.upload(run_file.read_bytes(), project="vision")["id"]
        yield service


def test_a_pasted_link_opens_after_signing_in_and_every_part_loads_under_the_prefix(page, closed, run_file):
    sign_in(page, f"{closed.url}/runs/{closed.run}", "root")
    for tab, shown in (("Memory", ".js-plotly-plot"), ("Timeline", "canvas"), ("Code", "main .code")):
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.locator(shown).first).to_be_visible()
    assert page.url.startswith(f"{closed.url}/runs/{closed.run}/source")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.path().read_bytes() == run_file.read_bytes()
    page.locator("header input[type=file]").set_input_files(run_file)
    page.get_by_role("dialog").get_by_role("button", name="Upload").click()
    expect(page.get_by_role("heading", name="vision / mlp")).to_be_visible()
    expect(page).not_to_have_url(re.compile(closed.run))
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Password")).to_be_visible()


def test_an_administrator_adds_a_user_who_gets_a_role_and_makes_and_revokes_a_token(page, closed):
    name = "<b>ada</b>"
    sign_in(page, f"{closed.url}/settings?view=users", "root")
    page.get_by_role("button", name="New user").click()
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Add user").click()
    expect(page.get_by_role("cell", name=name, exact=True)).to_be_visible()
    page.get_by_role("link", name="Members and projects").click()
    page.get_by_label("Project").select_option("vision")
    page.get_by_role("button", name="Add member").click()
    page.get_by_label("User").fill(name)
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_label(f"Role of {name}")).to_have_value("viewer")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()

    sign_in(page, f"{closed.url}/runs/{closed.run}", name)
    expect(page.get_by_role("button", name="Download")).to_be_visible()
    for hidden in ("Delete", "Upload", "New job"):
        expect(page.get_by_text(hidden, exact=True)).to_have_count(0)
    page.get_by_role("link", name="Settings").click()
    page.get_by_role("button", name="New token").click()
    page.get_by_label("Name").fill("laptop")
    page.get_by_role("checkbox").check()
    page.get_by_role("button", name="Make token").click()
    token = closed.client(page.locator(".secret").inner_text())
    assert {run["project"] for run in token.get("/runs").json()["items"]} == {"vision"}
    page.get_by_role("button", name="Revoke").click()
    page.get_by_role("button", name="Revoke token").click()
    expect(page.get_by_text("No tokens yet")).to_be_visible()
    assert token.get("/runs").status_code == 401


def test_a_queued_job_says_why_and_leads_to_the_worker_that_is_busy(page, closed):
    jobs = [closed.submit(script=SLEEPER, name=name) for name in ("first", "second")]
    sign_in(page, f"{closed.url}/jobs/{jobs[1]}", "root")
    expect(page.get_by_text("It waits for a free worker in the pool 'default', and is next.")).to_be_visible()
    page.get_by_role("link", name="See the workers").click()
    expect(page.get_by_role("row").filter(has_text="busy").get_by_role("link")).to_have_text("first")
    for job_id in reversed(jobs):
        closed.owner.post(f"/jobs/{job_id}/cancel")
    expect(page.get_by_role("row").filter(has_text="default").get_by_text("idle")).to_be_visible()


def test_a_late_rank_appears_on_a_page_that_is_open(page, closed):
    def send(rank):
        params = {"project": "ranks", "group": "job", "rank": rank, "world_size": 3}
        return closed.owner.post("/runs", content=rank_trace(rank), params=params).json()["id"]

    send(0)
    sign_in(page, f"{closed.url}/runs/{closed.settled_run(send(1))['id']}/ranks", "root")
    expect(page.get_by_text("2 of the job's 3 ranks have arrived")).to_be_visible()
    send(2)
    expect(page.get_by_text("Rank 2 is the straggler")).to_be_visible()
    expect(page.get_by_text("ranks have arrived")).to_have_count(0)
