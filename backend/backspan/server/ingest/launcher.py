"""Forks a process for each task of reading. The launcher itself never opens an upload.

A request on standard input is a socket, on which the task's folder comes in and the child's exit status goes out. The
child is killed when the server closes that socket, or dies.
"""

import contextlib
import gc
import importlib
import io
import os
import pkgutil
import select
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from backspan.errors import InputError
from backspan.server.ingest import messages, parse, parse_ranks
from backspan.server.ingest.masked_files import mask_upload

# The analysis imports much of these only when it needs it, which every child would then do again.
_PRELOADED = ("analysis", "combine", "findings", "importers", "masking")
# A job may be timing its steps on this machine. The ranks of a large run also give way to other uploads.
_NICENESS, _RANK_NICENESS = 10, 14


def main() -> None:
    # Ctrl-C is for the server, which then ends these processes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_NICENESS)
    _preload()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as connection:
            _fork(partial(_watch, connection), closing=requests)


def _preload() -> None:
    gc.disable()
    for name in _PRELOADED:
        package = importlib.import_module(f"backspan.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    importlib.import_module("numpy.ma")
    pq.write_table(pa.table({"first": pa.array([0])}), io.BytesIO(), compression="zstd")
    # The collector would otherwise touch these objects in each child, and so copy their pages.
    gc.freeze()
    gc.enable()


def _fork(work: Callable[[], int], closing: socket.socket) -> int:
    if pid := os.fork():
        return pid
    status = 1
    try:
        # The number stays taken, so that no later file becomes standard input.
        os.dup2(os.open(os.devnull, os.O_RDONLY), closing.fileno())
        status = work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _watch(connection: socket.socket) -> int:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    folder = Path(os.fsdecode(connection.recv(1 << 16).rstrip(b"\0")))
    ended, held_by_child = os.pipe()
    pid = _fork(partial(_work, folder), closing=connection)
    os.close(held_by_child)
    if ended not in select.select([connection.fileno(), ended], [], [])[0]:
        os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(OSError):
        connection.sendall(str(status).encode())
    return 0


def _work(folder: Path) -> int:
    # When memory runs out the kernel should kill this process, and not the server.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Unpack archives on the data folder's disk, where the server removes them even if this process is killed.
    tempfile.tempdir = str(folder)
    try:
        content = (folder / messages.ORDER).read_bytes()
    except FileNotFoundError:
        # The server gave the task up while the launcher was starting.
        return 1
    try:
        if refusal := _refusal_of(msgspec.json.decode(content, type=messages.Order), folder):
            (folder / messages.REFUSAL).write_text(refusal, "utf-8", "replace")
    except (OSError, InputError) as error:
        if not messages.is_disk_full(error):
            raise
        return messages.DISK_FULL
    return 0


def _refusal_of(order: messages.Order, folder: Path) -> str | None:
    """Carry the order out. An error's traceback holds all that was read, so its reason is written only afterwards."""
    try:
        _carry_out(order, folder)
    except InputError as error:
        if messages.is_disk_full(error):
            raise
        return str(error)
    except MemoryError:
        return "The server has too little memory to read this file. Record fewer steps."
    return None


def _carry_out(order: messages.Order, folder: Path) -> None:
    match order:
        case messages.ReadUpload():
            parse.parse(Path(order.upload), folder)
        case messages.ReadRank():
            os.nice(_RANK_NICENESS - _NICENESS)
            parse_ranks.parse_rank(order, folder)
        case messages.JoinRanks():
            parse_ranks.join(order, folder)
        case messages.MaskUpload():
            mask_upload(Path(order.upload), folder)


if __name__ == "__main__":
    main()
