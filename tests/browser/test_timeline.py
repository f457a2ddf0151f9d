"""The timeline: moving, selecting, searching, and its links."""

import gzip
import json
import re

import pytest
from playwright.sync_api import expect

from support.flames import frames_of
from support.pictures import TRAINING, stretched, trace_of
from support.ranks import rank_trace

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
HTML = "<img src=x onerror=alert(1)>"


def opened(page, url):
    page.goto(url)
    canvas = page.get_by_role("img", name="Timeline")
    expect(canvas).to_have_attribute("aria-busy", "false")
    return canvas


def selected(page):
    return page.get_by_role("region", name="Selected span")


def in_track(page, name, share):
    """A point in the track's first row, this far across."""
    canvas = page.get_by_role("img", name="Timeline").bounding_box()
    label = page.locator(".track").filter(has=page.get_by_text(name, exact=True)).first.bounding_box()
    return canvas["x"] + share * canvas["width"], label["y"] + 11


def window_after(page, action):
    """In microseconds, once the URL has it."""
    before = page.url
    action()
    page.wait_for_url(lambda url: url != before and "from=" in url)
    return [int(ns) / 1000 for ns in re.search(r"from=(-?\d+)&to=(\d+)", page.url).groups()]


@pytest.fixture(scope="module")
def drawn(service):
    """The picture TRAINING, whose step lasts 72 microseconds."""
    run = service.upload(trace_of(TRAINING).replace(b"aten::sum", HTML.encode()), project="timeline", name="drawn")
    return f"{service.url}/runs/{run['id']}/timeline"


def test_wheel_keys_drag_and_pinch_move_the_window_and_a_short_pan_asks_for_nothing(page, run_url):
    levels = []
    page.on("request", lambda request: levels.extend(map(int, re.findall(r"/timeline/(\d+)/", request.url))))
    canvas = opened(page, f"{run_url}/timeline")
    coarse = min(levels)
    canvas.hover()
    start, end = window_after(page, lambda: page.mouse.wheel(0, -800))
    expect(canvas).to_have_attribute("aria-busy", "false")
    assert min(levels) < coarse
    page.wait_for_timeout(1000)

    def drag():
        page.mouse.move(*in_track(page, "Phases", 0.5))
        page.mouse.down()
        page.mouse.move(*in_track(page, "Phases", 0.4))
        page.mouse.up()

    levels.clear()
    assert window_after(page, drag) == pytest.approx(
        [time + (end - start) / 10 for time in (start, end)], abs=(end - start) / 200
    )
    assert levels == []

    def length_after(action):
        start, end = window_after(page, action)
        return end - start

    closer = length_after(lambda: page.keyboard.press("w"))
    assert closer < end - start

    def pinch():
        touch = page.context.new_cdp_session(page)
        for kind, apart in (("touchStart", 0.1), ("touchMove", 0.15), ("touchMove", 0.2), ("touchEnd", None)):
            points = [in_track(page, "Phases", 0.5 + side * apart) for side in (-1, 1)] if apart else []
            fingers = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})

    assert length_after(pinch) < 0.8 * closer
    assert window_after(page, lambda: page.keyboard.press("f"))[0] == 0
    page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Keys")).to_contain_text("Jump between")


def test_a_click_selects_and_one_key_jumps_between_forward_and_backward(page, drawn):
    opened(page, drawn)
    page.mouse.click(*in_track(page, "Thread main", 15 / 72))
    expect(selected(page)).to_contain_text(re.compile(r"aten::mul.*Duration10\.0 µs.*Phaseforward"))
    page.keyboard.press("j")
    expect(selected(page)).to_contain_text(re.compile(r"^Mul.*Duration20\.0 µs.*Phasebackward"))
    page.keyboard.press("j")
    expect(selected(page)).to_contain_text(re.compile("^aten::mul"))
    assert window_after(page, lambda: page.keyboard.press("f")) == pytest.approx([9.8, 20.2], abs=0.01)


