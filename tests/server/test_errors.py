"""The HTTP replies for the service's own errors."""

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from backspan.server import errors
from backspan.server.web.errors import explain_errors


def reply_to(error):
    explain_errors(app := FastAPI())

    @app.get("/")
    def refuse():
        raise error

    return TestClient(app).get("/")


@pytest.mark.parametrize("kind", errors.RefusalError.__subclasses__())
def test_every_refusal_has_a_status_and_shows_its_message(kind):
    reply = reply_to(kind("The reason."))
    assert (reply.is_error, reply.json()) == (True, {"detail": "The reason."})


def test_an_invalid_request_lists_each_fields_path_apart_from_its_message():
    explain_errors(app := FastAPI())

    @app.post("/")
    def take(steps: dict[str, list[int]]): ...

    reply = TestClient(app).post("/", json={"warm": [1, "two"]}).json()
    (problem,) = reply["problems"]
    assert (problem["field"], reply["detail"]) == (["warm", 1], f"warm.1: {problem['message']}")


def test_a_refusal_says_how_to_authenticate_or_when_to_retry():
    assert reply_to(errors.UnauthenticatedError("No.")).headers["www-authenticate"] == "Bearer"
    assert "www-authenticate" not in reply_to(errors.LoginFailedError("No.")).headers
    assert reply_to(errors.UnavailableError("Later.", retry_after_s=2)).headers["retry-after"] == "2"
