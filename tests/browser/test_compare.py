import re

import pytest
from playwright.sync_api import expect

from support.commands import Script
from support.warm import warm_python

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("signed_in")]
BODY = """
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    while True:
        hidden = model(torch.ones(4))
        hidden = {}  # <img src=x onerror=alert(1)>
        hidden.sum().backward()
"""


def test_two_ticked_runs_lead_to_a_verdict_the_line_and_its_source(page, service, tmp_path):
    for name, code in (("before", "hidden.clone()"), ("after", "Slow.apply(hidden.clone()) * 2")):
        script = Script(tmp_path, "\n" * len(name) + BODY.format(code))
        assert script.run("--python", warm_python(), "--out", tmp_path / name).returncode == 0
        service.upload((tmp_path / name).read_bytes(), project="two", name=name)
    page.goto(f"{service.url}/?project=two")
    for name in ("after", "before"):
        page.get_by_label(f"Compare {name}").check()
    page.get_by_role("button", name="Compare 2").click()
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("Slower")
    expect(page.get_by_role("region", name="Gradients")).to_contain_text("differ")
    expect(page.get_by_role("main")).to_contain_text("model.0.weight")
    place = f"train.py:{script.line('<img src=x onerror=alert(1)>')}"
    expect(page.get_by_role("table", name="Waterfall")).to_contain_text(place)
    expect(page.get_by_role("table", name="Changed work")).to_contain_text(re.compile(f"{place}.*1 → 3"))
    page.get_by_role("table", name="Changes").get_by_role("link").first.click()
    page.reload()
    expect(page.locator(".pair-of-lines.selected")).to_contain_text(re.compile(r"= hidden.clone.*\+\S+ ms.*Slow.apply"))
    page.get_by_role("button", name="modules").click()
    expect(page.get_by_role("table", name="Changes")).to_contain_text("Linear")
    page.get_by_role("button", name="Swap").click()
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("Faster")


def test_a_regression_leads_to_its_series_and_a_change_point_to_its_comparison(page, service):
    ids = service.add_runs("drift", [100, 101, 99, 100, 102, 98, 100, 130, 131, 129], name="<b>nightly")
    page.goto(f"{service.url}/project?name=drift")
    regression = page.get_by_role("table", name="Open regressions")
    expect(regression).to_contain_text("+30.0%")
    regression.get_by_role("link", name="<b>nightly").click()
    page.get_by_role("button", name="by commit").click()
    expect(page.get_by_role("img", name="History")).to_contain_text("00000007")
    marker = page.locator(".scatterlayer .trace").last.locator(".point").bounding_box()
    page.mouse.move(marker["x"] + marker["width"] / 2, marker["y"] + marker["height"] / 2, steps=3)
    expect(page.locator(".hovertext")).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    page.wait_for_url(re.compile(f"compare\\?runs={ids[6]}(,|%2C){ids[7]}"))
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("Slower1.30× as long")

    page.get_by_label("Add a run").select_option(ids[0])
    verdicts = (
        page.get_by_role("table", name="Runs side by side").get_by_role("row", name="Verdict").get_by_role("link")
    )
    expect(verdicts).to_have_text(["Slower", "No change"])
    page.goto(f"{service.url}/runs/{ids[9]}")
    page.get_by_role("button", name="Pin as baseline").click()
    expect(page.get_by_role("button", name="Unpin baseline")).to_be_visible()
    page.get_by_role("link", name="drift").click()
    expect(page.get_by_role("region", name="Open regressions")).to_contain_text("None.")
