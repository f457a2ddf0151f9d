"""`backspan run` of one variant: its processes, its run file and its report."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from backspan.capture.request import Outcome, Request
from backspan.cli.capture_status import say
from backspan.cli.run_output import save_run_file
from backspan.cli.startup import fast_imports
from backspan.errors import CommandError, InputError
from backspan.launch.groups import Launch, RunGroup
from backspan.launch.repeats import Repeats


def import_analysis() -> None:
    """Import what reads and prints a run. It takes less time than the script's import of torch."""
    # The threads that NumPy would start for linear algebra spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with fast_imports():
        import backspan.masking.run_files
        import backspan.masking.runs
        import backspan.pipeline
        import backspan.render.terminal.report  # noqa: F401
        from backspan.findings.registry import all_rules
        from backspan.masking.text import mask_log

        # These two import what they need when they are first called.
        all_rules()
        mask_log("", [])


def capture_alone(
    request_to: Callable[[Path], Request], repeats: int | None, run_group: RunGroup, out: Path, *, keep_source: bool
) -> tuple[Path, str | None]:
    """Run the processes, and stop after one that failed or was interrupted.

    Return the run file and, if its script ran out of memory, the message that says so. That run has a report to show.
    """
    with tempfile.TemporaryDirectory(dir=out.parent.absolute(), prefix=".backspan-") as scratch:
        plan, saved = Repeats(repeats, Path(scratch)), None
        try:
            outcome = _run_all(plan, request_to, run_group)
        finally:
            if plan.files:
                saved = save_run_file(plan.join(), out, keep_source=keep_source)
    if outcome.lacked_memory and saved and len(plan.files) == 1 and outcome.wrote_run:
        return saved, outcome.message
    if outcome.status == "failed":
        where = f"\nWhat it ran until then is in {saved}." if saved else ""
        raise CommandError("script", outcome.message + where, traceback=outcome.traceback, runs=[saved] * bool(saved))
    if outcome.status == "refused" or saved is None:
        is_interrupt = outcome.ending == "was interrupted"
        raise CommandError("interrupted", outcome.message, 2) if is_interrupt else InputError(outcome.message)
    return saved, None


def _run_all(plan: Repeats, request_to: Callable[[Path], Request], run_group: RunGroup) -> Outcome:
    for number, path in enumerate(plan.paths(), 1):
        if title := f"process {number} of {plan.count}" * (plan.count > 1):
            say(title)
        with tempfile.TemporaryDirectory(prefix="backspan-") as folder:
            (outcome,) = run_group([Launch(request_to(path), Path(folder), Path.cwd(), title)])
        if not plan.add(path, outcome, outcome.ending == "was interrupted"):
            break
    return outcome
