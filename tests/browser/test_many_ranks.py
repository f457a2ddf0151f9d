import re

import pytest
from playwright.sync_api import expect

from support.archives import zip_of
from support.ranks import rank_trace

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
RANKS = 40


def test_many_ranks_are_a_heat_map_that_starts_with_the_outlier(page, service):
    traces = {f"rank{rank}.json": rank_trace(rank, slow=rank == 29, declared=False) for rank in range(RANKS)}
    page.goto(f"{service.url}/runs/{service.upload(zip_of(traces), project='many')['id']}/ranks")
    expect(page.get_by_role("table", name="Ranks that stand out").get_by_role("link")).to_have_text(["Rank 29"])
    panel = page.get_by_role("region", name=f"All {RANKS} ranks")
    cells = panel.get_by_role("img")
    cells.hover(position={"x": 2, "y": 5})
    expect(panel.get_by_role("link")).to_have_text("Rank 29")
    panel.get_by_label("Order of the ranks").select_option("rank")
    expect(panel.get_by_role("link")).to_have_text("Rank 0")
    cells.click(position={"x": cells.bounding_box()["width"] - 2, "y": 5})
    expect(page).to_have_url(re.compile(rf"\?rank={RANKS - 1}$"))


def test_the_workers_page_says_that_the_server_reads_uploads_itself(page, service):
    page.goto(f"{service.url}/workers")
    expect(page.get_by_role("region", name="Ingest services")).to_contain_text("in the server")
