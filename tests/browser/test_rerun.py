import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_an_edit_outlives_a_failed_job_and_a_reload_and_ends_in_the_comparison(page, service, run_url):
    code = "return x + update"
    page.goto(f"{run_url}/edit")
    expect(page.get_by_text("A rerun runs code")).to_be_visible()
    page.goto(f"{run_url}/source#token={service.token}")
    page.locator(".line", has_text=code).click()
    page.get_by_role("link", name="Edit this line and rerun").click()
    line = page.locator(".cm-activeLine")
    expect(line).to_have_text(code)
    expect(page.get_by_text("A run file holds only the source files")).to_be_visible()

    page.keyboard.insert_text("oops(; ")
    page.get_by_role("button", name="Rerun and compare").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("SyntaxError.*it ran the edit", re.DOTALL))
    page.get_by_role("link", name="Overview").click()
    page.go_back()
    page.reload()
    expect(line).to_have_text(f"oops(; {code}")
    page.get_by_role("button", name="Revert file").click()
    expect(page.get_by_text("nothing yet")).to_be_visible()
    expect(line).to_have_text(code)

    line.click()
    page.keyboard.insert_text(" + 0")
    page.get_by_text("Options", exact=True).click()
    page.get_by_label("Processes of each").fill("1")
    page.get_by_role("button", name="Rerun and compare").click()
    expect(page.get_by_role("region", name="Gradients")).to_contain_text("match", timeout=120_000)
    page.get_by_role("button", name="source").click()
    expect(page.locator("code.come")).to_have_text(f"{code} + 0")
    expect(page.locator("code.gone")).to_have_text(code)
    page.go_back()
    expect(page.get_by_role("link", name="Open comparison")).to_be_visible()
