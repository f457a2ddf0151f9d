"""The critical path in a run's views, and the what-if page."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from support.archives import tar_of
from support.commands import backspan
from support.ranks import JOB
from support.servers import ROOT
from support.simulated import trace_of

from .steps import open_view

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
HTML = "<img src=x onerror=alert(1)>"


def waiting_step(machine, _):
    """4 ms of kernels, for which the host waits, and then 2 ms of Python."""
    machine.op("mm", us=3000)
    machine.op("relu", kernel=f"f<N=2>{HTML}", us=1000)
    with machine.span("aten::item"):
        machine.synchronise()
    machine.wait(2000)


def lagging_step(machine, _):
    """The host takes 1 ms to launch 3 ms of work, so the device falls ever further behind."""
    machine.op("mm", us=3000, host_us=1000)


def uploaded(service, content):
    return f"{service.url}/runs/{service.upload(content, project='what-if')['id']}"


@pytest.fixture(scope="module")
def waiting(service):
    return uploaded(service, trace_of(waiting_step, steps=5))


def figure(page, label):
    return page.get_by_role("region", name=label, exact=True)


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody").get_by_role("row")


def test_the_overview_shows_the_path_and_a_row_leads_to_its_prediction(page, waiting):
    page.goto(waiting)
    path = figure(page, "Critical path")
    expect(path).to_contain_text(re.compile(r"Kernels 4\.00 ms.*Host 2\.0\d ms"))
    expect(rows(page, "Top of the critical path").first).to_contain_text("aten::mm3.0")
    rows(page, "Top of the critical path").get_by_role("link", name="What if: Op aten::mm halved").click()
    expect(figure(page, "Predicted step")).to_contain_text(re.compile(r"4\.5\d ms2\d\.\d% shorter.*6\.0\d ms now"))
    expect(figure(page, "With half the change")).to_contain_text(re.compile(r"5\.2\d ms"))


def test_changes_apply_together_and_live_in_the_url(page, service, waiting):
    page.goto(f"{waiting}/what-if")
    picker, predicted = page.get_by_role("group", name="Add a change"), figure(page, "Predicted step")
    expect(picker.get_by_role("button")).to_have_text(["All kernels", "The host", "All synchronisations"])
    expect(rows(page, "Critical path by cause")).to_contain_text(["Kernels", "Host"])

    picker.get_by_label("A synchronisation").select_option(index=1)
    expect(predicted).to_contain_text(re.compile(r"step4\.0\d ms"))
    expect(figure(page, "What limits it then")).to_contain_text("Kernels")
    expect(figure(page, "With half the change")).to_have_count(0)
    expect(page.get_by_role("group", name="Synchronisation at aten::item").get_by_label("Factor")).to_have_count(0)

    picker.get_by_role("button", name="All kernels").click()
    factor = page.get_by_role("group", name="All kernels").get_by_label("Factor")
    factor.fill("0.25")
    factor.press("Enter")
    page.wait_for_url(re.compile(r"0\.25"))
    page.reload()
    expect(predicted).to_contain_text(re.compile(r"step2\.0\d ms"))
    expect(figure(page, "What limits it then")).to_contain_text("Host")
    expect(rows(page, "Critical path before and after")).to_contain_text(["Now4.00 ms", "Afterwards"])
    expect(rows(page, "On the path afterwards").first).to_contain_text("Python2.0")
    expect(figure(page, "Prediction")).to_contain_text("The profiler's cost is in this answer")

    _, *arguments = shlex.split(page.locator(".command code").inner_text())
    printed = backspan(*arguments, "--token", service.token)
    assert re.search(r"to 2\.0\d ms", printed.stdout), printed.stderr

    page.go_back()
    expect(factor).to_have_value("0.5")
    page.get_by_role("button", name="Clear all").click()
    expect(predicted).to_have_count(0)


def test_a_kernel_is_found_by_search_and_its_name_stays_text(page, waiting):
    page.goto(f"{waiting}/what-if")
    page.get_by_role("searchbox").fill("onerror")
    page.get_by_role("group", name="Matches").get_by_role("button").click()
    change = page.get_by_role("group", name=f"Kernel f<N=2>{HTML}")
    change.get_by_role("button", name="Removed").click()
    expect(figure(page, "Predicted step")).to_contain_text(re.compile(r"step5\.0\d ms"))
    expect(change).to_contain_text("takes 1.00 ms a step")
    expect(page.locator("main img")).to_have_count(0)


def test_a_refusal_gives_its_cause_in_place_of_the_last_answer(page, waiting, expected_statuses):
    expected_statuses.add(400)
    page.goto(f"{waiting}/what-if?scale=op:aten::mn=0.5")
    expect(page.get_by_role("alert")).to_contain_text("The nearest are aten::mm")
    page.get_by_role("button", name="The host").click()
    page.get_by_role("button", name="Drop the change to Op aten::mn").click()
    expect(figure(page, "Predicted step")).to_contain_text(re.compile(r"step5\.0\d ms"))
    page.get_by_label("Factor").fill("-1")
    page.get_by_label("Factor").blur()
    expect(page.get_by_role("alert")).to_contain_text("a factor from 0 to 1,000")
    expect(figure(page, "Predicted step")).to_have_count(0)


def test_a_table_shows_that_hidden_work_is_off_the_path_and_halving_it_gains_nothing(page, service):
    def step(machine, _):
        machine.op("relu", us=1000)
        machine.wait(3000)
        machine.op("mm", us=2000)
        machine.synchronise()

    page.goto(f"{uploaded(service, trace_of(step))}/ops?sort=-path")
    on_path = rows(page, "Ops").get_by_title("What if")
    expect(on_path).to_have_text(["2.00 ms", "0"])
    on_path.last.click()
    expect(figure(page, "Predicted step")).to_contain_text("no change")


def test_the_prediction_is_for_the_rank_that_is_shown(page, service):
    page.goto(f"{uploaded(service, tar_of(JOB))}/what-if")
    page.get_by_label("A rank").select_option(label="Rank 2, the straggler")
    expect(figure(page, "Predicted step")).to_contain_text("Rank 0's step")
    page.get_by_label("Rank", exact=True).select_option("2")
    expect(figure(page, "Predicted step")).to_contain_text("Rank 2's step")


def test_on_a_cpu_every_line_is_on_the_path(page, run_url):
    page.goto(f"{run_url}/lines")
    expect(page.get_by_role("columnheader", name="Total")).to_be_visible()
    expect(page.get_by_role("columnheader", name="On path")).to_have_count(0)
    open_view(page, "Code")
    figure(page, "Selected line").get_by_role("link", name="What if").click()
    expect(figure(page, "Predicted step")).to_contain_text(re.compile("shorter.*with no profiler"))
    expect(figure(page, "Critical path as recorded")).to_contain_text("Nothing ran beside the host")
    page.get_by_role("group", name="Group by").get_by_role("button", name="module").click()
    expect(page.get_by_role("table", name="Critical path by module")).to_contain_text("blocks.0")
    rows(page, "On the path afterwards").get_by_role("link", name=re.compile(r"^\S*mlp\.py:\d+$")).first.click()
    expect(figure(page, "Selected line")).to_be_visible()


def test_a_sampled_run_says_why_it_has_no_path(page, service):
    recorded = ROOT / "tests/fixtures/zygote/causes/recorded/outer_loop-cured.backspan"
    page.goto(f"{uploaded(service, recorded.read_bytes())}/what-if?scale=host=0")
    expect(page.get_by_role("main")).to_contain_text("a sampled profile does not show the order of its work")
    expect(page.get_by_role("link", name="What if")).to_have_count(0)


def test_findings_say_what_they_gain_together_and_that_a_hidden_one_gains_nothing(page, waiting):
    def with_estimates(route):
        short = route.fetch().json()
        report = short["report"]
        first = report["findings"][0] | {"recoverable_us": 2000, "share": 0.33}
        report["findings"] = [first, first | {"recoverable_us": 0, "share": 0}]
        report["diagnosis"]["together_us"] = 2010
        route.fulfill(json=short)

    page.route(re.compile("/report"), with_estimates)
    page.goto(waiting)
    findings = figure(page, "Findings")
    expect(findings).to_contain_text("together would recover about 2.01 ms")
    expect(findings.locator("summary")).to_contain_text(["2.00 ms to recover", "no gain by itself"])


def test_the_timeline_draws_the_path_and_adds_it_up_in_a_range(page, waiting):
    page.goto(f"{waiting}/timeline")
    canvas = page.get_by_role("img", name="Timeline")
    expect(canvas).to_have_attribute("aria-busy", "false")
    box, track = canvas.bounding_box(), page.locator(".track", has_text="Critical path").bounding_box()
    read = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data].slice(0, 3)"
    painted = [canvas.evaluate(read, [share * box["width"], track["y"] - box["y"] + 11]) for share in (0.4, 0.85)]
    style = "names => names.map((name) => getComputedStyle(document.body).getPropertyValue(name))"
    assert [f"#{bytes(one).hex()}" for one in painted] == page.evaluate(style, ["--compute", "--host"])
    for down_px, name in ((11, "Kernels"), (29, "aten::mm")):
        page.mouse.click(box["x"] + 0.4 * box["width"], track["y"] + down_px)
        expect(figure(page, "Selected span")).to_contain_text(re.compile(f"^{name}"))

    page.goto(f"{waiting}/timeline?range=main.0.6000000")
    page.get_by_role("button", name="Path by cause").click()
    expect(rows(page, "Path by cause")).to_contain_text([re.compile(r"Kernels\d4\.0\d ms4\.0\d ms"), "Host"])
    page.get_by_role("button", name="Path by line or op").click()
    expect(rows(page, "Path by line or op")).to_contain_text(["aten::mm", "Python", "aten::relu"])


def test_the_timeline_goes_through_every_step_where_the_device_lags(page, service):
    page.goto(f"{uploaded(service, trace_of(lagging_step, steps=4))}/timeline")
    expect(page.locator(".track", has_text="Steps on the device")).to_be_visible()
    step = page.get_by_role("spinbutton")
    expect(step).to_have_value("1")
    for key, number in zip("]]][[[", "234321", strict=True):
        page.keyboard.press(key)
        expect(step).to_have_value(number)


def test_a_range_can_be_scaled(page, run_url):
    page.goto(f"{run_url}/what-if")
    page.get_by_role("searchbox").fill("range:loss")
    page.get_by_role("group", name="Matches").get_by_role("button", name="Range loss").click()
    expect(page.get_by_role("group", name="Range loss")).to_contain_text("takes")
    expect(figure(page, "Predicted step")).to_be_visible()
