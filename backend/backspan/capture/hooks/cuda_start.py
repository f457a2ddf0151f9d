"""Delays the first profiler on a GPU machine until the script has chosen its devices.

Even a profiler of the host starts the CUDA driver. From then on CUDA_VISIBLE_DEVICES is ignored, and forked processes
get no GPU.
"""

from collections.abc import Callable

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from backspan.capture.hooks.accelerator import may_have_accelerator
from backspan.capture.hooks.patches import Patches
from backspan.capture.hooks.torch_internals import call_when_cuda_starts


def would_start_cuda_early() -> bool:
    return may_have_accelerator() and not torch.cuda.is_initialized()


def when_work_begins(callback: Callable[[], None], patches: Patches) -> None:
    """Call back when the script starts CUDA itself, and whenever it makes a parameter."""
    call_when_cuda_starts(callback)
    patches.on_undo(register_module_parameter_registration_hook(lambda *_: callback()).remove)
