"""Scripts for jobs."""

import re

from support.commands import until

# Prints its own id and that of a grandchild that has left its session and ignores SIGTERM.
SPAWNER = """
import os, subprocess, time
child = subprocess.check_output("trap '' TERM; setsid sleep 300 >/dev/null 2>&1 & echo $!", shell=True, text=True)
print("pids", os.getpid(), child.strip())
"""
SLEEPER = SPAWNER + "time.sleep(300)"
TRAINING = "import torch\nw = torch.ones(2, requires_grad=True)\nwhile True: (w * 2).sum().backward()\n"


def pids_in_log(service, job_id, attempt=1):
    found = until(lambda: re.findall(r"pids (\d+) (\d+)", service.job_log(job_id))[attempt - 1 :], "the job's log")
    return [int(pid) for pid in found[0]]


def gated(gate):
    """Waits for a file, then trains."""
    return f"{SPAWNER}while not os.path.exists({str(gate)!r}): time.sleep(0.05)\n{TRAINING}"
