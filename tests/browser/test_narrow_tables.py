"""Names and line numbers stay readable in little room."""

import pytest
from playwright.sync_api import expect

from support import huge

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
FILE = "a/very/deep/tree/of/folders/" * 4 + "and_a_file_whose_name_is_longer_than_any_column_on_a_phone.py"
# Returns the places whose last character is not what a click at its position would hit.
HIDDEN_LINE_NUMBERS = """() => [...document.querySelectorAll(".place bdi")].filter((place) => {
  place.parentElement.scrollIntoView({ block: "center" });
  const [text, range] = [place.firstChild, document.createRange()];
  range.setStart(text, text.length - 1);
  range.setEnd(text, text.length);
  const { x, y, width, height } = range.getBoundingClientRect();
  const box = place.parentElement.getBoundingClientRect();
  return box.width < 45 || !place.parentElement.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}).map((place) => place.textContent)"""


@pytest.fixture(scope="module")
def run_ids(service):
    def trace(us):
        events = [
            huge.span("aten::mul", us * at, us - 1, **{"Call stack": f"{FILE}({1230 + at}): f"}) for at in range(3)
        ]
        return huge.packed(events, 3 * us)

    return [
        service.upload(trace(100 + 30 * at), project="narrow", name="train", git_commit=f"{at:08x}")["id"]
        for at in range(3)
    ]


@pytest.mark.parametrize("width", [390, 768, 1280])
def test_no_name_column_vanishes_and_no_line_number_is_cut_off(page, service, run_url, run_ids, width):
    page.set_viewport_size({"width": width, "height": 900})
    run, compare = f"{service.url}/runs/{run_ids[0]}", f"{service.url}/compare?runs="
    pages = [run, *(f"{run}/{view}" for view in ("lines", "what-if")), f"{run_url}/lines", f"{run_url}/flops"]
    for url in (*pages, compare + ",".join(run_ids[:2]), compare + ",".join(run_ids * 2)):
        page.goto(url)
        expect(page.locator(".place").first).to_be_visible()
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        assert page.evaluate(HIDDEN_LINE_NUMBERS) == [], url
        names = page.locator("table.timings tbody tr:not([aria-hidden]) td:first-child")
        assert min(names.evaluate_all("cells => cells.map((cell) => cell.offsetWidth)")) >= 130, url
        assert page.locator("main").evaluate("main => main.scrollWidth - main.clientWidth") == 0, url


def test_runs_of_one_name_are_told_apart_and_none_is_dropped_in_silence(page, service, run_ids):
    page.goto(f"{service.url}/compare?runs={','.join((run_ids * 4)[:10])}")
    headings = page.get_by_role("table", name="Runs side by side").locator("thead th")
    expect(headings).to_contain_text([f"{at + 1}. train×{at % 3:08x}" for at in range(10)])
    page.get_by_role("button", name="Remove run 2").dblclick()
    expect(headings).to_have_count(9)
    page.goto(f"{service.url}/compare?runs={','.join(run_ids * 7)}")
    expect(page.get_by_role("status")).to_have_text(
        "At most 20 runs can be compared, so these are the first 20 of the 21."
    )
    expect(headings).to_have_count(20)
