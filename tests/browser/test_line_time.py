"""Python time, a line's account and bounds, its submodules and callers, and the Hardware view."""

import json
import re

import msgspec
import pytest
from playwright.sync_api import expect

from backspan.model.stored_reports import open_report
from support import packages
from support.commands import Script
from support.servers import ROOT
from support.simulated import tensors, trace_of
from support.warm import warm_python

from .steps import open_view

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
BODY = """
    import sys, time
    sys.path.insert(0, {packages!r})
    from zoo.model import Net

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
    head = Net(torch.tanh)
    while True:
        hidden = encoder(torch.ones(2, 3, 4))  # encoder
        out = head(hidden)  # library
        out.sum().backward()
        time.sleep(0.15)  # sleep
"""


@pytest.fixture(scope="module")
def captured(isolated, service, tmp_path_factory):
    """The script, and the address of its run."""
    folder = tmp_path_factory.mktemp("line_time")
    script = Script(folder / "code", BODY.format(packages=str(packages.install(folder))))
    done = script.run("--python", warm_python(), "--out", folder / "run", "--steps", "2", "--baseline", "1")
    assert done.returncode == 0, done.stderr
    return script, f"{service.url}/runs/{service.upload((folder / 'run').read_bytes(), project='lines')['id']}"


def test_python_time_ranks_a_line_and_is_counted_once(page, captured):
    script, url = captured
    sleep = script.line("sleep")
    page.goto(f"{url}/lines?sort=-python")
    expect(page.locator("tbody tr:not([aria-hidden])").first).to_contain_text("# sleep")
    page.get_by_role("button", name=f"Rows inside train.py:{sleep}").click()
    expect(page.get_by_role("row").filter(has_text="sleeping, 1 call")).to_contain_text("time.sleep")
    for table in ("Lines", "Functions", "Modules"):
        open_view(page, table)
        whole = page.get_by_role("table", name=table).get_by_role("row", name="Whole step")
        expect(whole).to_contain_text("100.0%")

    page.goto(f"{url}/flame?by=stack")
    page.get_by_role("group", name="Python").get_by_role("button", name=f"train.py:{sleep},").click()
    page.get_by_role("link", name=f"Show line {sleep} in source").click()
    expect(page.locator(f'.line[data-line="{sleep}"] .gutter.python')).to_contain_text(re.compile(r"\d m?s"))
    expect(page.get_by_role("table", name="What the Python time was")).to_contain_text("sleeping")


def test_a_line_opens_into_submodules_and_a_librarys_line_leads_back_to_the_users(page, captured):
    script, url = captured
    page.goto(f"{url}/lines")
    page.get_by_role("button", name=f"Rows inside train.py:{script.line('encoder')}").click()
    expect(page.get_by_role("row").filter(has_text="layers.*.self_attn")).to_contain_text("2 × MultiheadAttention")
    page.get_by_role("row").filter(has_text="# first").get_by_role("link", name="train.py").click()
    expect(page.locator(".line.selected")).to_contain_text("# library")
    page.get_by_role("table", name="library lines").get_by_role("link").first.click()
    expect(page.get_by_role("region", name="Selected line")).to_contain_text(
        f"Called fromtrain.py:{script.line('library')}"
    )


def test_a_point_of_the_roofline_leads_to_its_lines_account_and_bounds(page, captured):
    script, url = captured
    page.goto(url)
    page.get_by_role("region", name="Spent on").get_by_role("link").click()
    expect(page.get_by_role("region", name="Compute roof")).to_contain_text(re.compile("FLOP/s.*fp32.*measured"))
    plot = page.get_by_role("group", name="Roofline plot")
    plot.get_by_role("link", name=f"train.py:{script.line('encoder')} ").press("Enter")
    line = page.get_by_role("region", name="Selected line")
    expect(line.get_by_role("table", name="What the time was spent on")).to_contain_text("Bookkeeping")
    expect(line.get_by_role("row", name="Least time")).to_contain_text(re.compile(r"\d µs.*\d µs"))
    expect(line.get_by_role("table", name="Submodule")).to_contain_text("layers.*.linear1")


def open_hardware(page, service, gpu):
    def step(machine, _):
        machine.op("mm", "gemm_bf16", 1000, inputs=tensors([4096, 4096], [4096, 4096]))
        machine.synchronise()

    page.goto(f"{service.url}/runs/{service.upload(trace_of(step, gpu=gpu), project='lines')['id']}/hardware")


def test_a_stock_traces_point_leads_to_its_op_and_headroom(page, service):
    open_hardware(page, service, "NVIDIA A100-SXM4-40GB")
    expect(page.get_by_role("region", name="Compute roof")).to_contain_text(re.compile("312 TFLOP/s.*bf16.*data sheet"))
    page.get_by_role("group", name="Roofline plot").get_by_role("link", name="aten::mm").click()
    # 2 × 4096³ FLOPs take 441 µs at the peak.
    expect(page.get_by_role("table", name="Ops").get_by_role("row", name="aten::mm")).to_contain_text("559 µs")


def test_an_unknown_device_has_points_no_roof_and_a_way_to_supply_peaks(page, service):
    open_hardware(page, service, "NVIDIA Z9")
    for figure in ("MFU", "Compute roof", "Memory roof"):
        expect(page.get_by_role("region", name=figure)).to_contain_text("unknown")
    expect(page.get_by_role("main")).to_contain_text("--peaks")
    expect(page.get_by_role("group", name="Roofline plot").get_by_role("link")).to_have_count(1)
    expect(page.locator(".roofline .roof")).to_have_count(0)


def test_a_report_of_an_earlier_release_shows_none_of_this(page, captured):
    stored = open_report(json.loads((ROOT / "tests/fixtures/format-3/report.json").read_bytes()))
    body = msgspec.json.encode({"report": stored, "shortened": []})
    page.route(
        "**/api/v1/runs/*/report/short*", lambda route: route.fulfill(body=body, content_type="application/json")
    )
    page.goto(f"{captured[1]}/lines")
    expect(page.get_by_role("columnheader")).to_have_text(["Line", "Ops", "Forward", "Backward", "Total", "Of step"])
    expect(page.get_by_role("row", name="Whole step")).to_contain_text("100.0%")
    for tab in ("Modules", "Flame graph"):
        open_view(page, tab)
        expect(page.get_by_role("row", name="Whole step")).to_contain_text("100.0%")
        expect(page.get_by_text("Python", exact=True)).to_have_count(0)
    open_view(page, "Hardware")
    expect(page.get_by_role("link", name="Roofline")).to_have_count(0)
