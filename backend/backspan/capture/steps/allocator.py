"""Keeps glibc's allocator from fragmenting while torch's profiler records.

Torch aligns each tensor, which leaves a few spare bytes on both sides of it. glibc caches those scraps for the next
small request, and the profiler makes one for each op's name and keeps it. A freed tensor is then walled in, a few
bytes too short for the next aligned one of its size. So each takes fresh pages, and a step runs many times slower.

While a profiler records, the caches for small blocks are therefore off. The heap's top is then free more often than
usual, so it is kept from shrinking too. The steps with no profiler run on the allocator as it was.
"""

import contextlib
import ctypes
import functools
import struct
from dataclasses import dataclass
from pathlib import Path

_WORD = ctypes.sizeof(ctypes.c_size_t)
_M_MXFAST, _DEFAULT_MXFAST = 1, 128
# The tcache has no `mallopt` call, and setting `M_TRIM_THRESHOLD` cannot be undone. Both are words of
# glibc's `struct malloc_par`, which is recognised by the defaults around them: its tcache's bins, largest block and
# count, and at its start the top pad and the arena test. Any other allocator, layout or tuning is left alone.
_TCACHE_DEFAULTS = struct.pack("4Q", 64, 1032, 7, 0)
_TOP_PAD, _ARENA_TEST = 128 << 10, 8
_WORDS_BEFORE_TCACHE = (10, 13)
_NEVER = 1 << 62


@dataclass
class _Settings:
    tcache_bins: ctypes.c_size_t
    trim_threshold: ctypes.c_size_t


_undo = contextlib.ExitStack()
restore = _undo.close


def steady(*, keeps_heap: bool) -> None:
    """Change the settings until `restore` is called."""
    restore()
    settings = _find_settings()
    if settings is None:
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MXFAST, 0)
    _undo.callback(mallopt, _M_MXFAST, _DEFAULT_MXFAST)
    # Every use of the cache first compares a block's size with this, so it can change at any time and on any thread.
    # The count cannot: `free` aborts if it finds more blocks in the cache.
    _set(settings.tcache_bins, 0)
    if keeps_heap:
        _set(settings.trim_threshold, _NEVER)


def _set(word: ctypes.c_size_t, value: int) -> None:
    earlier, word.value = word.value, value

    @_undo.callback
    def put_back() -> None:
        # glibc adapts its trim threshold by itself.
        if word.value == value:
            word.value = earlier


@functools.cache
def _find_settings() -> _Settings | None:
    try:
        maps = [line.split() for line in Path("/proc/self/maps").read_text(errors="replace").splitlines()]
    except OSError:
        return None
    found = []
    for span, permissions, *_, name in maps:
        if _WORD == 8 and permissions == "rw-p" and Path(name).name.startswith(("libc.so.6", "libc-2.")):
            start, end = (int(address, 16) for address in span.split("-"))
            found += _settings_in(start, ctypes.string_at(start, end - start))
    return found[0] if len(found) == 1 else None


def _settings_in(address: int, memory: bytes) -> list[_Settings]:
    if memory.count(_TCACHE_DEFAULTS) != 1:
        return []
    tcache = memory.index(_TCACHE_DEFAULTS)
    word_at = ctypes.c_size_t.from_address
    return [
        _Settings(word_at(address + tcache), word_at(address + start))
        for start in (tcache - words * _WORD for words in _WORDS_BEFORE_TCACHE)
        if start >= 0 and struct.unpack_from("4Q", memory, start)[1::2] == (_TOP_PAD, _ARENA_TEST)
    ]
