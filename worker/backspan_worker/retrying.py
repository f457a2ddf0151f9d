"""Repeats a worker's requests while the server is unavailable."""

from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_exponential

from backspan.remote.client import ServerError, asked_wait_s

_Reply = TypeVar("_Reply")
# How long an attempt keeps retrying a server that is unavailable, or waits for it to read the job's run.
PATIENCE_S = 120


def is_transient(error: BaseException) -> bool:
    return isinstance(error, ServerError) and error.may_pass


def retry(request: Callable[[], _Reply], sleep: Callable[[float], None], for_s: float = PATIENCE_S) -> _Reply:
    """Retry the request for `for_s` seconds while the server or its database is unavailable."""
    backoff = wait_exponential(multiplier=0.5, exp_base=1.5, max=5)

    def wait_s(state: RetryCallState) -> float:
        return max(backoff(state), min(asked_wait_s(state), for_s - (state.seconds_since_start or 0)))

    retrying = Retrying(
        retry=retry_if_exception(is_transient), wait=wait_s, stop=stop_after_delay(for_s), sleep=sleep, reraise=True
    )
    return retrying(request)
