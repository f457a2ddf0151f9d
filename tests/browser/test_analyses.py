import re

import pytest
from playwright.sync_api import expect

from support.ranks import JOB
from support.simulated import trace_of

from .steps import open_view

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
MARKUP = "<img src=x onerror=alert(1)>"


def test_the_files_of_a_job_become_one_run_whose_rank_stays_chosen(page, service):
    page.goto(service.url)
    files = [
        {"name": name[5:], "mimeType": "text/plain", "buffer": content.replace(b'"k"', f'"{MARKUP}"'.encode())}
        for name, content in JOB.items()
    ]
    page.locator("input[type=file]").set_input_files(files)
    page.get_by_role("dialog").get_by_label("Project").select_option("default")
    page.get_by_role("button", name="One run").click()
    expect(page.get_by_role("note", name="Straggler")).to_contain_text("Rank 2 is the straggler")
    page.get_by_role("link", name="Compare the 3 ranks").click()
    ranks = page.get_by_role("table", name="Device time of each rank")
    ranks.get_by_role("button", name="Waiting").click()
    expect(ranks.get_by_role("link")).to_have_text(["Rank 0", "Rank 1", "Rank 2"])
    ranks.get_by_role("link", name="Rank 2").click()

    open_view(page, "Code", "Kernels")
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("39.0 µs")
    page.get_by_label("Search kernels").fill("compute")
    page.get_by_label("Rank", exact=True).select_option("1")
    page.reload()
    expect(page.locator("tbody tr:not([aria-hidden])")).to_have_text([re.compile("onerror.*6.00 µs")])
    open_view(page, "Hardware", "Device time")
    expect(page.get_by_role("row", name="exposed communication")).to_contain_text("18.0 µs")
    page.get_by_role("link", name="Memory").click()
    expect(page.get_by_role("main")).to_contain_text("This needs profile_memory=True")
    with page.expect_request(re.compile(r"/timeline/\d+/\d+\?rank=1")):
        page.get_by_role("link", name="Timeline").click()


def test_findings_open_the_run_and_lead_to_the_timeline(page, service):
    def step(gpu, _):
        gpu.op("copy_", f"Memcpy HtoD Pageable {MARKUP}", 1000, category="gpu_memcpy")
        for _ in range(10):
            gpu.op("mm", "volta_sgemm")

    page.goto(f"{service.url}/runs/{service.upload(trace_of(step))['id']}")
    first, second = (page.get_by_role("region", name="Findings").get_by_role("group").nth(at) for at in (0, 1))
    expect(first).to_contain_text(re.compile(r"high.*fp32.*5\.00 ms to recover.*10\.0 ms.*autocast"))
    expect(second.get_by_text(MARKUP)).to_be_hidden()
    second.get_by_text("pageable memory hold up").click()
    expect(second.get_by_text(MARKUP)).to_be_visible()
    second.get_by_role("link", name="Show in timeline").click()
    expect(page.get_by_role("status", name="Matches")).to_have_text("1 of 3")


def test_memory_and_flops_lead_to_their_lines(page, run_url):
    page.goto(f"{run_url}/memory")
    expect(page.get_by_role("img", name="Memory over time")).to_contain_text("peak")
    expect(page.get_by_role("region", name="Saved for backward", exact=True)).to_contain_text("MiB")
    page.get_by_role("button", name="modules").click()
    page.reload()
    expect(page.get_by_role("table", name="Alive at the peak")).to_contain_text("model.blocks.0")
    open_view(page, "Hardware", "FLOPs")
    expect(page.get_by_role("region", name="Backward", exact=True)).to_contain_text(re.compile(r"MFLOP.*FLOP/s"))
    page.get_by_role("table").get_by_role("link").first.click()
    expect(page.get_by_role("region", name="Selected line")).to_contain_text("aten::addmm")
