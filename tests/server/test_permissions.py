"""Walks every route of the OpenAPI document as callers who must be refused, and as one who must not."""

from collections import defaultdict

import httpx
import pytest

from support.pictures import TRAINING, trace_of
from support.watched import as_json, send_report, simulated_report

pytestmark = pytest.mark.slow
TRACE = trace_of(TRAINING)
SCOPES = ("read", "push", "submit", "worker")
PUBLIC = {"health", "get_me", "log_in", "log_out"}
# For each route, the single scopes that open it. One that is added to the service must be added here.
OPENED_BY = {
    name: set(scopes.split())
    for scopes, names in {
        "read": "list_runs list_facets download_run get_report export_table get_source get_timeline get_tile "
        "get_span search_spans summarise_range export_timeline get_what_if "
        "get_short_report get_job_of_run compare_short "
        "list_projects list_trends get_change "
        "list_watches get_watch compare_runs get_noise get_series get_project list_jobs get_metrics get_bench",
        "push": "put_watch_report request_capture upload_run",
        "submit": "submit_job cancel_job delete_job plan_bisect submit_bisect",
        "read submit": "get_job get_log get_examples list_workers list_ingest_services",
        "read push submit": "get_run",
        "worker": "list_queue claim_job get_code get_edits heartbeat upload_result finish_attempt put_worker "
        "sign_off_worker put_bench",
        "": "edit_run delete_run pin_baseline unpin_baseline change_password list_users add_user change_user "
        "list_destinations add_destination replace_destination remove_destination send_test_alert "
        "add_project list_members set_member remove_member list_tokens add_token revoke_token "
        "rename_project delete_project add_member plan_resubmission resubmit_job "
        "delete_watch plan_rerun get_rerun_file submit_rerun",
    }.items()
    for name in names.split()
}
# These routes answer a member of another project, but must show nothing of this one.
SHARED = {
    "list_watches",
    "list_runs",
    "list_projects",
    "list_trends",
    "list_facets",
    "list_jobs",
    "get_examples",
    "list_workers",
    "list_ingest_services",
}
SECRET = "hush-hush"


@pytest.fixture(scope="module")
def service(starter, tmp_path_factory):
    with starter(tmp_path_factory.mktemp("closed"), "--no-worker") as running:
        yield running


@pytest.fixture(scope="module")
def walk(service):
    """A function that sends each route a valid request about the project `ours`, and returns the replies by name."""
    run = service.upload(TRACE, project="ours", name=SECRET, tag=SECRET, hardware=SECRET)["id"]
    job = service.submit(script="pass", project="ours", name=SECRET)
    service.new_user("insider", ours="manager")
    (user,) = (one["id"] for one in service.owner.get("/users").json() if one["name"] == "insider")
    token = service.owner.post("/tokens", json={"name": SECRET, "scopes": ["read"]}).json()["id"]
    values = {"run_id": run, "base": run, "new": run, "job_id": job, "user_id": user, "token_id": token}
    values |= {"project": "ours", "name": SECRET, "hardware": SECRET, "user": "insider", "path": "a.py"}
    values |= {"table": "ops", "level": 8, "index": 0, "token": "none", "worker_id": "0" * 16}
    values |= {"span_id": 0, "q": "mul", "from_ns": 0, "to_ns": 100, "good_run_id": run}
    values |= {"destination_id": "none", "scale": "host=0.5", "run": run}
    destination = {"name": "d", "address": {"kind": "webhook", "url": "http://127.0.0.1/"}}
    # So large a job reports rarely, and counts as running for all of these tests.
    watched = simulated_report(name=SECRET, world_size=100_000)
    values |= {"watch_id": send_report(service.owner, watched, "ours")["id"]}
    bodies = {
        "put_watch_report": as_json(watched),
        "add_destination": destination,
        "replace_destination": destination,
        "submit_job": {"script": "pass", "project": "ours"},
        "submit_rerun": {"files": {}},
        "submit_bisect": {"good_run_id": run},
        "set_member": {"user": "insider", "role": "viewer"},
        "add_member": {"user": "insider", "role": "viewer"},
        "rename_project": {"name": "taken"},
        "add_token": {"name": "t", "scopes": ["read"], "project": "ours"},
        "change_password": {"current": "wrong", "new": "long enough now"},
    }
    paths = httpx.get(f"{service.url}/api/openapi.json", trust_env=False).json()["paths"]

    def send(client, method, path, operation):
        name = operation["operationId"]
        wanted = (one for one in operation.get("parameters", []) if one["in"] == "query")
        query = {one["name"]: values[one["name"]] for one in wanted if one["required"] or one["name"] == "project"}
        query |= {"get_project": {"name": "ours"}, "get_series": {"hardware": SECRET}}.get(name, {})
        is_raw = "application/octet-stream" in operation.get("requestBody", {}).get("content", {})
        body = {"content": TRACE} if is_raw else {"json": bodies.get(name, {})} if "requestBody" in operation else {}
        return client.request(method, service.url + path.format(**values), params=query, **body)

    def walk(client, only=lambda name: True):
        routes = [(method, path, it) for path, methods in paths.items() for method, it in methods.items()]
        assert {it["operationId"] for *_, it in routes} == PUBLIC | OPENED_BY.keys()
        chosen = (route for route in routes if (name := route[2]["operationId"]) not in PUBLIC and only(name))
        return {route[2]["operationId"]: send(client, *route) for route in chosen}

    return walk


