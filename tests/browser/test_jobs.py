import re

import pytest
from playwright.sync_api import expect

from support.jobs import TRAINING
from support.service import Service
from support.warm import warm_python

from .steps import open_link, stored_text

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_a_job_from_the_form_leads_to_its_slow_line(page, service):
    page.goto(f"{service.url}/#token={service.token}")
    page.get_by_role("link", name="New job").click()
    assert "token" not in page.url
    page.get_by_role("button", name="Slow interpolation").click()
    expect(page.get_by_role("textbox", name="Script")).to_contain_text("def point_by_point")
    page.get_by_label("Arguments").fill("--side 12")
    page.get_by_label("Project").select_option("default")
    page.get_by_role("button", name="Submit job").click()
    page.get_by_role("link", name="Open run").click(timeout=120_000)

    expect(page.get_by_role("region", name="Step, no profiler")).to_contain_text(re.compile(r"[\d.]+ ms"))
    expect(page.get_by_role("table", name="Mean of each phase").get_by_role("row")).to_have_count(5)
    page.get_by_role("link", name="Show in source").click()
    slow = page.locator(".line", has_text="values.append(heights[i] + slopes[i] * offset)")
    expect(slow).to_have_class(re.compile("selected"))
    widths = [bar.bounding_box()["width"] for bar in page.locator(".gutter.backward i").all()]
    assert slow.locator(".gutter.backward i").bounding_box()["width"] == max(widths)
    expect(page.locator(".syntax-keyword").first).to_have_text("import")

    details = page.get_by_role("region", name="Selected line")
    expect(details.get_by_role("row", name="aten::select (100)")).to_contain_text("144")
    page.locator(".line", has_text="torch.stack(values)").click()
    expect(details).to_contain_text("aten::stack")
    page.reload()
    expect(details).to_contain_text("aten::stack")


def write_script(page, service, script):
    page.goto(f"{service.url}/jobs/new?project=default#token={service.token}")
    page.get_by_role("textbox", name="Script").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(script)


def submit_script(page, service, script):
    write_script(page, service, script)
    page.get_by_label("Environment").fill("GREETING=<b>hello</b>")
    page.get_by_role("button", name="Submit job").click()


def test_a_running_job_shows_its_log_as_text_and_can_be_cancelled(page, service):
    submit_script(page, service, "import os, time; print(os.environ['GREETING']); time.sleep(300)")
    expect(page.get_by_role("log")).to_have_text("<b>hello</b>")
    page.get_by_role("button", name="Cancel job").click()
    expect(page.get_by_role("status")).to_have_text("cancelled")


def test_a_failed_job_shows_its_traceback_and_the_form_keeps_the_script(page, service):
    submit_script(page, service, "ratio = 1 / 0")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("line 1.*ZeroDivisionError", re.DOTALL))
    page.get_by_role("link", name="Jobs").click()
    page.get_by_label("Status").select_option("failed")
    expect(page.get_by_role("row").nth(1)).to_contain_text("ZeroDivisionError")
    page.get_by_role("row").nth(1).get_by_role("link").click()
    job_id = page.url.rpartition("/")[2]
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete job").click()
    page.wait_for_url("**/jobs")
    assert service.owner.get(f"/jobs/{job_id}").status_code == 404
    assert not (service.data_dir / "jobs" / f"{job_id}.zip").exists()
    page.get_by_role("link", name="New job").click()
    expect(page.get_by_role("textbox", name="Script")).to_have_text("ratio = 1 / 0")


def test_a_job_that_failed_shows_its_script_and_is_submitted_again_with_a_correction(page, service):
    job_id = service.submit(script="raise SystemExit('as it was')", env={"MODE": "a"})
    open_link(page, service, f"/jobs/{job_id}")
    script = page.get_by_role("textbox", name="Script")
    expect(script).to_have_text("raise SystemExit('as it was')", timeout=120_000)
    script.click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text("import os; print('corrected', os.environ['MODE'], os.environ['TWO'])")
    page.get_by_label("Environment").fill("export MODE=b TWO='c d'")
    page.get_by_role("button", name="Submit again").click()
    expect(page.get_by_role("log")).to_contain_text("corrected b c d", timeout=120_000)
    assert job_id not in page.url


def test_the_form_shows_an_invalid_field_and_names_a_refused_one_by_its_label(page, service, expected_statuses):
    expected_statuses.add(422)
    write_script(page, service, "pass")
    section, steps = page.get_by_text("Steps and lines"), page.get_by_label("Profiled", exact=True)
    section.click()
    steps.fill("0")
    section.click()
    page.get_by_role("button", name="Submit job").click()
    expect(steps).to_be_focused()
    steps.fill("")
    page.get_by_label("Tags").fill("t" * 201)
    page.get_by_label("Timeout").fill("99999999")
    page.get_by_role("button", name="Submit job").click()
    expect(page.get_by_role("alert")).to_have_text(re.compile(r"^Timeout: must be less.*\sTags, number 1: must have"))


def test_an_examples_values_go_with_its_script_and_an_emptied_section_stays_open(page, service):
    open_link(page, service, "/jobs/new")
    page.get_by_role("button", name="Slow interpolation").click()
    expect(page.get_by_label("Run name", exact=True)).not_to_have_value("")
    page.get_by_role("textbox", name="Script").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text("print('mine')")
    expect(page.get_by_label("Run name", exact=True)).to_have_value("")
    expect(page.get_by_label("File name")).to_have_value("train.py")
    page.get_by_text("Repeats and comparison").click()
    for text in ("3", ""):
        page.get_by_label("Fresh processes").fill(text)
    expect(page.get_by_label("Fresh processes")).to_be_visible()


def test_the_form_can_leave_the_source_out_and_run_exit_handlers_and_the_run_lists_what_was_written(
    page, service, tmp_path
):
    log, saved = tmp_path / "<b>log", tmp_path / "last.pt"
    start = f"import atexit, pathlib\natexit.register(pathlib.Path({str(saved)!r}).write_text, 'saved')\n"
    write_script(page, service, f"{start}pathlib.Path({str(log)!r}).write_text('started')\n{TRAINING}")
    page.get_by_text("Repository and interpreter").click()
    page.get_by_label("Interpreter on the worker").fill(warm_python())
    page.get_by_text("Source and clean-up").click()
    keep, handlers = page.get_by_label("Keep the source"), page.get_by_label("Run the script's exit handlers")
    assert (keep.is_checked(), handlers.is_checked()) == (True, False)
    keep.uncheck()
    handlers.check()
    page.get_by_role("button", name="Submit job").click()
    page.get_by_role("link", name="Open run").click(timeout=120_000)
    assert saved.read_text() == "saved"
    expect(page.get_by_role("region", name="Written files")).to_contain_text(log.name)
    expect(page.get_by_role("region", name="About this run")).to_contain_text("This run holds no source")


def test_a_service_asks_for_the_token_and_then_shows_how_to_get_a_run(page, tmp_path, expected_statuses):
    expected_statuses.add(401)
    with Service(tmp_path, "--no-worker") as service:
        page.goto(service.url)
        page.get_by_label("Token").fill("wrong")
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text("not valid")
        assert "wrong" not in stored_text(page)
        page.get_by_label("Token").fill(service.token)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text(f"backspan push --server {service.url}")).to_be_visible()
        page.close()


def test_the_api_page_works_offline(page, service):
    page.goto(f"{service.url}/api/docs")
    expect(page.get_by_text("Upload Run")).to_be_visible()
