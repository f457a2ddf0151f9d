"""Finds an id that all ranks of a launch share, so that the server can join their samples into one run.

A launch is one start of a distributed job's processes. A restart is a new launch, and gets a new id.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import secrets
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from datetime import timedelta
from typing import TYPE_CHECKING

from backspan.uploader.notices import describe_error, warn
from backspan.uploader.ranks import RankInfo, current_rank, distributed, has_process_group, rank_in_slurm_step

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Store

_STORE_TIMEOUT = timedelta(seconds=30)
_ADVICE = "Set BACKSPAN_GROUP to a text that is the same on all ranks and new for each launch."


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def from_user_name(name: str) -> Future[str | None]:
    """Return the id for a name that the user chose. Restart counts are added, which the user cannot foresee."""
    restarts = _values("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")
    return resolved(f"{name}/restart-{'.'.join(one or '0' for one in restarts)}" if set(restarts) - {"", "0"} else name)


def group_name(*parts: str) -> str:
    """Join the parts into a name that the server accepts. A long or unprintable name gets a hash."""
    text = "/".join(parts)
    if len(text) <= 200 and text.isprintable():
        return text
    return f"{one_line(text)[:160]}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:32]}"


def one_line(text: str) -> str:
    """Return the text as a label that the server accepts: printable, and at most 200 characters long."""
    return "".join(character if character.isprintable() else " " for character in str(text)).strip()[:200]


def resolved(name: str | None) -> Future[str | None]:
    future: Future[str | None] = Future()
    future.set_result(name)
    return future


_lookups: dict[RankInfo, Future[str | None]] = {}
_lookup_threads: list[threading.Thread] = []
os.register_at_fork(after_in_child=_lookups.clear)
os.register_at_fork(after_in_child=_lookup_threads.clear)


def lookup(rank_info: RankInfo) -> Future[str | None]:
    """Return a future of this launch's id. Its result is None if nothing tells this launch from others."""
    if rank_info not in _lookups:
        _lookups[rank_info] = _start_lookup(rank_info)
    return _lookups[rank_info]


def prefetch() -> None:
    """Under torchrun, start the lookup now, so that the store counts a rank that dies before its first sample."""
    if _has_agent_store() and (rank_info := current_rank()):
        lookup(rank_info)


def finish_lookups(timeout_s: float) -> None:
    """Wait briefly for lookups at exit. Samples whose lookup is still pending become runs of their own."""
    for future in wait(list(_lookups.values()), min(timeout_s / 2, _STORE_TIMEOUT.seconds)).not_done:
        _give_up(future, "The job's store did not answer.")
    for thread in _lookup_threads:
        # The thread may still be publishing the samples that waited for its result.
        thread.join(1)


def _start_lookup(rank_info: RankInfo) -> Future[str | None]:
    if name := _id_from_torchrun_logs() or _id_from_srun(rank_info):
        return resolved(name)
    future: Future[str | None] = Future()
    if _has_agent_store():
        _ask_store(_connect_to_agent_store, rank_info, future)
    elif has_process_group():
        store = distributed().distributed_c10d._get_default_store()
        _ask_store(lambda: store, rank_info, future)
    elif name := _id_from_variables():
        future.set_result(name)
    else:
        _give_up(future, "Nothing tells this launch from others.")
    return future


def _id_from_torchrun_logs() -> str | None:
    """Derive the id from torchrun's log folder, if the launch is on one machine.

    torchrun's own run id may be "none" or be reused, but its log folder gets a random name for each launch.
    """
    attempt = re.fullmatch(r"(.*/attempt_\d+)/\d+/error\.json", os.environ.get("TORCHELASTIC_ERROR_FILE", ""))
    if attempt and os.environ.get("GROUP_WORLD_SIZE") == "1":
        return f"torchrun-{_digest(socket.gethostname(), attempt[1], *_values('MASTER_PORT'))}"
    return None


def _id_from_srun(rank_info: RankInfo) -> str | None:
    """Use the Slurm step as the id, if its tasks are the ranks. A task that is a launcher may launch many times."""
    step = rank_in_slurm_step()
    return _slurm_step() if step and step.world_size == rank_info.world_size and not is_under_torchrun() else None


def _id_from_variables() -> str | None:
    values = _values("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE")
    if rank_in_slurm_step():
        return f"{_slurm_step()}-{_digest(*values)}"
    return f"torchrun-{_digest(*values)}" if values[0] not in ("", "none") else None


def _slurm_step() -> str:
    cluster, number, step, restart = _values(
        "SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"
    )
    return "-".join(filter(None, ["slurm", cluster, f"{number}.{step}", restart or "0"]))


def _ask_store(connect: Callable[[], Store], rank_info: RankInfo, future: Future[str | None]) -> None:
    def run() -> None:
        try:
            name = _agree_through_store(connect(), rank_info)
        except Exception as error:
            _give_up(future, f"The job's store did not answer. {describe_error(error)}")
        else:
            with contextlib.suppress(InvalidStateError):
                future.set_result(name)

    _lookup_threads.append(threading.Thread(target=run, name="backspan-launch", daemon=True))
    _lookup_threads[-1].start()


def _agree_through_store(store: Store, rank_info: RankInfo) -> str:
    """Return the id in the job's key-value store. The first rank writes a random one, and no rank waits for another.

    The store can outlive a restart, and each machine counts restarts in its own way. So a rank that finds its number
    already registered under the present id knows that the job has restarted, and replaces the id.
    """
    key, fresh = f"backspan/launch/{rank_info.world_size}", secrets.token_hex(8)
    name = store.compare_set(key, "", fresh).decode()
    while store.add(f"{key}/{name}/{rank_info.rank}", 1) > 1:
        name = store.compare_set(key, name, fresh).decode()
    return f"torch-{name}"


def _give_up(future: Future[str | None], why: str) -> None:
    with contextlib.suppress(InvalidStateError):
        future.set_result(None)
        warn("launch", f"This rank's samples become runs of their own. {why} {_ADVICE}")


def _has_agent_store() -> bool:
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def _connect_to_agent_store() -> Store:
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    store: Store = distributed().TCPStore(host, port, is_master=False, timeout=_STORE_TIMEOUT, wait_for_workers=False)
    return store


def _values(*variables: str) -> list[str]:
    return [os.environ.get(variable, "") for variable in variables]


def _digest(*values: str) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
