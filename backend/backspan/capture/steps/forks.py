"""Tells whether a process that is about to be forked is sure to end soon."""

import sys
import traceback
from collections.abc import Sized

_MOST_SAMPLES = 2000


def is_for_a_short_epoch() -> bool:
    """Return whether the caller is starting the workers of a loader that ends them after few samples."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "_get_iterator" and frame.f_globals.get("__name__") == "torch.utils.data.dataloader":
            loader = frame.f_locals["self"]
            sampler = loader.sampler
            return not loader.persistent_workers and isinstance(sampler, Sized) and len(sampler) <= _MOST_SAMPLES
    return False