def test_a_name_that_is_html_stays_text_and_the_arrow_keys_select(page, drawn):
    canvas = opened(page, drawn)
    page.mouse.move(*in_track(page, "Thread main", 27 / 72))
    expect(page.get_by_role("tooltip")).to_contain_text(HTML)
    page.mouse.click(*in_track(page, "Thread main", 15 / 72))
    expect(selected(page)).to_contain_text("aten::mul")
    canvas.press("ArrowRight")
    expect(selected(page)).to_contain_text(HTML)
    expect(page.locator("main img")).to_have_count(0)


def test_a_range_gives_a_table_of_what_ran_in_it_and_can_be_exported(page, drawn):
    opened(page, drawn)
    page.keyboard.down("Shift")
    page.mouse.move(*in_track(page, "Phases", 8.5 / 72))
    page.mouse.down()
    page.mouse.move(*in_track(page, "Phases", 33 / 72))
    page.mouse.up()
    rows = page.get_by_role("table", name="Host ops").get_by_role("row")
    expect(rows).to_contain_text(["Name", "aten::mul110.0 µs", f"{HTML}110.0 µs"])
    with page.expect_download() as download:
        page.get_by_role("button", name="Export range").click()
    events = json.loads(gzip.decompress(download.value.path().read_bytes()))["traceEvents"]
    assert download.value.suggested_filename == "drawn-timeline.json.gz"
    assert [(one["name"], one["args"]["phase"]) for one in events if one.get("cat") == "ops"] == [
        ("aten::mul", "forward"),
        (HTML, "forward"),
    ]


def test_a_search_during_an_outage_answers_when_the_service_returns(page, drawn, expected_statuses):
    expected_statuses.add(502)
    opened(page, drawn)
    page.route("**/timeline/search*", lambda route: route.fulfill(status=502), times=1)
    page.get_by_label("Search spans").fill("op:aten::mul")
    expect(page.get_by_label("Matches")).to_have_text("2 found")


def test_search_steps_through_its_matches_and_dims_the_rest(page, drawn):
    canvas = opened(page, drawn)

    def colour_at(microsecond):
        x, y = in_track(page, "Thread main", microsecond / 72)
        box = canvas.bounding_box()
        read = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
        return canvas.evaluate(read, [x - box["x"], y - box["y"] + 6])

    before = colour_at(19), colour_at(31)
    page.keyboard.press("/")
    page.keyboard.type("op:aten::mul")
    expect(page.get_by_label("Matches")).to_have_text("2 found")
    expect(canvas).to_have_attribute("aria-busy", "false")
    assert (colour_at(19) == before[0], colour_at(31) == before[1]) == (True, False)
    for key, tally, name in (
        ("Enter", "1 of 2", "aten::mul"),
        ("Enter", "2 of 2", "Mul"),
        ("Shift+Enter", "1 of 2", "aten::mul"),
    ):
        page.keyboard.press(key)
        expect(page.get_by_label("Matches")).to_have_text(tally)
        expect(selected(page)).to_contain_text(re.compile(f"^{name}"))
    page.get_by_label("Search spans").fill("no such thing")
    expect(page.get_by_label("Matches")).to_have_text("no match")


