"""What one user has typed or loaded never reaches the next, and secrets never reach the browser's storage."""

import pytest
from playwright.sync_api import expect

from support.pictures import TRAINING, trace_of
from support.service import Service

from .steps import drop, give_password, open_link, sign_in, stored_text

pytestmark = [pytest.mark.browser, pytest.mark.slow]


@pytest.fixture(scope="module")
def team(tmp_path_factory, run_file):
    with Service(tmp_path_factory.mktemp("drafts"), "--no-worker") as service:
        service.new_user("ada", shared="developer", private="developer")
        service.new_user("bob", shared="developer")
        service.run = service.upload(run_file.read_bytes(), project="shared")["id"]
        service.upload(trace_of(TRAINING), project="private", name="hidden run")
        yield service


@pytest.fixture(autouse=True)
def polls_outlive_the_session(expected_statuses):
    expected_statuses.add(401)


def type_code(page, text):
    page.get_by_role("textbox", name="Script").click()
    page.keyboard.insert_text(text)
    expect(page.get_by_role("textbox", name="Script")).to_contain_text(text)


def write_job(page):
    type_code(page, "code_of_ada")
    page.get_by_label("Environment").fill("KEY=hush-1")
    page.get_by_label("Arguments").fill("--key hush-2")


def expect_no_job_draft(page):
    expect(page.get_by_label("Environment")).to_have_value("")
    expect(page.get_by_role("textbox", name="Script")).not_to_contain_text("code_of_ada")
    assert "code_of_ada" not in stored_text(page)


def sign_out_in_another_tab(page, url):
    other = page.context.new_page()
    other.goto(url)
    other.get_by_role("button", name="Sign out").click()
    expect(other.get_by_label("Password")).to_be_visible()
    return other


def test_secrets_outlive_a_visit_to_another_page_but_are_never_stored(page, team):
    sign_in(page, f"{team.url}/jobs/new", "ada")
    write_job(page)
    page.get_by_text("Repeats and comparison").click()
    page.get_by_label("In turns with this base").fill("train.py --key hush-3")
    page.get_by_text("Repository and interpreter").click()
    page.get_by_label("Git URL").fill("https://example.com/a.git?private_token=hush-4")
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name="New job").click()
    expect(page.get_by_label("Environment")).to_have_value("KEY=hush-1")
    assert "hush" not in stored_text(page)
    page.reload()
    expect(page.get_by_role("textbox", name="Script")).to_contain_text("code_of_ada")
    expect(page.get_by_role("status")).to_contain_text("again: Arguments, Environment, Git URL, In turns with")


def test_the_editors_variables_outlast_back_but_are_never_stored(page, team):
    sign_in(page, f"{team.url}/runs/{team.run}/edit", "ada")
    page.get_by_text("Options").click()
    page.get_by_label("Environment").fill("KEY=hush")
    page.get_by_label("Run name").fill("second try")
    page.get_by_role("link", name="Workers").click()
    page.get_by_role("heading", name="Workers").wait_for()
    page.go_back()
    expect(page.get_by_role("textbox", name="Environment")).to_have_value("KEY=hush")
    expect(page.get_by_label("Run name")).to_have_value("second try")
    assert "hush" not in stored_text(page)


def test_after_a_session_has_ended_the_next_user_gets_no_draft(page, team):
    sign_in(page, f"{team.url}/jobs/new", "ada")
    write_job(page)
    page.context.clear_cookies()
    expect(page.get_by_label("Password")).to_be_visible()
    give_password(page, "bob")
    expect_no_job_draft(page)


def test_after_a_session_has_ended_the_same_user_gets_the_script_back(page, team):
    sign_in(page, f"{team.url}/jobs/new", "ada")
    write_job(page)
    page.context.clear_cookies()
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    assert "hush" not in stored_text(page)
    page.reload()
    give_password(page, "ada")
    expect(page.get_by_role("textbox", name="Script")).to_contain_text("code_of_ada")


def test_signing_out_in_another_tab_ends_the_edits_of_a_rerun(page, team):
    sign_in(page, f"{team.url}/runs/{team.run}/edit", "ada")
    type_code(page, "edit_of_ada")
    sign_out_in_another_tab(page, team.url)
    give_password(page, "bob")
    expect(page.get_by_role("region", name="Rerun")).to_contain_text("nothing yet")
    assert "edit_of_ada" not in stored_text(page)


def test_a_tab_that_was_away_during_the_sign_out_drops_its_draft_too(page, team):
    sign_in(page, f"{team.url}/jobs/new", "ada")
    write_job(page)
    page.goto("about:blank")
    give_password(sign_out_in_another_tab(page, team.url), "ada")
    page.go_back()
    expect_no_job_draft(page)


def test_another_tab_that_becomes_someone_else_ends_the_draft(page, team):
    sign_in(page, f"{team.url}/jobs/new", "ada")
    write_job(page)
    open_link(page.context.new_page(), team)
    expect_no_job_draft(page)


def test_an_upload_under_way_and_the_list_of_runs_go_with_their_user(page, team):
    held = []
    page.route("**/api/v1/runs?filename=*", lambda route: held.append(route))
    sign_in(page, f"{team.url}/?project=private", "ada")
    expect(page.get_by_role("link", name="hidden run")).to_be_visible()
    drop(page, "slow.json", trace_of(TRAINING).decode())
    page.get_by_role("dialog").get_by_role("button", name="Upload").click()
    expect(page.get_by_role("button", name="Uploading")).to_be_visible()
    # With no fresh list to be had, only the cache could show a run.
    page.route("**/api/v1/runs?project=*", lambda route: held.append(route))
    give_password(sign_out_in_another_tab(page, team.url), "bob")
    expect(page.get_by_role("banner")).to_contain_text("bob")
    expect(page.get_by_role("button", name="Upload", exact=True)).to_be_enabled()
    expect(page.get_by_text("hidden run")).to_have_count(0)
    for route in held:
        route.fulfill(json={"items": [], "total": 0, "limit": 50, "offset": 0})
