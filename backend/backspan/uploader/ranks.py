"""Finds this process's rank, from torch.distributed, torchrun's variables or Slurm's."""

import os
import sys
from dataclasses import dataclass
from typing import Any

from backspan.uploader.notices import warn

# Slurm numbers its batch, extern and interactive steps from here. Their task counts describe the whole allocation.
_SLURM_SPECIAL_STEPS = 0xFFFFFFF0


@dataclass(frozen=True)
class RankInfo:
    rank: int
    world_size: int | None


def current_rank() -> RankInfo | None:
    """Return this process's rank and the world size, or None in a job of one process."""
    found = _rank_from_variables("RANK", "WORLD_SIZE") or rank_in_slurm_step()
    if has_process_group():
        found = RankInfo(distributed().get_rank(), distributed().get_world_size())
    return found if found and found.world_size != 1 else None


def is_local_rank_zero() -> bool:
    return os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0")) == "0"


def distributed() -> Any:
    """Return `torch.distributed`, or None in a process that has not imported torch, such as a watch's agent."""
    return sys.modules.get("torch.distributed")


def has_process_group() -> bool:
    dist = distributed()
    return dist is not None and dist.is_available() and dist.is_initialized()


def rank_in_slurm_step() -> RankInfo | None:
    step = _integer("SLURM_STEP_ID")
    if step is None or step >= _SLURM_SPECIAL_STEPS or "SLURM_JOB_ID" not in os.environ:
        return None
    return _rank_from_variables(
        "SLURM_PROCID", "SLURM_STEP_NUM_TASKS" if "SLURM_STEP_NUM_TASKS" in os.environ else "SLURM_NTASKS"
    )


def _rank_from_variables(rank_variable: str, size_variable: str) -> RankInfo | None:
    rank, size = _integer(rank_variable), _integer(size_variable)
    if rank is not None and size is not None and rank >= size:
        warn("rank", f"{rank_variable}={rank} is ignored, because it is not below {size_variable}={size}.")
        return None
    return None if rank is None else RankInfo(rank, size)


def _integer(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else None
