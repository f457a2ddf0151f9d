"""A run's places and their links, on the server and in the offline report, and the state that they must not share."""

import re

import pytest
from playwright.sync_api import expect

from support import huge
from support.archives import tar_of
from support.commands import backspan, until
from support.jobs import TRAINING as SCRIPT
from support.pictures import TRAINING, trace_of
from support.ranks import JOB

from .steps import drop, open_view, upload_to

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
# For each released path: the links that are marked as current, and the role and name of something that it shows.
OF_A_CAPTURE = {
    "": (["Overview"], "region", "What limits the step"),
    "source?line=17": (["Code", "Source"], "heading", "Line 17"),
    "lines?q=gelu": (["Code", "Table", "Lines"], "table", "Lines"),
    "functions": (["Code", "Table", "Functions"], "table", "Functions"),
    "modules?layers=each": (["Code", "Table", "Modules"], "button", "Rows inside blocks.1"),
    "ops": (["Code", "Table", "Ops"], "table", "Ops"),
    "ranges": (["Code", "Table", "Ranges"], "table", "Ranges"),
    "self-times": (["Code", "Table", "Self times"], "button", "Calls"),
    "flame?by=stack": (["Code", "Flame graph", "Call stack"], "region", "Flame graph"),
    "hardware?by=ops": (["Hardware", "Roofline"], "columnheader", "Op and input shapes"),
    "flops": (["Hardware", "FLOPs"], "columnheader", "Type"),
    "what-if": (["Hardware", "What if"], "region", "Critical path as recorded"),
    "memory?by=modules": (["Memory"], "table", "Alive at the peak"),
}
OF_RANKS = {
    "kernels?rank=2": (["Code", "Table", "Kernels"], "cell", "39.0 µs"),
    "device": (["Hardware", "Device time"], "img", "Each step by kind of work"),
    "ranks": (["Ranks"], "table", "Phases of each rank"),
}


@pytest.fixture(scope="module")
def ranks_url(service):
    return f"{service.url}/runs/{service.upload(tar_of(JOB), project='places')['id']}"


def check_links(page, url, views):
    for path, (current, role, name) in views.items():
        page.goto(f"{url}/{path}")
        expect(page.locator("main nav [aria-current=page]")).to_have_text(current)
        expect(page.get_by_role(role, name=name, exact=True).first).to_be_visible()


def test_every_released_link_leads_to_its_content_in_its_place(page, run_url, ranks_url):
    check_links(page, run_url, OF_A_CAPTURE | {"timeline": (["Timeline"], "img", "Timeline")})
    check_links(page, ranks_url, OF_RANKS)
    places = page.get_by_role("navigation", name="Views of the run").get_by_role("link")
    expect(places).to_have_text(["Overview", "Code", "Timeline", "Hardware", "Memory", "Ranks"])


def test_so_does_every_link_into_an_offline_report(browser, run_file, tmp_path):
    (ranks := tmp_path / "ranks.tar").write_bytes(tar_of(JOB))
    with browser.new_context(offline=True) as context:
        for source, views in ((run_file, OF_A_CAPTURE), (ranks, OF_RANKS)):
            path = tmp_path / f"{source.stem}.html"
            assert backspan("report", "--html", path, source).returncode == 0
            check_links(context.new_page(), f"{path.as_uri()}#/runs/file", views)


def test_the_overview_reads_top_down_and_needs_no_chart_library(page, service, sourceless_file):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{service.url}/runs/{service.upload(sourceless_file.read_bytes(), project='places')['id']}")
    expect(page.get_by_role("region", name="Phases", exact=True)).to_contain_text(re.compile("forward.*backward"))
    expect(page.get_by_role("img", name="Each step by phase")).to_contain_text("step 1")
    names = ("What limits the step", "Findings", "Costliest lines")
    tops = [page.get_by_role("region", name=name, exact=True).bounding_box()["y"] for name in names]
    assert tops == sorted(tops)
    assert not [url for url in asked if "plotly" in url]


def test_a_rank_stays_in_every_link_of_its_run_and_reaches_no_other_run(page, service, ranks_url):
    run_path = ranks_url.removeprefix(service.url)
    page.goto(f"{ranks_url}?rank=2")
    for view in ("Overview", "Code", "Kernels", "Flame graph", "Hardware", "What if", "Timeline"):
        open_view(page, view)
        expect(page.get_by_label("Rank", exact=True)).to_have_value("2")
        expect(page.locator(f"main a[href^='{run_path}']:not([href*='rank='])")).to_have_count(0)
    page.get_by_role("button", name="Zoom in").click()
    page.wait_for_url(re.compile("from="))
    assert "rank=2" in page.url

    drop(page, "single.json", trace_of(TRAINING).decode())
    upload_to(page, "places")
    expect(page.get_by_role("heading", level=1)).to_contain_text("single.json")
    expect(page.get_by_role("region", name="What limits the step")).to_be_visible()
    assert "rank" not in page.url