def test_a_source_line_leads_to_its_spans_and_back_and_a_pasted_link_shows_the_same(page, run_url):
    page.goto(f"{run_url}/source")
    line = page.locator(".line.selected").get_attribute("data-line")
    page.get_by_role("link", name="Show in timeline").click()
    expect(selected(page).get_by_role("link")).to_have_text(f"mlp.py:{line}".replace("mlp", "examples/mlp"))
    page.get_by_role("button", name="Pin Phases").click()
    page.get_by_role("button", name=re.compile("Rows of .* modules")).click()
    page.get_by_label("Colour").select_option("module")
    page.wait_for_url(re.compile("colour=module"))
    canvas = page.get_by_role("img", name="Timeline")
    expect(canvas).to_have_attribute("aria-busy", "false")

    def state():
        return (
            page.locator(".track").all_inner_texts(),
            selected(page).inner_text(),
            page.get_by_label("Window").inner_text(),
        )

    before = state()
    opened(page, page.url)
    expect(selected(page)).to_contain_text("Line")
    assert state() == before
    assert before[0][0] == "Phases"
    expect(page.get_by_label("Search spans")).to_have_value(re.compile(f"^line:.*:{line}$"))
    expect(page.get_by_role("button", name=re.compile("Rows of .* modules"))).to_have_attribute(
        "aria-expanded", "false"
    )
    selected(page).get_by_role("link").click()
    expect(page.locator(".line.selected")).to_have_attribute("data-line", line)


def test_a_tables_row_leads_to_its_op_and_the_traced_steps_have_a_memory_counter(page, run_url):
    page.goto(f"{run_url}/ops?q=aten::addmm")
    page.get_by_role("link", name="Show in timeline").first.click()
    expect(selected(page)).to_contain_text(re.compile("^aten::addmm.*Shapes"))
    page.get_by_role("button", name="Traced steps").click()
    expect(page.locator(".track").filter(has_text="Host memory")).to_contain_text("up to")


def test_another_run_is_stacked_and_aligned_at_the_start_of_a_step(page, service, drawn):
    early = {"ph": "X", "cat": "cpu_op", "name": "aten::early", "pid": 1, "tid": "main", "ts": 999_000, "dur": 1}
    service.upload(json.dumps([early, *json.loads(stretched(144))]).encode(), project="timeline", name="slower")
    opened(page, drawn)
    choice = page.get_by_label("Stack another run")
    choice.focus()
    choice.select_option(index=1)
    expect(page.locator(".track.heading")).to_have_text(["drawn", "slower"])
    expect(page.get_by_text("Aligned at the start of step 1")).to_be_visible()
    expect(page.get_by_role("img", name="Timeline")).to_have_attribute("aria-busy", "false")
    x, _ = in_track(page, "Phases", 30 / 72)
    page.mouse.click(x, page.locator(".track").last.bounding_box()["y"] + 11)
    expect(selected(page)).to_contain_text(re.compile(r"^aten::mulslower.*Duration20\.0 µs"))
    page.wait_for_url(re.compile("span=other"))
    choice.select_option(index=0)
    page.wait_for_url(lambda url: "span=" not in url)


def test_the_other_ranks_open_under_the_first(page, service):
    for rank in range(3):
        sent = service.owner.post(
            "/runs", content=rank_trace(rank), params={"group": "timeline", "rank": rank, "world_size": 3}
        )
    opened(page, f"{service.url}/runs/{service.settled_run(sent.json()['id'])['id']}/timeline")
    page.get_by_role("button", name="Rank 0").click()
    page.get_by_role("button", name="Rank 2").click()
    expect(page.locator(".track", has_text="GPU")).to_have_count(1)
    expect(page.get_by_role("img", name="Timeline")).to_have_attribute("aria-busy", "false")
    label = page.locator(".track", has_text="GPU").bounding_box()
    page.mouse.click(in_track(page, "Phases", 0.5)[0], label["y"] + 11)
    expect(selected(page)).to_contain_text(re.compile(r"^kRank 2.*Duration39\.0 µs.*Launched by"))
    page.wait_for_url(re.compile("span=rank2"))
    page.get_by_label("Rank", exact=True).select_option("1")
    page.wait_for_url(re.compile(r"timeline\?rank=1$"))

    opened(page, f"{page.url}&fold=rank2&range=rank2.0.50000")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export range").click()
    events = json.loads(gzip.decompress(download.value.path().read_bytes()))["traceEvents"]
    assert [one["dur"] for one in events if one["name"] == "k"] == [39]


