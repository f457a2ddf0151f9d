"""Few real reruns, since each of their processes imports torch. tests/rerun has the cases that need none."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from support.jobs import TRAINING
from support.warm import warm_python

from .steps import open_link, stored_text

pytestmark = [pytest.mark.browser, pytest.mark.slow]

MAIN = """\
import torch
from kit.model import loss
w = torch.ones(4, requires_grad=True)
while True: loss(w).exp().backward()
"""
BEFORE, AFTER = "return (w * 2).sum()", "return (w * 3).sum()"
SETTINGS = {"target": "kit.main", "is_module": True, "args": ["--x", "a b"], "gpus": 0}


@pytest.fixture
def original(service, tmp_path):
    """The run of a git job whose branch has since moved on."""

    def commit(files):
        for name, text in files.items():
            (tmp_path / "kit" / name).write_text(text)
        for args in (["init"], ["add", "."], ["commit", "--message=change"]):
            identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
            subprocess.run(["git", *identity, *args], cwd=tmp_path, check=True, capture_output=True)

    (tmp_path / "kit").mkdir()
    commit({"main.py": MAIN, "model.py": f"def loss(w):\n    {BEFORE}\n"})
    settings = {**SETTINGS, "python": warm_python()}
    job_id = service.submit(git_url=f"file://{tmp_path}", env={"KEY": "1"}, capture={"steps": 2}, **settings)
    run_id = service.ended_job(job_id)["run_id"]
    commit({"main.py": "raise SystemExit('a later commit')"})
    return run_id


def test_an_edit_outlives_a_failed_job_and_a_reload_and_ends_in_the_comparison(page, service, original):
    page.goto(f"{service.url}/runs/{original}/source?file=kit/model.py&line=2#token={service.token}")
    page.get_by_role("link", name="Edit this line and rerun").click()
    line, button = page.locator(".cm-activeLine"), page.get_by_role("button", name="Rerun and compare")
    expect(line).to_have_text(BEFORE)
    page.get_by_label("File").select_option("kit/main.py")
    expect(line).to_have_text("import torch")
    line.click()
    page.keyboard.insert_text("(")
    button.click()
    expect(page.get_by_role("alert")).to_contain_text("give the value of KEY again")
    page.get_by_label("Environment").fill("KEY=2")
    button.click()
    expect(page.get_by_role("alert").last).to_contain_text(re.compile("The edit: .*SyntaxError"))
    page.reload()
    expect(line).to_have_text("import torch(")
    page.get_by_role("button", name="Revert file").click()
    expect(line).to_have_text("import torch")

    page.get_by_label("File").select_option("kit/model.py")
    page.locator(".cm-line", has_text=BEFORE).click()
    page.keyboard.press("Shift+Home")
    page.keyboard.insert_text(AFTER)
    page.get_by_label("Environment").fill("KEY=2")
    page.get_by_text("Options", exact=True).click()
    page.get_by_label("Processes of each").fill("1")
    button.click()
    expect(page.get_by_role("region", name="Gradients")).to_contain_text("differ", timeout=120_000)
    page.get_by_role("link", name="kit/model.py:2").click()
    expect(page.locator("code.gone")).to_have_text(BEFORE)
    expect(page.locator("code.come")).to_have_text(AFTER)

    job = service.owner.get("/jobs?q=kit.main-edited&status=succeeded").json()["items"][0]
    assert ({name: job[name] for name in SETTINGS}, job["python"]) == (SETTINGS, warm_python())
    assert service.owner.get(f"/runs/{job['run_id']}/report").json()["steps"]["count"] == 2
    assert BEFORE in service.owner.get(f"/runs/{job['base_run_id']}/rerun/file?path=kit/model.py").json()["text"]
    files = {"kit/main.py": "raise SystemExit(open('kit/model.py').read())"}
    again = service.ended_job(service.owner.post(f"/runs/{job['run_id']}/rerun", json={"files": files}).json()["id"])
    assert (again["name"], again["timeout_s"], AFTER in again["error"]) == ("kit.main-edited", 1200, True)


def test_a_rerun_asks_for_the_secret_that_was_masked_and_hands_it_to_the_script(page, service, tmp_path):
    seen = tmp_path / "seen"
    script = f"import sys\nwith open({str(seen)!r}, 'w') as file: file.write(sys.argv[2])\n{TRAINING}"
    job_id = service.submit(script=script, args=["--wandb-key", "hush-old"], python=warm_python())
    open_link(page, service, f"/runs/{service.ended_job(job_id)['run_id']}/edit")
    form = page.get_by_role("region", name="Rerun")
    expect(form).to_contain_text("***masked***")
    assert "hush" not in page.content()
    secret, button = form.get_by_label("--wandb-key"), page.get_by_role("button", name="Rerun and compare")
    expect(secret).to_have_attribute("type", "password")
    button.click()
    expect(secret).to_be_focused()
    secret.fill("hush-new")
    page.get_by_text("Options", exact=True).click()
    page.get_by_label("Environment").fill("KEY=hush-too")
    page.get_by_label("Processes of each").fill("1")
    button.click()
    page.wait_for_url(re.compile("/compare"), timeout=120_000)
    assert seen.read_text() == "hush-new"
    assert "hush" not in stored_text(page)
