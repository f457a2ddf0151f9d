import json

import pytest
from playwright.sync_api import expect

from support.pictures import TRAINING, trace_of

from .steps import drop, upload_to

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
MARKUP = "<img src=x onerror=alert(1)>"


def test_a_dropped_trace_opens_and_can_be_renamed_found_and_deleted(page, service):
    page.goto(service.url)
    expect(page.get_by_role("button", name="Upload")).to_be_visible()
    drop(page, "dropped.json", trace_of(TRAINING).decode().replace("aten::mul", MARKUP))
    upload_to(page, "default")
    expect(page.get_by_role("region", name="Costliest backward")).to_contain_text(MARKUP)
    expect(page.get_by_role("region", name="Step, no profiler")).to_contain_text("unknown")

    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Name").fill("renamed 7")
    page.get_by_label("Tags").fill("nightly, a100")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("link", name="nightly").click()
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_label("Search runs").press_sequentially("7 renamed")
    page.get_by_role("link", name="renamed 7").click()
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete run").click()
    expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()
    assert service.owner.get("/runs?tag=nightly").json()["total"] == 0


def test_the_ops_table_sorts_searches_and_exports(page, run_url):
    page.goto(f"{run_url}/ops")
    names = page.locator("tbody td:first-child > code:first-of-type")
    expect(names.first).to_have_text("aten::addmm")
    expect(page.get_by_role("row", name="Whole step")).to_contain_text("100.0%")
    page.get_by_role("button", name="Forward op").click()
    expect(names.first).to_have_text("aten::_log_softmax")
    assert names.all_inner_texts() == sorted(names.all_inner_texts())
    page.get_by_label("Search ops").fill("aten::gelu")
    page.reload()
    expect(names).to_have_text(["aten::gelu"])
    page.get_by_role("button", name="Rows inside aten::gelu").click()
    expect(page.get_by_role("row").last).to_contain_text("256×512")
    for kind, read in (("CSV", str), ("JSON", lambda text: str(json.loads(text)["rows"]))):
        with page.expect_download() as download:
            page.get_by_role("button", name=f"Export all rows as {kind}").click()
        assert download.value.suggested_filename == f"mlp-ops.{kind.lower()}"
        assert "aten::addmm" in read(download.value.path().read_text())


def test_the_module_tree_folds_and_a_search_keeps_the_way_to_a_match(page, run_url):
    page.goto(f"{run_url}/modules?sort=name")
    names = page.locator("tbody td:first-child > code:first-of-type")
    page.get_by_role("button", name="Rows inside blocks", exact=True).click()
    expect(names).to_have_text(["model", "blocks", "embed", "head"])
    page.get_by_label("Search modules").fill("norm")
    expect(names).to_have_text(["model", "blocks", "blocks.*", "blocks.*.norm"])
    blocks, folded, norms = (
        page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))
        for name in ("blocks", "blocks.*", "blocks.*.norm")
    )
    expect(folded.locator("td .strong")).to_have_text(blocks.locator("td .strong").inner_text())
    expect(norms).to_contain_text("3 × LayerNorm")
    for query in ("1.norm", "model.blocks.1 LayerNorm"):
        page.get_by_label("Search modules").fill(query)
        expect(names).to_have_text(["model", "blocks", "blocks.1", "blocks.1.norm"])
    page.get_by_label("Search modules").fill("norm")
    page.get_by_label("Fold repeated layers").click()
    expect(names.filter(has_text="norm")).to_have_text([f"blocks.{at}.norm" for at in range(3)])


def test_the_theme_follows_the_system_until_one_is_chosen(page, run_url):
    page.emulate_media(color_scheme="dark")
    page.goto(run_url)
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")
    page.get_by_role("button", name="Light theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
