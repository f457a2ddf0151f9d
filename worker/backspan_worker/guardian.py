"""Stands between a supervisor and its job, so that no process of the job outlives either.

`python -m backspan_worker.guardian SCRATCH COMMAND...` runs the command and ends all its descendants when it
exits, on SIGTERM, or when standard input closes, which happens however the supervisor dies. It lets them
finish the files that they are saving, and runs none of their handlers unless the job asks for that.

With `--launcher` before it, the command is a process of Backspan's own, which is asked to end its scripts itself.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from backspan.capture.stopping.journal import Journal
from backspan.launch import process_tree, written_files

# These name files in the scratch folder. The job's variables come in a file, because setting them for the guardian
# could break its interpreter.
ENVIRONMENT = "environment.json"
RETURNCODE = "returncode"
CODE = "job-code"
LAUNCHER = "--launcher"
# A launcher gives its scripts a minute for their handlers, and another to finish saving.
_LAUNCHER_S = 130


def guard(scratch: Path, command: list[str], *, is_launcher: bool) -> None:
    process_tree.adopt_orphans()
    stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stop.append(number))
    environment = json.loads((scratch / ENVIRONMENT).read_text())
    Journal(scratch).begin(scratch / CODE)
    # A launcher must not find its modules among the job's files.
    folder = scratch if is_launcher else scratch / CODE
    job = subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)
    # When memory runs out the kernel should kill the job, and not the worker that would report it.
    with contextlib.suppress(OSError):
        Path(f"/proc/{job.pid}/oom_score_adj").write_text("1000")
    orphaned = False
    while job.poll() is None and not stop and not orphaned:
        orphaned = bool(select.select([sys.stdin], [], [], 0.1)[0])
    returncode = job.poll()
    if returncode is None and is_launcher:
        job.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(_LAUNCHER_S)
    if returncode is None:
        process_tree.abort(scratch)
    else:
        process_tree.end_leftovers(scratch)
    # On systems that cannot adopt orphans, this still kills those that stayed in the process group.
    with contextlib.suppress(OSError):
        os.killpg(job.pid, signal.SIGKILL)
    if orphaned:
        shutil.rmtree(scratch, ignore_errors=True)
    elif returncode is not None:
        written_files.add_to_run(scratch)
        (scratch / RETURNCODE).write_text(str(returncode))


if __name__ == "__main__":
    is_launcher = sys.argv[2] == LAUNCHER
    guard(Path(sys.argv[1]), sys.argv[2 + is_launcher :], is_launcher=is_launcher)
