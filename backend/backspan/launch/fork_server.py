"""Imports torch once, and forks a captured process for each order: `python fork_server.py FOLDER`.

It runs in the script's interpreter, so it uses only the standard library and torch. FOLDER holds two named pipes. An
order is a line of JSON with each process's command and working folder, and its reply has their exit statuses.
"""

import contextlib
import importlib
import json
import os
import random
import re
import runpy
import signal
import sys
import threading
import warnings
from pathlib import Path
from types import FrameType
from typing import Any

# The variables that torch and its libraries read when they are imported.
_READ_AT_IMPORT = re.compile(rb"(G?OMP|KMP|MKL|OPENBLAS|NPY|ATEN|DNNL|ONEDNN|TRITON|C10|INDUCTOR)_|(PY)?TORCH")
_HEAP_BLOCKS = 256
_heap_padding: list[bytearray] = []


def serve(folder: Path) -> list[str] | None:
    """Return a command in each fork, and None in the server once it has ended."""
    from backspan.launch import process_tree
    from backspan.launch.fork_files import ORDERS, REPLIES

    interrupts: list[int] = []
    usual_handler = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    # Opening does not block, in case the launcher is gone already.
    orders = os.fdopen(os.open(folder / ORDERS, os.O_RDONLY | os.O_NONBLOCK))
    os.set_blocking(orders.fileno(), True)
    if not _import_torch():
        return None
    process_tree.adopt_orphans()
    while (order := orders.readline()) and not interrupts:
        folders: dict[int, Path] = {}
        for command, working_folder in json.loads(order):
            if not (pid := _fork()):
                orders.close()
                signal.signal(signal.SIGINT, usual_handler)
                _prepare_fork(Path(command[-1]), working_folder)
                return list(command)
            folders[pid] = Path(command[-1])
        returncodes = _wait_for(folders)
        process_tree.end_leftovers(next(iter(folders.values())))
        with (
            contextlib.suppress(OSError),
            os.fdopen(os.open(folder / REPLIES, os.O_WRONLY | os.O_NONBLOCK), "w") as replies,
        ):
            print(json.dumps(returncodes), file=replies)
    return None


def _import_torch() -> bool:
    """Return whether it is safe to fork. A GPU's driver and a running thread may not survive that."""
    try:
        from backspan.capture.hooks.accelerator import may_have_accelerator
        from backspan.capture.stopping.processes import family

        if may_have_accelerator():
            return False
        # Every optimizer imports this, which takes as long as torch itself.
        importlib.import_module("torch._dynamo")
    except Exception:
        # A fresh process will meet the same error, and report it.
        return False
    return threading.active_count() == 1 and not family(os.getpid())


def _fork() -> int:
    with warnings.catch_warnings():
        # The only other threads are those of NumPy's BLAS, which stops them for a fork.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def _wait_for(folders: dict[int, Path]) -> list[int]:
    from backspan.capture.processes.turns import announce_end
    from backspan.capture.request import Request

    returncodes: dict[int, int] = {}
    while len(returncodes) < len(folders):
        pid, status = os.wait()
        if pid in folders:
            returncodes[pid] = os.waitstatus_to_exitcode(status)
            if baton := Request.read(folders[pid]).baton:
                announce_end(baton)
    return [returncodes[pid] for pid in folders]


def _prepare_fork(folder: Path, working_folder: str) -> None:
    from backspan.capture.request import Request
    from backspan.launch.fork_files import NEEDS_FRESH

    if Path.cwd() != Path(working_folder):
        os.chdir(working_folder)
        os.environ["PWD"] = working_folder
    # Forks start with the same heap. If it stayed so, a lucky layout would favour one variant in every pair.
    chance = random.SystemRandom()
    _heap_padding[:] = [bytearray(int(2 ** chance.uniform(9, 15))) for _ in range(chance.randrange(_HEAP_BLOCKS))]
    roots = Request.read(folder).roots
    tops = [module for name, module in sys.modules.items() if "." not in name and name not in ("backspan", "__main__")]
    if roots and any(roots.counterpart(file) for module in tops if (file := vars(module).get("__file__"))):
        (folder / NEEDS_FRESH).touch()
    for name in ("putenv", "unsetenv"):
        setattr(os, name, _watched(getattr(os, name), folder / NEEDS_FRESH))


def _watched(change_variable: Any, marker: Path) -> Any:
    def change(name: str | bytes, *value: str | bytes) -> None:
        is_same = [os.environb.get(os.fsencode(name))] == [*map(os.fsencode, value)]
        if _READ_AT_IMPORT.match(os.fsencode(name)) and not is_same and not _is_torchs_own(sys._getframe(1)):
            marker.touch()
        change_variable(name, *value)

    return change


def _is_torchs_own(frame: FrameType) -> bool:
    while frame.f_back and _package_of(frame) in sys.stdlib_module_names:
        frame = frame.f_back
    return _package_of(frame) in ("torch", "backspan")


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


if __name__ == "__main__":
    if sys.path[0] == str(Path(__file__).resolve().parent):
        del sys.path[0]
    boot = runpy.run_path(str(Path(__file__).resolve().parents[1] / "capture" / "boot.py"))
    boot["load_package"]()
    if command := serve(Path(sys.argv[1])):
        boot["run_main"](Path(command[-1]))
    else:
        # Taking torch apart would keep the launcher waiting for a second.
        os._exit(0)
