"""Takes one job from its claim to its result."""

import contextlib
import logging
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_exponential

from backspan.bench.request import RESULT, BenchRequest
from backspan.capture.options import Target
from backspan.capture.request import Outcome, Request
from backspan.errors import InputError
from backspan.launch import commands
from backspan.launch.memory import MemoryWatch
from backspan.launch.repeats import Repeats, target_of
from backspan.masking.run_files import mask_run_file
from backspan.remote import job_code
from backspan.remote.client import ServerError, asked_wait_s
from backspan.remote.worker_client import WorkerClient
from backspan.remote.worker_protocol import Claim, Result, RunState
from backspan_worker import checkout, guardian, variants
from backspan_worker.execution import AttemptOver, Execution
from backspan_worker.host import WorkerHost
from backspan_worker.lease import Lease
from backspan_worker.tracking import PlannedProcesses

_log = logging.getLogger(__name__)
_Reply = TypeVar("_Reply")
# How long an attempt keeps retrying a server that is unavailable, or waits for it to read the job's run.
_PATIENCE_S = 120
_AGAINST_NAMES = ("the new variant", "the base")


def run_job(client: WorkerClient, job_id: str, stop: threading.Event, host: WorkerHost) -> None:
    """Run the job if it can still be claimed. If `stop` is set meanwhile, hand it back for another attempt."""
    claim = client.claim(job_id, host.id)
    if claim is None:
        return
    _log.info("Job %s starts", job_id, extra={"job_id": job_id})
    with Lease(client, claim.attempt, claim.lease_s) as lease:
        try:
            with tempfile.TemporaryDirectory(prefix="backspan-job-", ignore_cleanup_errors=True) as scratch:
                execution = Execution(Path(scratch).resolve(), lease, stop, claim.timeout_s, host.environment())
                _Attempt(client, claim, host, execution).carry_out()
            result = Result(status="succeeded")
        except Exception as error:
            result = _ending(job_id, error).result
    _log.info("Job %s: %s", job_id, result.status, extra={"job_id": job_id})
    if not lease.lost:
        _retry(partial(client.finish, claim.attempt, result), time.sleep, claim.lease_s)


def _ending(job_id: str, error: Exception) -> AttemptOver:
    """Decide how an error ends the attempt. An unexpected one is also logged with its traceback."""
    if isinstance(error, AttemptOver):
        return error
    if isinstance(error, InputError):
        return AttemptOver("lost" if _is_transient(error) else "failed", str(error))
    _log.error("Job %s could not be run", job_id, exc_info=error, extra={"job_id": job_id})
    cause = error if isinstance(error, OSError) else f"{type(error).__name__}: {error}. See the worker's log."
    return AttemptOver("failed", f"The worker could not run the job: {cause}")


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, ServerError) and error.may_pass


def _retry(request: Callable[[], _Reply], sleep: Callable[[float], None], for_s: float = _PATIENCE_S) -> _Reply:
    """Retry the request for `for_s` seconds while the server or its database is unavailable."""
    backoff = wait_exponential(multiplier=0.5, exp_base=1.5, max=5)

    def wait_s(state: RetryCallState) -> float:
        return max(backoff(state), min(asked_wait_s(state), for_s - (state.seconds_since_start or 0)))

    retrying = Retrying(
        retry=retry_if_exception(_is_transient), wait=wait_s, stop=stop_after_delay(for_s), sleep=sleep, reraise=True
    )
    return retrying(request)