def by_status(replies):
    grouped = defaultdict(set)
    for name, reply in replies.items():
        grouped[reply.status_code].add(name)
    return grouped


def test_with_no_token_or_one_that_is_wrong_revoked_or_expired_every_route_answers_401(service, walk):
    revoked = service.owner.post("/tokens", json={"name": "t", "scopes": ["read"]}).json()
    assert service.client(revoked["secret"]).get("/runs").status_code == 200
    service.owner.delete(f"/tokens/{revoked['id']}")
    for token in (None, "wrong", revoked["secret"], service.new_token("read", days=1e-9)):
        assert by_status(walk(service.client(token))).keys() == {401}


@pytest.mark.parametrize("scope", SCOPES)
def test_a_scope_opens_its_own_routes_and_no_other(service, walk, scope):
    client = service.client(service.new_token(scope))
    refused = by_status(walk(client, lambda name: scope not in OPENED_BY[name]))
    # A worker may follow the run of a job, and no other.
    assert refused.pop(404, set()) == ({"get_run"} if scope == "worker" else set())
    assert refused.keys() == {403}
    opened = walk(client, lambda name: scope in OPENED_BY[name] and name != "delete_job")
    allowed = by_status(opened)
    assert allowed.pop(404, set()) <= {"get_source", "get_bench"}
    # The run came from no repository.
    assert allowed.pop(400, set()) <= {"submit_bisect"}
    assert allowed.keys() <= ({200, 204, 409, 422} if scope == "worker" else {200, 202})


def test_another_projects_token_or_manager_gets_nothing_and_changes_nothing(service, walk):
    outsider = service.new_user("outsider", theirs="manager")
    scopes = ("read", "push", "submit")
    tokens = [service.new_token(*scopes, project="theirs"), service.new_token(*scopes, by=outsider)]
    before = [service.owner.get(path).json() for path in ("/runs", "/jobs", "/users", "/members?project=ours")]
    for client in (outsider, *map(service.client, tokens)):
        replies = walk(client)
        answers = by_status(replies)
        assert answers.pop(200) == SHARED | ({"list_tokens"} if client is outsider else set())
        assert answers.keys() == {403, 404}
        assert [name for name, reply in replies.items() if SECRET in reply.text] == []
        assert client.get("/facets").json() == {"projects": ["theirs"], "tags": [], "hardware": []}
        assert client.get("/runs").json()["total"] == client.get("/jobs").json()["total"] == 0
        assert replies["list_trends"].json() == []
    assert before == [service.owner.get(path).json() for path in ("/runs", "/jobs", "/users", "/members?project=ours")]


def test_each_role_adds_to_the_last_and_a_token_shrinks_with_its_makers_role(service):
    run = f"/runs/{service.upload(TRACE, project='roles')['id']}"

    def allowed(client):
        return [
            reply.is_success
            for reply in (
                client.get(f"{run}/report"),
                client.patch(run, json={"notes": "seen"}),
                client.post("/jobs", json={"script": "pass", "project": "roles"}),
                client.get("/members?project=roles"),
            )
        ]

    for level, role in enumerate(("viewer", "contributor", "developer", "manager"), 1):
        client = service.new_user(role, roles=role)
        assert allowed(client) == [index < level for index in range(4)]
    assert client.patch(run, json={"project": "ours"}).status_code == 403
    assert client.post("/runs?project=brand-new", content=TRACE).status_code == 403
    assert client.post("/tokens", json={"name": "w", "scopes": ["worker"]}).status_code == 403
    token = service.client(service.new_token("read", "push", "submit", by=client))
    assert allowed(token) == [True, True, True, False]
    service.owner.put("/members?project=roles", json={"user": "manager", "role": "viewer"})
    assert allowed(token) == [True, False, False, False]
    (user,) = (one["id"] for one in service.owner.get("/users").json() if one["name"] == "manager")
    service.owner.patch(f"/users/{user}", json={"is_active": False})
    assert (token.get(run).status_code, client.get(run).status_code) == (401, 401)


def test_passwords_sessions_and_tokens_are_stored_only_as_hashes(service):
    client = service.new_user("hashed", is_admin=True)
    secrets = ["correct horse", client.cookies["backspan_session"], service.new_token("read", by=client)]
    stored = str([service.sql(f"select * from {table}") for table in ("users", "logins", "api_tokens")])
    assert "$argon2id$" in stored
    assert [secret for secret in secrets if secret in stored] == []
