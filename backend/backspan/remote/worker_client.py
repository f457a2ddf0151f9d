"""A worker's requests to the server, with the types of the worker protocol."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import httpx
from pydantic import BaseModel, TypeAdapter

from backspan.remote.client import Client, ServerError
from backspan.remote.edits import Edits
from backspan.remote.worker_protocol import (
    Claim,
    ClaimRequest,
    Heartbeat,
    HeartbeatReply,
    Registration,
    Result,
    RunState,
    WorkerFacts,
)
from backspan.version import __version__

_Reply = TypeVar("_Reply")


class WorkerClient:
    """Each method makes one try and raises ServerError if that fails. The worker decides what to retry."""

    def __init__(self, client: Client) -> None:
        self.url = client.url
        self._client = client

    def register(self, worker_id: str, facts: WorkerFacts) -> Registration:
        try:
            return self._parse(Registration, self._send("PUT", f"/workers/{worker_id}", facts))
        except ServerError as error:
            if error.may_pass:
                raise
            raise ServerError(f"{self.url} refused this worker. {error}", error.status) from error

    def sign_off(self, worker_id: str) -> None:
        self._client.request("DELETE", f"/workers/{worker_id}", timeout=3)

    def startable_jobs(self, worker_id: str) -> list[str]:
        return self._parse(list[str], self._client.request("GET", "/queue", params={"worker_id": worker_id}))

    def claim(self, job_id: str, worker_id: str) -> Claim | None:
        """Start an attempt. Return None if the job is gone, is taken, or does not fit on this worker now."""
        try:
            return self._parse(Claim, self._send("POST", f"/jobs/{job_id}/claim", ClaimRequest(worker_id=worker_id)))
        except ServerError as error:
            if error.status in (404, 409):
                return None
            raise

    def heartbeat(self, attempt: str, heartbeat: Heartbeat) -> HeartbeatReply:
        return self._parse(HeartbeatReply, self._send("POST", f"/attempts/{attempt}/heartbeat", heartbeat))

    def code(self, attempt: str, *, is_base: bool = False) -> bytes:
        """Return the job's code as a zip archive."""
        return self._client.request("GET", f"/attempts/{attempt}/code", params={"base": is_base}).content

    def edits(self, attempt: str) -> Edits:
        return self._parse(Edits, self._client.request("GET", f"/attempts/{attempt}/edits"))

    def upload_run(self, attempt: str, run_file: Path, *, is_base: bool) -> str:
        """Upload one variant's run file, and return the run's id."""
        return self._client.upload(f"/attempts/{attempt}/run", run_file, params={"base": is_base})

    def wait_for_run(self, run_id: str, give_up: Callable[[RunState], bool]) -> RunState:
        run = self._client.wait_for_run(run_id, lambda run: give_up(RunState.model_validate(run)))
        return RunState.model_validate(run)

    def upload_bench(self, attempt: str, result_file: Path) -> None:
        """Upload the JSON document that the bench wrote. The server validates it."""
        self._client.request("PUT", f"/attempts/{attempt}/bench", json=json.loads(result_file.read_bytes()))

    def finish(self, attempt: str, result: Result) -> None:
        self._send("POST", f"/attempts/{attempt}/finish", result)

    def _send(self, method: str, path: str, message: BaseModel) -> httpx.Response:
        return self._client.request(method, path, json=message.model_dump())

    def _parse(self, kind: type[_Reply], reply: httpx.Response) -> _Reply:
        try:
            return TypeAdapter(kind).validate_python(reply.json())
        except ValueError as error:
            raise ServerError(
                f"The reply is not that of Backspan {__version__}, which this worker runs. "
                "Install the same version on the server and its workers.",
                reply.status_code,
            ) from error