@pytest.mark.parametrize("path", ["ops", "timeline"])
def test_a_rank_that_the_run_lacks_leaves_its_tabs_usable(page, ranks_url, expected_statuses, path):
    expected_statuses.add(404)
    page.goto(f"{ranks_url}/{path}?rank=7")
    expect(page.get_by_role("heading", name="This run has no rank 7")).to_be_visible()
    expect(page.get_by_role("link", name="Show rank 0")).to_have_attribute("href", re.compile(f"/{path}$"))
    open_view(page, "Ranks")
    expect(page.get_by_role("table", name="Phases of each rank")).to_be_visible()


def test_a_run_links_to_its_job_and_an_upload_to_none(page, service, run_url):
    job = service.ended_job(service.submit(script=SCRIPT, project="places"))
    page.goto(f"{service.url}/runs/{job['run_id']}")
    page.get_by_role("link", name="Job and log").click()
    page.wait_for_url(f"{service.url}/jobs/{job['id']}")
    assert service.owner.get(run_url.removeprefix(service.url) + "/job").json() is None


def test_a_failed_action_says_so_and_a_double_click_acts_once(page, service, expected_statuses):
    expected_statuses.add(409)
    run = service.upload(trace_of(TRAINING), project="places", name="acted on")["id"]
    page.goto(f"{service.url}/runs/{run}")
    changes = []

    def refuse(route):
        is_read = route.request.method == "GET" and not route.request.url.endswith("/file")
        route.fallback() if is_read else route.fulfill(status=409, json={"detail": "Not now."})

    page.route(re.compile(f"/api/v1/runs/{run}"), refuse)
    for button, sentence in (("Pin as baseline", "The baseline was not changed"), ("Download", "was not downloaded")):
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("alert").filter(has_text=sentence)).to_contain_text("Not now.")
    for button, action in (("Edit details", "Save"), ("Delete", "Delete run")):
        page.get_by_role("button", name=button, exact=True).click()
        page.get_by_role("button", name=action).click()
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Not now.")
        page.get_by_role("button", name="Cancel").click()
    page.unroute_all()

    page.on("request", lambda request: request.method != "GET" and changes.append(request.method))
    page.get_by_role("button", name="Pin as baseline").click()
    unpin = page.get_by_role("button", name="Unpin baseline")
    expect(unpin).to_be_enabled()
    # The second click of a double click, after a quick answer to the first.
    unpin.dispatch_event("click", {"detail": 2})
    page.get_by_role("button", name="Delete", exact=True).click()
    page.get_by_role("button", name="Delete run").dblclick()
    page.wait_for_url(lambda url: run not in url)
    assert changes == ["PUT", "DELETE"]


def test_a_long_table_shows_its_costliest_rows_first_and_says_so_until_it_is_whole(page, service):
    run = service.upload(huge.many_names(700, kernels=False, costly=3), project="places")["id"]
    held = []
    page.route(re.compile("whole="), lambda route: held.append(route))
    page.goto(f"{service.url}/runs/{run}")
    expect(page.get_by_role("region", name="Costliest ops")).to_contain_text("aten::op3")
    assert not held
    open_view(page, "Code")
    # Playwright calls a route's handler only while it is talking to the page.
    until(lambda: page.title() and held, "the request for the whole table")
    expect(page.get_by_role("table", name="Ops")).to_contain_text("aten::op3")
    expect(page.get_by_role("status")).to_contain_text("The others are loading")
    expect(page.get_by_role("row", name="Whole step")).to_have_count(0)
    held.pop().continue_()
    expect(page.get_by_role("row", name="Whole step")).to_contain_text("100.0%")
    page.get_by_label("Search ops").fill("op693")
    expect(page.get_by_role("table", name="Ops")).to_contain_text("aten::op693")

    page.goto(f"{service.url}/compare?runs={run},{run}&q=op693")
    expect(page.get_by_role("table", name="Changes")).to_contain_text("Nothing matches")
    page.get_by_role("link", name="Compare all rows").click()
    expect(page.get_by_role("table", name="Changes")).to_contain_text("aten::op693")
    expect(page.get_by_text("These runs have long tables")).to_have_count(0)
