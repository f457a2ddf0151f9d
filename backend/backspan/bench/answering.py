"""The measured process's side of the talk: a line of JSON asks, and a line answers."""

import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any

from backspan.bench.request import BenchRequest
from backspan.bench.setbacks import Setback
from backspan.errors import InputError


def answer(folder: Path, questions_fd: int, answers_fd: int) -> None:
    request = BenchRequest.read(folder)
    stand: Any = None
    with os.fdopen(questions_fd) as questions, os.fdopen(answers_fd, "w") as answers:
        for question, details in map(json.loads, questions):
            try:
                stand = stand or _open(request)
                reply = {"answer": getattr(stand, question)(**details)}
            except InputError as error:
                reply = {"setback": ["input", str(error)]}
            except BaseException as error:
                setback = error if isinstance(error, Setback) else Setback.of(error)
                reply = {"setback": [setback.cause, setback.reason, setback.trace]}
            print(json.dumps(reply), file=answers, flush=True)


def _open(request: BenchRequest) -> object:
    from backspan.bench.pytorch.workload import Workload

    if importlib.util.find_spec("torch") is None:
        raise InputError(f"PyTorch is not installed in {sys.executable}. Install it with: pip install torch")
    # The file imports torch first, as it may set variables such as CUDA_VISIBLE_DEVICES before it does.
    workload = Workload(request.target, request.seed)
    from backspan.bench.pytorch.stand import Stand

    return Stand(workload)
