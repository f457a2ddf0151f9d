"""`backspan report --html`, opened from disk."""

import json
import zipfile

import pytest
from playwright.sync_api import expect

from backspan.pipeline import build_report
from backspan.render.html import MOST_RANKS
from support.commands import backspan
from support.pictures import TRAINING, trace_of
from support.ranks import rank_trace
from support.recordings import load
from support.simulated import trace_of as simulated_trace

from .steps import open_view

pytestmark = [pytest.mark.browser, pytest.mark.slow]
MARKUP = "</script><!--<img src=x onerror=alert(1)> é"


@pytest.fixture
def opened(browser, tmp_path):
    """Writes the page and opens it. Any console error, or any request for something outside it, fails the test."""
    problems, path = [], tmp_path / "a bug #1.html"
    with browser.new_context(viewport={"width": 1280, "height": 800}, offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        inside = (path.as_uri(), "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(inside) or problems.append(request.url))

        def write_and_open(*args):
            done = backspan("report", "--html", path, *args)
            assert done.returncode == 0, done.stderr
            assert path.stat().st_size < 700_000
            page.goto(path.as_uri())
            return page

        yield write_and_open
    assert problems == []


def test_a_run_shows_its_overview_source_and_tables_in_both_themes(opened, run_file, tmp_path):
    with zipfile.ZipFile(run_file) as old, zipfile.ZipFile(tmp_path / "marked.backspan", "w") as new:
        for name in old.namelist():
            escaped = json.dumps(MARKUP)[1:-1] if name.endswith(".json") else MARKUP
            new.writestr(name, old.read(name).replace(b"gelu(hidden)", f"gelu(hidden)  # {escaped}".encode()))
    page = opened(tmp_path / "marked.backspan")
    expect(page).to_have_title("mlp · Backspan")
    # The chart leaves out an unprofiled step that other tests disturbed.
    mark = "step 5" if build_report(load(run_file)).steps.disturbed else "no profiler"
    expect(page.get_by_role("img", name="Each step by phase")).to_contain_text(mark)
    open_view(page, "Hardware")
    page.get_by_role("group", name="Roofline plot").get_by_role("link", name="mlp.py:17 ").press("Enter")
    expect(page.get_by_role("table", name="Against the hardware")).to_contain_text("MFLOP")
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("region", name="Costliest backward").get_by_role("link").click()
    expect(page.locator('.line[data-line="18"]')).to_contain_text(MARKUP)
    page.get_by_role("button", name="Line 18").click()
    expect(page.get_by_role("region", name="Selected line")).to_contain_text("aten::gelu")
    page.reload()
    expect(page.locator(".line.selected")).to_have_attribute("data-line", "18")

    tabs = page.get_by_role("navigation", name="Views of the run")
    for view, text in (("Table", MARKUP), ("Modules", "blocks.*"), ("Flame graph", "All ops"), ("Memory", "peak")):
        open_view(page, view)
        expect(page.get_by_role("main")).to_contain_text(text)
    expect(tabs.get_by_role("link", name="Timeline")).to_have_count(0)
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.get_by_role("button", name="Dark theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")


def test_a_run_with_no_source_says_so_and_links_to_none(opened, sourceless_file):
    page = opened(sourceless_file)
    expect(page.get_by_role("region", name="Findings")).to_contain_text("This run holds no source")
    expect(page.locator("a[href*='/source?']")).to_have_count(0)
    open_view(page, "Code")
    expect(page.get_by_role("heading", name="This run holds no source")).to_be_visible()


def test_a_stock_trace_shows_its_warnings_and_what_it_lacks(opened, tmp_path):
    (tmp_path / "<b>.json").write_bytes(trace_of(TRAINING).replace(b"aten::mul", MARKUP.encode()))
    page = opened(tmp_path / "<b>.json")
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>.json")
    expect(page.get_by_role("list", name="Warnings")).to_contain_text("This trace has no stacks")
    expect(page.get_by_role("region", name="Costliest backward")).to_contain_text(MARKUP)
    open_view(page, "Code", "Flame graph")
    expect(page.get_by_role("link", name="Source")).to_have_count(0)
    expect(page.get_by_role("main")).to_contain_text("This needs with_stack=True")


def test_what_if_shows_the_path_and_gives_the_command_that_replays_it(opened, tmp_path):
    def step(machine, _):
        machine.op("mm", us=3000)
        machine.synchronise()

    (trace := tmp_path / "gpu.json").write_bytes(simulated_trace(step))
    page = opened(trace)
    page.get_by_role("table", name="critical path").get_by_role("link", name="What if: Op aten::mm").click()
    expect(page.get_by_role("table", name="Critical path by cause")).to_contain_text("3.00 ms")
    command = page.get_by_role("region", name="Command").locator("pre")
    expect(command).to_have_text("backspan what-if RUN --scale op:aten::mm=0.5")
    _, *arguments = (trace if word == "RUN" else word for word in command.inner_text().split())
    assert "to 1.5" in backspan(*arguments).stdout


def test_of_many_ranks_it_holds_the_chosen_one_the_straggler_and_the_lowest(opened, tmp_path):
    count = MOST_RANKS + 3
    chosen, straggler, left_out = count - 1, count - 2, count - 3
    (tmp_path / "logs").mkdir()
    for rank in range(count):
        trace = rank_trace(rank, slow=rank == straggler).replace(b'"world_size": 3', b'"world_size": %d' % count)
        (tmp_path / "logs" / f"{rank}.json").write_bytes(trace)
    page = opened("--rank", chosen, tmp_path / "logs")
    choice = page.get_by_label("Rank", exact=True)
    expect(choice).to_have_value(str(chosen))
    expect(page.get_by_role("note", name="Straggler")).to_contain_text(f"Rank {straggler} is the straggler")
    open_view(page, "Code", "Kernels")
    for rank, time in ((straggler, "39.0 µs"), (0, "6.00 µs")):
        choice.select_option(str(rank))
        expect(page.get_by_role("row").filter(has_text="aten::mul")).to_contain_text(time)
    choice.select_option(str(left_out))
    expect(page.get_by_role("status")).to_contain_text(f"Rank {left_out} is not in this file, so this is rank {chosen}")
