"""axe on every page, with real data, in both themes."""

import pytest

from support.archives import tar_of
from support.jobs import TRAINING
from support.ranks import JOB
from support.servers import ROOT, missing
from support.service import PASSWORD, Service

pytestmark = [pytest.mark.browser, pytest.mark.slow]

AXE = ROOT / "frontend/node_modules/axe-core/axe.min.js"
WORKLOADS = ROOT / "tests/support/workloads.py"
COLOUR_RULES = ["color-contrast", "link-in-text-block"]
SERIOUS = """async (runOnly) =>
  (await axe.run({ resultTypes: ["violations"], ...(runOnly && { runOnly }) })).violations
  .filter(({ impact }) => impact === "serious" || impact === "critical")
  .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 120)} ${nodes[0].any[0]?.message ?? ""}`)"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory, run_file):
    """The service's address, and each page's path, some with a button that opens a dialog."""
    if not AXE.exists():
        missing("axe-core is not installed: `make lint` installs it")
    with Service(tmp_path_factory.mktemp("axe")) as service:
        job = service.submit(script=f"open('log', 'w').close()\n{TRAINING}", args=["--wandb-key", "hush"], name="job")
        options = {"sweep": "n=2..8", "skip": ["compile", "forward", "bf16"], "budget_s": 30}
        bench = service.submit(script=WORKLOADS.read_text(), target="workloads.py:sliced", bench=options)
        failed = service.submit(script="pass", pool="nowhere")
        service.owner.post(f"/jobs/{failed}/cancel").raise_for_status()
        service.new_token("read", by=service.new_user("root", is_admin=True, default="manager"))
        own, again = (service.upload(run_file.read_bytes())["id"] for _ in range(2))
        ranks = service.upload(tar_of(JOB))["id"]
        series = service.add_runs("default", [100, 101, 99, 100, 102, 150, 151, 149], name="train", hardware="rig")
        of_job = service.ended_job(job)["run_id"]
        assert service.ended_job(bench)["status"] == "succeeded"
        tabs = "source edit lines functions ops modules ranges self-times hardware memory flops flame"
        tabs += " timeline?q=op:aten::addmm"
        paths = ["", "?q=nothing", "jobs", "jobs/new", f"jobs/{job}", "workers", "nowhere", "project?name=default"]
        paths += [f"runs/{own}#Edit", *(f"runs/{own}/{tab}" for tab in tabs.split())]
        paths += [
            f"runs/{ranks}/{tab}" for tab in ("", "kernels", "device", "ranks", "timeline?range=main.0.30000#Keys")
        ]
        paths += [f"runs/{own}/what-if", f"runs/{ranks}/what-if?scale=rank:2=0.5"]
        paths += [
            f"compare?runs={runs}"
            for runs in (own, f"{own},{again}", f"{own},{again}&view=source", ",".join(series[3:6]))
        ]
        paths += [f"jobs/{bench}/strategies", f"runs/{of_job}", f"runs/{of_job}/edit"]
        paths += ["projects", f"jobs/{failed}", "settings?view=projects#Delete", "settings?view=projects#Remove"]
        paths += ["series?project=default&name=train&hardware=rig"]
        paths += ["settings#New token", *(f"settings?view={view}" for view in ("projects", "users", "password"))]
        yield service.url, paths


def test_no_page_has_a_serious_violation(page, pages, run_file):
    url, paths = pages
    found = {}

    def check(name):
        page.wait_for_function(
            "() => !document.querySelector('.waiting, [aria-busy=true]') && document.querySelector('main > *')"
        )
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            page.wait_for_selector(f"html[data-theme={theme}]", state="attached")
            if violations := page.evaluate(SERIOUS, COLOUR_RULES if theme == "dark" else None):
                found[name, theme] = violations

    page.add_init_script(path=AXE)
    page.goto(url)
    check("sign in")
    page.get_by_label("Name").fill("root")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_label("Password").press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()
    page.locator("header input[type=file]").set_input_files(run_file)
    page.get_by_role("dialog").wait_for()
    check("upload")
    for path, _, button in (one.partition("#") for one in paths):
        page.goto(f"{url}/{path}")
        check(path)
        if button:
            page.get_by_role("button", name=button).click()
            check(button)
    assert not found, "\n".join(f"{page}: {one}" for page, violations in found.items() for one in violations)
