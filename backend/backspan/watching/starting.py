"""Turns the `backspan watch` process into the script's, and leaves an agent beside it.

A parent that passed signals on would deliver twice those that a terminal or a scheduler sends to every process, and
could not pass on SIGKILL or SIGSTOP. After an exec the script has the process id that was started, so its signals and
its exit status need no handling at all.
"""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import psutil

from backspan.watching.folder import BOOT, WatchFolder, WatchRequest

# A scheduler sends these to all of a job's processes. The agent ends by itself once the script has.
_FOR_THE_SCRIPT = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def become_script(
    request: WatchRequest,
    python: str,
    run_agent: Callable[[WatchFolder, psutil.Process], None],
    *,
    stdout_to_stderr: bool,
) -> NoReturn:
    folder, script = WatchFolder(Path(tempfile.mkdtemp(prefix="backspan-watch-"))), psutil.Process()
    folder.write_request(request)
    folder.lock_for_agent()
    sys.stdout.flush()
    # The agent is a grandchild, so that a script which waits for all of its children does not wait for it.
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            for number in _FOR_THE_SCRIPT:
                signal.signal(number, signal.SIG_IGN)
            if os.fork() == 0:
                _be_agent(folder, lambda: run_agent(folder, script))
        finally:
            os._exit(0)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
    if stdout_to_stderr:
        os.dup2(2, 1)
    # The profiler otherwise logs its starts and stops into the script's output.
    os.execve(python, [python, str(BOOT), str(folder.path)], {"KINETO_LOG_LEVEL": "6", **os.environ})


def _be_agent(folder: WatchFolder, run: Callable[[], None]) -> None:
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        run()
    except BrokenPipeError:
        pass
    except Exception:
        traceback.print_exc()
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)
