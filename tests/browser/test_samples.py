import pytest
from playwright.sync_api import expect

from support import zygote

from .steps import open_view

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]


def test_a_zygote_run_shows_its_finding_source_and_columns(page, service, tmp_path):
    run = service.upload(zygote.run_file(tmp_path, "interp_marked").read_bytes(), project="zygote")
    page.goto(f"{service.url}/runs/{run['id']}")
    expect(page.get_by_role("region", name="Kinds of work")).to_contain_text("Dispatch")
    tabs = page.get_by_role("navigation", name="Views of the run")
    expect(tabs.get_by_role("link")).to_have_text(["Overview", "Code", "Timeline", "Edit and rerun"])
    page.get_by_role("link", name="Show in source").click()
    expect(page.get_by_role("region", name="Selected line")).to_contain_text("closure at line 11")
    expect(page.locator(".syntax-keyword", has_text="function").first).to_be_visible()
    open_view(page, "Table")
    expect(page.get_by_role("navigation", name="Group by").get_by_role("link")).to_have_text(
        ["Lines", "Functions", "Rules"]
    )
    page.get_by_role("button", name="GC").click()
    expect(page.locator("tbody tr", has_text="interp.jl").first).to_contain_text("interp.jl:21")
    expect(page.locator("tbody tr", has_text="interp.jl:15")).to_contain_text("±")


def test_an_imported_profile_has_no_step_time(page, service):
    run = service.upload((zygote.FIXTURES / "culprit.tree.txt.gz").read_bytes(), project="zygote")
    assert (run["status"], run["step_us"]) == ("ready", None)
    page.goto(f"{service.url}/runs/{run['id']}/lines")
    expect(page.locator("tbody tr", has_text="culprit.jl:15")).to_contain_text("unknown")
    expect(page.get_by_text("Times at an assumed rate")).to_be_visible()
