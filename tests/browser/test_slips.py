"""One slip does no harm, and a failure is never silent."""

import pytest
from playwright.sync_api import expect

from support.jobs import register_worker
from support.pictures import TRAINING, trace_of
from support.service import Service

from .steps import drop, give_password, held_request, sign_in

pytestmark = [pytest.mark.browser, pytest.mark.slow]
DATABASE_DOWN = {"status": 503, "headers": {"Retry-After": "2"}, "json": {"detail": "The database is not available."}}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("slips"), "--no-worker") as service:
        service.new_user("root", is_admin=True)
        service.new_user("ada", vision="manager")
        for name in ("bob", "cy", "di"):
            service.new_user(name, vision="developer")
        yield service


def roles(team):
    return {one["user"]: one["role"] for one in team.owner.get("/members?project=vision").json()}


def make_token(page, name, project=""):
    page.get_by_role("button", name="New token").click()
    page.get_by_label("Name").fill(name)
    page.get_by_role("checkbox", name="push").check()
    page.get_by_role("dialog").get_by_label("Project").select_option(project)
    return page.get_by_role("button", name="Make token")


def test_no_slip_on_the_list_of_members_costs_anyone_their_role(page, team, expected_statuses):
    expected_statuses.add(409)
    before = roles(team)
    sign_in(page, f"{team.url}/settings?view=projects", "ada")
    page.get_by_role("button", name="Add member").click()
    page.get_by_label("User").fill("di")
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("di is already a developer")
    page.keyboard.press("Escape")
    page.get_by_label("Role of ada").select_option("viewer")
    page.get_by_role("button", name="Change role").click()
    expect(page.get_by_role("alert")).to_contain_text("only manager")
    page.keyboard.press("Escape")
    page.get_by_label("Role of cy").press("ArrowDown")
    expect(page.get_by_role("dialog")).to_contain_text("Make cy a manager?")
    page.keyboard.press("Escape")
    page.get_by_role("row", name="bob").get_by_role("button", name="Remove").dblclick()
    page.get_by_role("button", name="Remove member").dblclick()
    expect(page.get_by_role("row", name="bob")).to_have_count(0)
    assert roles(team) == {name: role for name, role in before.items() if name != "bob"}


@pytest.mark.parametrize("view", ["projects", "alerts"])
def test_a_link_to_a_projects_settings_never_opens_another_project(page, team, view):
    team.owner.post("/projects", json={"name": f"old {view}"})
    team.owner.patch("/projects", params={"project": f"old {view}"}, json={"name": f"zz {view}"})
    sign_in(page, f"{team.url}/settings?view={view}&project=VISION", "root")
    expect(page.get_by_label("Project", exact=True)).to_have_value("vision")
    page.goto(f"{team.url}/settings?view={view}&project=old {view}")
    expect(page.get_by_label("Project", exact=True)).to_have_value(f"zz {view}")
    page.goto(f"{team.url}/settings?view={view}&project=nope")
    expect(page.get_by_text("You manage no project named nope")).to_be_visible()
    expect(page.get_by_role("button", name="Delete")).to_have_count(0)


def test_an_example_replaces_the_users_script_only_when_they_agree(page, team):
    sign_in(page, f"{team.url}/jobs/new", "di")
    script = page.get_by_role("textbox", name="Script")
    script.click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text("print('mine')")
    page.get_by_role("button", name="Slow interpolation").click()
    page.get_by_role("button", name="Cancel").click()
    expect(script).to_have_text("print('mine')")
    page.get_by_role("button", name="Slow interpolation").click()
    page.get_by_role("button", name="Replace it").click()
    expect(script).to_contain_text("def point_by_point")


def test_a_token_is_made_once_shows_its_project_and_keeps_its_secret_while_another_is_revoked(page, team):
    sign_in(page, f"{team.url}/settings", "cy")
    make_token(page, "old").dblclick()
    expect(page.get_by_role("dialog")).to_have_count(0)
    button = make_token(page, "new", "vision")
    request = held_request(page, "**/api/v1/tokens", button.click)
    button.press("Enter")
    request.continue_()
    shown = page.get_by_role("status").filter(has_text="the token new")
    expect(shown).to_contain_text("export BACKSPAN_PROJECT=vision")
    assert [one["name"] for one in team.owner.get("/tokens").json() if one["user"] == "cy"] == ["new", "old"]
    page.get_by_role("row", name="old").get_by_role("button", name="Revoke").click()
    page.get_by_role("button", name="Revoke token").click()
    expect(page.locator(".secret")).to_have_count(1)
    assert team.client(shown.locator(".secret").inner_text()).post("/runs", content=b"{}").status_code == 202


