"""Counts a script's live storages after every op, with none of Backspan's code, and prints the peak of a late step.

    python live_storages.py SCRIPT [ARGS...]

A dispatch mode sees every tensor that an op takes or returns. It does not see the scratch memory within an op.
"""

import gc
import os
import runpy
import sys
import weakref
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SKIPPED_STEPS, COUNTED_STEPS = 3, 2


class LiveStorages(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps = self.total_bytes = self.peak_bytes = 0
        self.sizes: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.note(tree_leaves((args, kwargs, result)))
        return result

    def note(self, values: list[Any]) -> None:
        for storage in (one.untyped_storage() for one in values if isinstance(one, torch.Tensor) and not one.is_meta):
            if storage.data_ptr() not in self.sizes and storage.nbytes():
                self.sizes[storage.data_ptr()] = storage.nbytes()
                self.total_bytes += storage.nbytes()
                weakref.finalize(storage, self.forget, storage.data_ptr())
        self.peak_bytes = max(self.peak_bytes, self.total_bytes)

    def forget(self, address: int) -> None:
        self.total_bytes -= self.sizes.pop(address)

    def step_ended(self, *_: object) -> None:
        self.steps += 1
        if self.steps == SKIPPED_STEPS:
            self.note([one for one in gc.get_objects() if issubclass(type(one), torch.Tensor)])
            self.peak_bytes = 0
        elif self.steps == SKIPPED_STEPS + COUNTED_STEPS:
            print(self.peak_bytes, flush=True)
            os._exit(0)


if __name__ == "__main__":
    del sys.argv[0]
    with LiveStorages() as counter:
        register_optimizer_step_post_hook(counter.step_ended)
        runpy.run_path(sys.argv[0], run_name="__main__")