class _Attempt:
    def __init__(self, client: WorkerClient, claim: Claim, host: WorkerHost, execution: Execution) -> None:
        self._client, self._claim, self._host, self._execution = client, claim, host, execution
        self._pause = partial(execution.pause, is_timed=False)
        self._tracker = execution.lease.tracker

    def carry_out(self) -> None:
        """Run the job and upload what it produced. Raise AttemptOver unless it succeeds."""
        claim = self._claim
        if claim.gate or claim.bisect:
            raise InputError("This worker cannot compare revisions.")
        if claim.bench is None:
            self._profile()
        else:
            self._bench(BenchRequest(claim.parsed_target(), claim.bench.options(), claim.capture.seed))

    def _profile(self) -> None:
        capture, is_rerun = self._claim.capture, self._claim.is_rerun
        targets = [self._claim.parsed_target()]
        targets += [] if capture.against is None else [target_of(capture.against)]
        targets *= 2 if is_rerun else 1
        plan, failure = Repeats(len(targets), capture.repeats, self._execution.scratch), None
        # An edit runs first, so that a mistake in it shows at once.
        order = plan.order(base_first=not is_rerun)
        names = variants.NAMES if is_rerun else _AGAINST_NAMES if len(targets) > 1 else (None,)
        processes = PlannedProcesses(self._execution.scratch, [names[variant] for variant, _ in order])
        with self._hold_gpus():
            self._get_code(targets)
            for variant, path in self._edited_turns(order) if is_rerun else order:
                processes.next_starts()
                self._tracker.follow(processes.progress)
                request = Request(targets[variant], capture.options(), str(path), capture.seed)
                if failure := self._capture(plan, variant, request):
                    break
        self._tracker.enter("storing")
        for variant in (variant for variant in reversed(range(len(targets))) if plan.files[variant]):
            mask_run_file(run_file := plan.join(variant), keep_source=capture.keep_source)
            run = self._send(run_file, is_base=bool(variant))
            if run.status == "failed":
                raise failure or AttemptOver("failed", run.error)
        if failure:
            raise failure

    def _bench(self, request: BenchRequest) -> None:
        scratch = self._execution.scratch
        with self._hold_gpus():
            self._get_code([request.target])
            self._tracker.enter("bench")
            command = commands.bench_command(request, scratch, self._claim.python or self._host.python)
            if failure := self._run(command, lambda outcome: outcome.status == "done"):
                raise failure
        _retry(partial(self._client.upload_bench, self._claim.attempt, scratch / RESULT), self._pause)

    def _edited_turns(self, order: list[tuple[int, Path]]) -> Iterator[tuple[int, Path]]:
        """Yield each process's variant and run file, after putting its code in place."""
        edits = _retry(partial(self._client.edits, self._claim.attempt), self._pause)
        code = variants.Variants(self._execution.scratch / guardian.CODE, edits)
        for number, (variant, path) in enumerate(order, 1):
            code.switch_to(variant)
            self._execution.lease.log.add(f"[Process {number} of {len(order)}: {variants.NAMES[variant]}]\n")
            yield variant, path

    def _hold_gpus(self) -> contextlib.ExitStack:
        devices = self._claim.devices
        if (held := self._host.try_to_hold(devices)) is None:
            self._tracker.enter("gpu")
            self._execution.lease.log.add("[Waiting for a GPU that another job on this host holds]\n")
        while held is None:
            self._pause(0.2)
            held = self._host.try_to_hold(devices)
        self._execution.started = time.monotonic()
        return held

    def _get_code(self, targets: list[Target]) -> None:
        folder, url = self._execution.scratch / guardian.CODE, self._claim.git_url
        self._tracker.enter("code")
        folder.mkdir()
        if url is None:
            archive = _retry(partial(self._client.code, self._claim.attempt), self._pause)
            return job_code.unpack(archive, folder)
        revision = self._claim.git_revision or "HEAD"
        environment = self._host.git_environment() | {checkout.URL_VARIABLE: url}
        if self._execution.run([sys.executable, "-m", checkout.__name__, revision], environment):
            raise InputError(f"The worker could not check out {revision} of {url}. The log says why.")
        for target in targets:
            if target.kind != "module" and not (folder / target.source).exists():
                raise InputError(f"{revision} of {url} has no file {target.source!r}.")
        return None

    def _capture(self, plan: Repeats, variant: int, request: Request) -> AttemptOver | None:
        python = self._claim.python or self._host.python
        command = commands.capture_command(request, self._execution.scratch, python)
        return self._run(command, partial(plan.add, variant, Path(request.out)))

    def _run(self, command: list[str], accept: Callable[[Outcome], bool]) -> AttemptOver | None:
        """Run one process of the job. Return its failure, or None if `accept` takes its outcome."""
        claim, host, scratch = self._claim, self._host, self._execution.scratch
        environment = host.environment() | claim.capture.variables() | claim.env
        # The local worker runs one job at a time, which sees every GPU unless it names a number.
        if not (host.is_local and claim.gpus is None):
            environment |= host.visibility_variables(claim.devices)
        watch = MemoryWatch("The job")
        returncode = self._execution.run(command, environment)
        outcome = commands.read_outcome(scratch, returncode)
        if accept(outcome):
            return None
        lack = watch.lack(outcome)
        missing = "ModuleNotFoundError" in outcome.message and claim.git_url is None
        hint = ". If it is your own, send its folder with `backspan submit --folder`." if missing else ""
        traceback = outcome.traceback.replace(f"{scratch / guardian.CODE}/", "")
        return AttemptOver(
            "failed", lack or outcome.message + hint, traceback=traceback or None, out_of_memory=bool(lack)
        )

    def _send(self, run_file: Path, is_base: bool) -> RunState:
        """Upload a run file, and wait until the server has read it."""
        upload = partial(self._client.upload_run, self._claim.attempt, run_file, is_base=is_base)
        run_id, sent = _retry(upload, self._pause), time.monotonic()

        def give_up() -> bool:
            if self._execution.lease.cancelled:
                raise AttemptOver("cancelled")
            # The local worker waits without a limit, since the server's work on this run would disturb the next job's
            # timings.
            is_late = not self._host.is_local and time.monotonic() - sent > _PATIENCE_S
            return is_late or self._execution.stop.is_set() or self._execution.lease.lost

        return _retry(partial(self._client.wait_for_run, run_id, give_up), self._pause)