@pytest.mark.parametrize("asked", [r"/timeline\?", r"/timeline/\d+/0", "/timeline/search", "/timeline/spans/"])
def test_while_the_server_asks_for_patience_its_sentence_is_shown_and_then_the_timeline(
    page, drawn, expected_statuses, asked
):
    expected_statuses.add(503)
    refusals, sentence = [], "The timeline is being rebuilt."

    def refuse(route):
        refusals.append(route.request.url)
        route.fulfill(status=503, headers={"Retry-After": "1"}, json={"detail": sentence})

    page.route(re.compile(f"/api/.*{asked}"), refuse)
    page.goto(f"{drawn}?q=op:aten::mul")
    expect(page.get_by_role("status").filter(has_text=sentence)).to_be_visible()
    # Any other failure is given up after three attempts.
    while refusals.count(refusals[0]) < 4:
        page.wait_for_event("response")
    page.unroute_all()
    expect(selected(page)).to_contain_text("aten::mul")
    expect(page.get_by_role("img", name="Timeline")).to_have_attribute("aria-busy", "false")
    expect(page.get_by_text(sentence)).to_have_count(0)


def test_a_timeline_whose_stored_events_are_damaged_comes_back_by_itself(page, service, expected_statuses):
    expected_statuses.add(503)
    run_id = service.upload(trace_of(TRAINING), project="timeline", name="damaged")["id"]
    events = service.data_dir / "runs" / run_id / "events.parquet"
    events.write_bytes(events.read_bytes()[:100])
    opened(page, f"{service.url}/runs/{run_id}/timeline?q=op:aten::mul")
    expect(selected(page)).to_contain_text("aten::mul")


def test_a_tile_that_failed_is_reported_and_asked_for_again(page, drawn):
    page.route(re.compile(r"/timeline/\d+/0"), lambda route: route.fulfill(body="cut off"))
    page.goto(drawn)
    expect(page.get_by_role("alert")).to_be_visible()
    page.unroute_all()
    expect(page.get_by_role("img", name="Timeline")).to_have_attribute("aria-busy", "false")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_node_is_found_once_and_after_enter_the_keys_act_on_the_match(page, drawn):
    opened(page, drawn)
    box = page.get_by_label("Search spans")
    box.fill("name:Mul")
    box.press("Enter")
    expect(page.get_by_label("Matches")).to_have_text("1 of 1")
    expect(selected(page)).to_contain_text(re.compile("^Mul"))
    page.keyboard.press("j")
    expect(selected(page)).to_contain_text(re.compile("^aten::mul"))
    expect(box).to_have_value("name:Mul")
    box.fill("no such thing")
    box.press("Enter")
    expect(page.get_by_label("Matches")).to_have_text("no match")
    expect(box).to_be_focused()


def test_the_step_box_can_be_emptied_and_typed_into(page, run_url):
    opened(page, f"{run_url}/timeline")
    box = page.get_by_role("spinbutton", name="Step")
    box.press("Backspace")
    expect(box).to_have_value("")
    box.press("3")
    page.wait_for_url(re.compile("align=3"))
    box.fill("99")
    box.blur()
    expect(box).to_have_value("3")


def test_a_devices_streams_are_in_sight_above_deep_threads_and_an_outer_caller_is_found(page, service):
    picture = ["main  [step......................]", *["main   [mul................]"] * 40, "main     [launch @1]"]
    frames = frames_of("main  [outer...................]\nmain   [inner................]")
    trace = trace_of("\n".join([*picture, "gpu                [kernel @1]"]), frames)
    url = f"{service.url}/runs/{service.upload(trace, project='streams')['id']}"
    opened(page, f"{url}/timeline")
    expect(page.locator(".track", has_text="GPU")).to_be_in_viewport(ratio=1)
    page.goto(f"{url}/flame")
    page.get_by_role("row", name="outer").get_by_role("link", name="Show in timeline").click()
    expect(selected(page)).to_contain_text("outer")
