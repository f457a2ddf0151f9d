"""Runs a script for some optimizer steps with no Backspan, and writes each step's seconds to a file.

python bare.py STEPS OUT SCRIPT [ARGS...]
"""

import json
import runpy
import sys
import time
from itertools import pairwise
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

steps, out, *sys.argv = sys.argv[1:]
ends_s: list[float] = []


def step_ended(*_: object) -> None:
    ends_s.append(time.perf_counter())
    if len(ends_s) == int(steps):
        Path(out).write_text(json.dumps([end - start for start, end in pairwise(ends_s)]))
        sys.exit()


register_optimizer_step_post_hook(step_ended)
runpy.run_path(sys.argv[0], run_name="__main__")