def test_a_double_click_submits_one_job(page, team):
    sign_in(page, f"{team.url}/jobs/new", "di")
    page.get_by_label("Run name", exact=True).fill("once")
    page.get_by_role("button", name="Submit job").dblclick()
    expect(page.get_by_role("heading", level=1)).to_have_text("vision / once")
    assert team.owner.get("/jobs?q=once").json()["total"] == 1


def test_an_administrator_keeps_their_own_rights_and_is_told_which_workers_another_ones_would_stop(page, team):
    maker = team.new_user("maker", is_admin=True)
    worker = team.client(team.new_token("worker", by=maker))
    name = register_worker(worker)
    team.sql("update workers set online_until = '9999-01-01 00:00:00'")
    sign_in(page, f"{team.url}/settings?view=users", "root")
    expect(page.get_by_label("root is an administrator")).to_be_disabled()
    page.get_by_label("maker is an administrator").click()
    expect(page.get_by_role("dialog")).to_contain_text(name)
    page.get_by_role("button", name="Remove rights").click()
    expect(page.get_by_label("maker is an administrator")).not_to_be_checked()
    team.sql("update workers set online_until = seen_at")
    page.get_by_role("link", name="Workers").click()
    expect(page.get_by_role("row", name=name)).to_contain_text("no longer an administrator")


def test_a_project_is_renamed_and_is_deleted_only_once_its_name_is_typed(page, team, expected_statuses):
    # The page asks once more for the members of what it has deleted.
    expected_statuses.add(403)
    team.new_user("eve", speech="manager")
    run_id = team.upload(trace_of(TRAINING), project="speech")["id"]
    sign_in(page, f"{team.url}/project?name=SPEECH", "eve")
    page.get_by_role("link", name="Manage").click()
    page.get_by_role("button", name="Rename").click()
    page.get_by_label("New name").fill("audio")
    page.get_by_role("button", name="Rename project").click()
    expect(page.get_by_role("combobox", name="Project")).to_have_value("audio")
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("1 run and 0 jobs")
    expect(page.get_by_role("button", name="Delete project")).to_be_disabled()
    page.get_by_label("Type its name").fill("audio")
    page.get_by_role("button", name="Delete project").click()
    expect(page.get_by_role("link", name="Members and projects")).to_have_count(0)
    assert team.owner.get(f"/runs/{run_id}").status_code == 404


def test_a_sign_out_that_fails_says_so(page, team, expected_statuses):
    expected_statuses.add(503)
    sign_in(page, team.url, "di")
    page.route("**/api/v1/logout", lambda route: route.fulfill(**DATABASE_DOWN))
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("alert")).to_contain_text("You are still signed in. The database is not available.")


def test_a_change_that_fails_after_its_dialog_was_closed_says_so(page, team, expected_statuses):
    expected_statuses.add(503)
    sign_in(page, f"{team.url}/settings", "di")
    expect(page.get_by_text("No tokens yet")).to_be_visible()
    request = held_request(page, "**/api/v1/tokens", make_token(page, "late").click)
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    request.fulfill(**DATABASE_DOWN)
    expect(page.get_by_role("alert")).to_contain_text("The database is not available.")


@pytest.mark.parametrize("action", ["save", "upload"])
def test_an_ended_session_brings_the_sign_in_form(page, team, expected_statuses, action):
    expected_statuses.add(401)
    sign_in(page, f"{team.url}/settings", "di")
    expect(page.get_by_text("No tokens yet")).to_be_visible()
    if action == "save":
        button = make_token(page, "refused")
    else:
        drop(page, "refused.json", "{}")
        button = page.get_by_role("dialog").get_by_role("button", name="Upload")
    page.context.clear_cookies()
    button.click()
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    give_password(page, "di")
    expect(page.get_by_role("button", name="New token")).to_be_visible()


def test_a_page_recovers_by_itself_when_the_service_returns(page, team, expected_statuses):
    expected_statuses.add(502)
    sign_in(page, team.url, "ada")
    page.route("**/api/v1/**", lambda route: route.fulfill(status=502))
    page.get_by_role("link", name="Projects").click()
    expect(page.get_by_role("alert").first).to_contain_text("502")
    page.unroute("**/api/v1/**")
    expect(page.get_by_role("heading", name="vision")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_page_whose_code_cannot_be_fetched_opens_when_the_service_returns(page, team, expected_statuses):
    expected_statuses.add(502)
    sign_in(page, team.url, "ada")
    page.route("**/*", lambda route: route.fulfill(status=502))
    page.get_by_role("link", name="Workers").click()
    expect(page.get_by_text("The page opens as soon as it is back")).to_be_visible()
    page.unroute("**/*")
    expect(page.get_by_role("heading", name="Workers")).to_be_visible()
