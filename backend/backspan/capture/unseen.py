"""Lets Backspan look at a graph in the middle of a step without leaving a trace."""

import contextlib
from collections.abc import Iterator

import torch

from backspan.capture.torch_internals import enable_recording


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """For Backspan's own look at a graph. If it fails a figure is unknown, since no graph may stop the script."""
    enable_recording(False)
    try:
        with contextlib.suppress(Exception), torch._C.DisableTorchFunction():
            yield
    finally:
        enable_recording(True)


def capturing_cuda_graph() -> bool:
    """Any CUDA call of Backspan's would then become part of that graph, or break it."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
