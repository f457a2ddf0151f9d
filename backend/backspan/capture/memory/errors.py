"""Recognises an error that a lack of memory caused, and reads the figures in its message. Importable without torch."""

import re
from dataclasses import dataclass

ON_DEVICE = re.compile(r"(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|_STATUS_ALLOC_FAILED|OutOfMemoryError")
ON_HOST = re.compile(
    r"MemoryError|can't allocate memory|Allocator: not enough memory|std::bad_alloc|Cannot allocate memory"
)
_SIZE = r"([\d.]+) (bytes|[KMGTPE]iB)"
_FRAME = re.compile(r'File "(.+)", line (\d{1,9}), in (\S+)')
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_MOST_BYTES = 2**61


@dataclass(frozen=True)
class Refusal:
    """What an error says of a failed request. Figures that it does not give are None."""

    error: BaseException
    is_on_device: bool
    device: int | None
    requested_bytes: int | None
    allocated_bytes: int | None
    # What the allocator had reserved and not handed out, and what was free outside it.
    cached_bytes: int | None
    free_bytes: int | None
    capacity_bytes: int | None
    # The file, line and function of each frame, outermost first, if a loader's worker raised it.
    worker_lines: list[tuple[str, int, str]]


def find_refusal(error: BaseException | None) -> Refusal | None:
    """Return the lack of memory that the error is, or that it was raised in response to."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        text = f"{type(error).__name__}: {error}"
        if ON_DEVICE.search(text) or ON_HOST.search(text):
            device = re.search(r"GPU (\d+)", text)
            return Refusal(
                error,
                is_on_device=bool(ON_DEVICE.search(text)),
                device=int(device[1]) if device else None,
                requested_bytes=_size(rf"(?:[Tt]ried|Unable) to allocate {_SIZE}", text),
                allocated_bytes=_size(rf"{_SIZE} is allocated by PyTorch", text),
                cached_bytes=_size(rf"{_SIZE} is reserved by PyTorch but unallocated", text),
                free_bytes=_size(rf"of which {_SIZE} is free", text),
                capacity_bytes=_size(rf"total capac\w+ of {_SIZE}", text),
                worker_lines=[(file, int(line), name) for file, line, name in _FRAME.findall(text)],
            )
        error = error.__cause__ or error.__context__
    return None


def _size(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return min(round(float(found[1]) * 1024 ** _UNITS.index(found[2])), _MOST_BYTES) if found else None
