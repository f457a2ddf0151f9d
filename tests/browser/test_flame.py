import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from support.flames import frames_of
from support.pictures import TRAINING, events_of, trace_of

from .steps import open_view

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
MARKUP = "<img src=x onerror=alert(1)>"


def bar(page, half, name):
    return page.get_by_role("group", name=half).get_by_role("button", name=re.compile(f"^{re.escape(name)}, "))


def trail(page):
    return page.get_by_role("navigation", name="Zoom").get_by_role("button")


def timeline_query(page):
    return parse_qs(urlsplit(page.get_by_text("Show in timeline").get_attribute("href")).query)["q"]


def open_flame(page, service, trace):
    page.goto(f"{service.url}/runs/{service.upload(trace, project='flame')['id']}/flame")


def test_widths_are_times_with_forward_above_and_names_stay_text(page, service):
    name = MARKUP + "x" * 3000
    trace = trace_of(TRAINING, frames_of("main            [scale....]")).replace(b"aten::mul", name.encode())
    open_flame(page, service, trace)
    above, below, rest = (
        bar(page, *which).bounding_box()
        for which in (("Forward", "scale"), ("Backward", "scale"), ("Backward", "No function"))
    )
    assert above["y"] < below["y"]
    assert [20 * box["width"] / below["width"] for box in (above, rest)] == pytest.approx([10, 10], abs=0.02)
    page.get_by_role("group", name="Backward").get_by_role("button", name=MARKUP).hover()
    tip = page.get_by_role("tooltip")
    expect(tip).to_contain_text(re.compile(r"onerror.*Forward10\.0 µs, 13\.9% of the step.*Backward20\.0 µs"))
    assert tip.bounding_box()["height"] < 200
    assert page.evaluate("document.querySelector('main').scrollWidth") <= 1280
    expect(page.get_by_role("region", name="The whole step")).to_contain_text("Data loading8.00 µs")
    open_view(page, "Modules")
    expect(page.get_by_role("main")).to_contain_text("This needs with_stack=True")


def test_a_zoom_is_in_the_url_and_leads_to_the_timeline_and_the_source(page, run_url):
    page.goto(run_url)
    open_view(page, "Code", "Flame graph")
    for name in ("model", "blocks", "1"):
        page.get_by_role("table", name="One level down").get_by_role("button", name=name, exact=True).click()
        expect(trail(page).last).to_have_text(name)
    page.reload()
    expect(trail(page)).to_have_text(["All ops and Python", "model", "blocks", "1"])
    assert timeline_query(page) == ["module:model.blocks.1"]
    page.keyboard.press("Escape")
    expect(trail(page).last).to_have_text("blocks")
    trail(page).first.click()
    expect(trail(page)).to_have_count(1)

    open_view(page, "Call stack")
    expect(page.get_by_role("main")).to_contain_text("not their callers")
    page.get_by_role("group", name="Backward").get_by_role("button", name="mlp.py:17,").click()
    expect(trail(page).last).to_have_text("line 17")
    assert re.fullmatch(r"line:.*mlp\.py:17", *timeline_query(page))
    bar(page, "Backward", "aten::addmm").click()
    expect(trail(page).last).to_have_text("aten::addmm")
    assert re.fullmatch(r"op:aten::addmm & line:.*mlp\.py:17", *timeline_query(page))
    page.get_by_role("link", name="Show line 17 in source").click()
    expect(page.locator(".line.selected")).to_have_attribute("data-line", "17")


def test_the_keyboard_moves_zooms_and_goes_back(page, service):
    open_flame(page, service, trace_of(TRAINING, frames_of("main            [scale....]")))
    trail(page).first.focus()
    for key, half, name in (
        ("Tab", "Forward", "All ops"),
        ("ArrowDown", "Backward", "All ops"),
        ("ArrowDown", "Backward", "scale"),
        ("ArrowRight", "Backward", "No function"),
    ):
        page.keyboard.press(key)
        expect(bar(page, half, name)).to_be_focused()
    expect(page.get_by_role("tooltip")).to_contain_text("No function")
    page.keyboard.press("Enter")
    expect(trail(page)).to_have_text(["All ops and Python", "No function"])
    page.keyboard.press("Escape")
    expect(trail(page)).to_have_count(1)
    expect(bar(page, "Backward", "No function")).to_be_focused()


def test_a_huge_tree_draws_few_bars_and_unlinked_backward_time_is_unknown(page, service):
    op, node, _ = events_of("main [mul] [<Mul #7]")
    ops = [{**op, "name": f"op{index}", "ts": op["ts"] + 10 * index} for index in range(5000)]
    calls = [*(f"wrapper{depth}" for depth in range(20)), "train"]
    frames = [{**frames_of(f"main [{name}]")[0], "dur": 50_100 - depth} for depth, name in enumerate(calls)]
    open_flame(page, service, trace_of("", [*ops, *frames, {**node, "ts": op["ts"] + 60_000}]))
    # Of the 2,500 bars that a tree keeps, 21 are functions and one is their Python time.
    expect(bar(page, "Forward", "2,478 narrow items")).to_be_visible()
    expect(bar(page, "Forward", "train")).to_contain_text("through 20 more callers")
    assert page.locator(".flame-half:not(.python) .flame-bar").count() == 4
    expect(page.get_by_role("group", name="Backward")).to_have_text("Backwardunknown")
    bar(page, "Forward", "train").click()
    page.get_by_role("button", name="op3", exact=True).click()
    expect(bar(page, "Forward", "op3")).to_contain_text("5.00 µs")
