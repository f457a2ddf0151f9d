"""The work of one attempt at a job: getting its code, running it and uploading what it produced."""

import contextlib
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from backspan.bench.request import RESULT, BenchRequest
from backspan.capture.request import Outcome, Request
from backspan.errors import InputError
from backspan.launch import commands
from backspan.launch.memory import MemoryWatch
from backspan.launch.repeats import Repeats, target_of
from backspan.masking.run_files import mask_run_file
from backspan.remote import job_code
from backspan.remote.client import ServerError
from backspan.remote.worker_client import WorkerClient
from backspan.remote.worker_protocol import Claim, Result, RunState
from backspan_worker import checkout, guardian
from backspan_worker.comparing_files import BASE_CODE, RUN_FILES, Order, State
from backspan_worker.edited_code import apply_edits
from backspan_worker.execution import AttemptOver, Execution, refusal, script_failure
from backspan_worker.host import WorkerHost
from backspan_worker.retrying import PATIENCE_S, retry
from backspan_worker.tracking import PlannedProcesses


class Attempt:
    def __init__(self, client: WorkerClient, claim: Claim, host: WorkerHost, execution: Execution) -> None:
        self._client, self._claim, self._host, self._execution = client, claim, host, execution
        self._pause = partial(execution.pause, is_timed=False)
        self._tracker = execution.lease.tracker
        python = claim.python or host.python
        # A job's processes start in other folders, where a relative path would lead nowhere.
        self._python = str(Path(python).absolute()) if python and "/" in python else python

    def carry_out(self) -> Result:
        """Run the job and upload what it produced. Raise AttemptOver if it ends early."""
        claim = self._claim
        if claim.gate or claim.bisect or claim.is_rerun or claim.capture.against is not None:
            return self._compare()
        if claim.bench is None:
            self._profile()
        else:
            self._bench(BenchRequest(claim.parsed_target(), claim.bench.options(), claim.capture.seed))
        return Result(status="succeeded")

    def _profile(self) -> None:
        claim, capture, scratch = self._claim, self._claim.capture, self._execution.scratch
        plan, failure = Repeats(capture.repeats, scratch), None
        processes = PlannedProcesses(scratch, plan.count)
        with self._hold_gpus():
            self._get_code()
            for path in plan.paths():
                processes.next_starts()
                self._tracker.follow(processes.progress)
                request = Request(claim.parsed_target(), capture.options(), str(path), capture.seed)
                command = commands.capture_command(request, scratch, self._python)
                if failure := self._run(command, partial(plan.add, path)):
                    break
        if plan.files and (run := self._send(plan.join(), is_base=False)).status == "failed":
            raise failure or AttemptOver("failed", run.error)
        if failure:
            raise failure

    def _bench(self, request: BenchRequest) -> None:
        scratch = self._execution.scratch
        with self._hold_gpus():
            self._get_code()
            self._tracker.enter("bench")
            command = commands.bench_command(request, scratch, self._python)
            if failure := self._run(command, lambda outcome: outcome.status == "done"):
                raise failure
        retry(partial(self._client.upload_bench, self._claim.attempt, scratch / RESULT), self._pause)

    def _compare(self) -> Result:
        claim, scratch, lease = self._claim, self._execution.scratch, self._execution.lease
        with self._hold_gpus():
            try:
                self._get_code()
            except ServerError:
                raise
            except InputError as error:
                raise refusal(str(error)) from error
            hidden = claim.model_copy(update={"attempt": "", "git_url": claim.git_url and "origin"})
            Order(claim=hidden, python=self._python, environment=self._environment()).write(scratch)
            self._tracker.follow(lambda: State.read(scratch).progress())
            lease.bisection = lambda: State.read(scratch).bisection
            try:
                command = [sys.executable, "-m", "backspan_worker.comparing", str(scratch)]
                self._execution.run(command, self._host.environment(), is_launcher=True)
            finally:
                # The last heartbeat is sent after the folder is gone.
                state = State.read(scratch)
                lease.bisection = lambda: state.bisection
        if state.result is None:
            raise AttemptOver("failed", "The process that compares the variants ended early. See the log.")
        for name, is_base in zip(RUN_FILES, (True, False), strict=True):
            run = self._send(scratch / name, is_base) if (scratch / name).exists() else None
            if run and run.status == "failed" and (state.result.status == "succeeded" or state.result.decision):
                raise AttemptOver("failed", run.error)
        return state.result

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

    def _get_code(self) -> None:
        claim, code = self._claim, self._execution.scratch / guardian.CODE
        self._tracker.enter("code")
        code.mkdir()
        if claim.git_url:
            self._check_out(code, claim.git_url)
        else:
            job_code.unpack(retry(partial(self._client.code, claim.attempt), self._pause), code)
        base = code.with_name(BASE_CODE)
        if claim.against_rev and not claim.git_url:
            base.mkdir()
            job_code.unpack(retry(partial(self._client.code, claim.attempt, is_base=True), self._pause), base)
        if claim.is_rerun:
            apply_edits(code, base, retry(partial(self._client.edits, claim.attempt), self._pause))

    def _check_out(self, code: Path, url: str) -> None:
        claim, revision = self._claim, self._claim.git_revision or "HEAD"
        other = [claim.bisect.good, "history"] if claim.bisect else [claim.against_rev] if claim.against_rev else []
        environment = self._host.git_environment() | {checkout.URL_VARIABLE: url}
        if self._execution.run([sys.executable, "-m", checkout.__name__, revision, *other], environment):
            wanted = " and ".join([revision, *other[:1]])
            raise InputError(f"The worker could not check out {wanted} of {url}. The log says why.")
        against = [] if claim.capture.against is None else [target_of(claim.capture.against)]
        for target in (claim.parsed_target(), *against):
            if target.kind != "module" and not (code / target.source).exists():
                raise InputError(f"{revision} of {url} has no file {target.source!r}.")

    def _environment(self) -> dict[str, str]:
        claim, host = self._claim, self._host
        environment = host.environment() | claim.capture.variables() | claim.env
        # The local worker runs one job at a time, which sees every GPU unless it names a number.
        if not (host.is_local and claim.gpus is None):
            environment |= host.visibility_variables(claim.devices)
        return environment

    def _run(self, command: list[str], accept: Callable[[Outcome], bool]) -> AttemptOver | None:
        """Run one process of the job. Return its failure, or None if `accept` takes its outcome."""
        claim, scratch = self._claim, self._execution.scratch
        watch = MemoryWatch("The job")
        returncode = self._execution.run(command, self._environment())
        outcome = watch.rescued(commands.read_outcome(scratch, returncode), scratch)
        if accept(outcome):
            return None
        return script_failure(outcome, watch.lack(outcome), claim, scratch)

    def _send(self, run_file: Path, is_base: bool) -> RunState:
        """Upload a run file, and wait until the server has read it, unless nothing is reading uploads."""
        self._tracker.enter("storing")
        mask_run_file(run_file, keep_source=self._claim.capture.keep_source)
        upload = partial(self._client.upload_run, self._claim.attempt, run_file, is_base=is_base)
        run_id, sent = retry(upload, self._pause), time.monotonic()

        def give_up(run: RunState) -> bool:
            if self._execution.lease.cancelled:
                raise AttemptOver("cancelled")
            # The local worker waits without a limit, since the server's work on this run would disturb the next job's
            # timings.
            is_late = not self._host.is_local and time.monotonic() - sent > PATIENCE_S
            return is_late or run.is_stalled or self._execution.stop.is_set() or self._execution.lease.lost

        run = retry(partial(self._client.wait_for_run, run_id, give_up), self._pause)
        if run.is_stalled:
            self._execution.lease.log.add(f"[The run is stored, and waits to be read. {run.waiting}]\n")
        return run
