"""Stands between a supervisor and its job, so that no process of the job outlives either.

`python -m backspan_worker.guardian SCRATCH COMMAND...` runs the command and ends all its descendants when it
exits, on SIGTERM, or when standard input closes, which happens however the supervisor dies.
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

from backspan.process_tree import adopt_orphans, end_descendants

# Files in the scratch folder. The job's variables are for the job alone: they could break this interpreter.
ENVIRONMENT = "environment.json"
RETURNCODE = "returncode"
CODE = "job-code"


def guard(scratch: Path, command: list[str]) -> None:
    adopt_orphans()
    stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stop.append(number))
    environment = json.loads((scratch / ENVIRONMENT).read_text())
    job = subprocess.Popen(
        command, cwd=scratch / CODE, env=environment, stdin=subprocess.DEVNULL, start_new_session=True
    )
    # When memory runs out the kernel should kill the job, and not the worker that would report it.
    with contextlib.suppress(OSError):
        Path(f"/proc/{job.pid}/oom_score_adj").write_text("1000")
    orphaned = False
    while job.poll() is None and not stop and not orphaned:
        orphaned = bool(select.select([sys.stdin], [], [], 0.1)[0])
    returncode = job.poll()
    end_descendants()
    # Where orphans cannot be adopted, the group still holds those that did not leave it.
    with contextlib.suppress(OSError):
        os.killpg(job.pid, signal.SIGKILL)
    if orphaned:
        shutil.rmtree(scratch, ignore_errors=True)
    elif returncode is not None:
        (scratch / RETURNCODE).write_text(str(returncode))


if __name__ == "__main__":
    guard(Path(sys.argv[1]), sys.argv[2:])
