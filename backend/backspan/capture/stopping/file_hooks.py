"""Logs to the journal each file that Python or torch opens for writing. Importable without torch.

An audit hook would see the same calls, but it also runs on every `id()`, which a training step calls many times for
each parameter. These wrappers cost nothing in a step that opens no file.
"""

import contextlib
import functools
import os
import pathlib
import shutil
import sys
from collections.abc import Callable
from typing import Any

from backspan.capture.hooks.import_hook import when_imported
from backspan.capture.hooks.torch_save import wrap_file_writers
from backspan.capture.own_imports import CodeRoots
from backspan.capture.own_writes import make_own
from backspan.capture.stopping.journal import Event, Journal
from backspan.capture.stopping.save_gate import FileChange, SaveGate

_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH")
# The standard library's modules that keep `open` under a name of their own, if they are imported already.
_ALIASES = {"bz2": "_builtin_open", "tarfile": "bltn_open"}


class _LoggedCall:
    """Wraps a built-in function. Like a built-in, it does not bind to instances, and it is pickled by name."""

    def __init__(self, function: Any, note: Callable[..., None], module: str) -> None:
        self.__wrapped__, self._note = function, note
        self.__module__, self.__doc__ = module, function.__doc__
        self.__name__ = self.__qualname__ = function.__name__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # If the arguments are bad, the wrapped function raises its own error below.
        with contextlib.suppress(TypeError, ValueError, OSError):
            self._note(*args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(self.__name__)


class FileHooks:
    _installed: "FileHooks | None" = None

    def __init__(self, journal: Journal, roots: CodeRoots | None) -> None:
        self._journal = journal
        self._checkout = roots if roots and roots.is_whole else None
        self._caches: set[str] = set()
        self._gate = SaveGate(journal)

    @classmethod
    def install(cls, journal: Journal, roots: CodeRoots | None = None) -> SaveGate:
        """Wrap the functions once. A forked rank inherits the wrappers, and only takes over as the main process.

        If `roots` are those of a revision's checkout, its writes are kept out of the working tree.
        """
        if cls._installed:
            cls._installed._gate.put_this_thread_in_front()
            return cls._installed._gate
        cls._installed = hooks = cls(journal, roots)
        plain, noted = open, _LoggedCall(open, hooks._open, "io")
        for module, name in {"builtins": "open", "io": "open", **_ALIASES}.items():
            if getattr(sys.modules.get(module), name, None) is plain:
                setattr(sys.modules[module], name, noted)
        notes: dict[str, Callable[..., None]] = {"open": hooks._os_open, "mkdir": hooks._mkdir}
        notes |= dict.fromkeys(("rename", "replace", "link"), hooks._rename)
        notes |= dict.fromkeys(("remove", "unlink", "rmdir"), hooks._delete)
        for name, note in notes.items():
            function = getattr(os, name)
            setattr(os, name, wrapper := _LoggedCall(function, note, "os"))
            for able in (os.supports_dir_fd, os.supports_follow_symlinks):
                able.update([wrapper] if function in able else [])
        if hooks._checkout:
            for owner, name in ((os, "chdir"), (shutil, "rmtree")):
                setattr(owner, name, _LoggedCall(getattr(owner, name), hooks._enter, owner.__name__))
        # Python 3.10's pathlib keeps its own references.
        if accessor := getattr(pathlib, "_NormalAccessor", None):
            accessor.open, accessor.mkdir, accessor.rename, accessor.replace = noted, os.mkdir, os.rename, os.replace
            accessor.unlink, accessor.rmdir = os.unlink, os.rmdir
        when_imported("torch", lambda torch: wrap_file_writers(torch, hooks._logging_path))
        return hooks._gate

    def _logging_path(self, method: Callable[..., Any]) -> Callable[..., Any]:
        noted = _LoggedCall(method, lambda _, f, *args, **kwargs: self._open(f, "w"), method.__module__)
        return functools.wraps(method)(lambda *args, **kwargs: noted(*args, **kwargs))

    def _open(self, file: Any, mode: str = "r", *args: object, **kwargs: object) -> None:
        if any(letter in mode for letter in "wax+"):
            self._write(file, None if "a" in mode else "truncate" if "w" in mode else "write")

    def _os_open(self, path: Any, flags: int, mode: int = 0, *, dir_fd: int | None = None) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR) and dir_fd is None:
            self._write(path, None if flags & os.O_APPEND else "truncate" if flags & os.O_TRUNC else "write")

    def _mkdir(self, path: Any, mode: int = 0, *, dir_fd: int | None = None) -> None:
        if dir_fd is None:
            self._make_own(path)
            # Loggers make sure of their folder before every write.
            self._add("folder", folder := _real(path), None if pathlib.Path(folder).is_dir() else "folder")

    def _rename(self, src: Any, dst: Any, *, dst_dir_fd: int | None = None, **kwargs: object) -> None:
        if dst_dir_fd is None:
            self._make_own(src)
            self._make_own(pathlib.Path(os.fsdecode(dst)).parent)
            is_own = self._journal.is_incidental(source := _real(src))
            self._add("folder" if pathlib.Path(source).is_dir() else "wrote", _real(dst), None if is_own else "write")

    def _delete(self, path: Any, *, dir_fd: int | None = None) -> None:
        if dir_fd is None:
            self._make_own(path, keeps_contents=False)
        # `shutil.rmtree` names each file by its folder's descriptor.
        folder = "" if dir_fd is None else f"/proc/self/fd/{dir_fd}"
        real = _real(pathlib.Path(folder, os.fsdecode(path)))
        if not self._gate.is_foreground and os.path.lexists(real):
            self._gate.before("delete", real)

    def _write(self, file: Any, change: FileChange | None) -> None:
        """`change` is None for an append, which destroys nothing."""
        self._make_own(file, keeps_contents=change != "truncate")
        self._add("wrote" if self._gate.is_foreground else "wrote in background", _real(file), change)

    def _enter(self, path: Any, *args: object, **kwargs: object) -> None:
        self._make_own(path)

    def _make_own(self, path: Any, *, keeps_contents: bool = True) -> None:
        if self._checkout:
            make_own(self._checkout, os.fsdecode(path), keeps_contents=keeps_contents)

    def _add(self, event: Event, path: str, change: FileChange | None) -> None:
        for folder in filter(None, map(os.environ.get, _CACHE_VARIABLES)):
            if folder not in self._caches:
                self._caches.add(folder)
                self._journal.add("cache", _real(folder))
        if change:
            self._gate.before(change, path)
        self._journal.add(event, path)


def hide_from_compiler() -> None:
    """Keep torch.compile from compiling the wrappers as if they were the script's. Call it once torch is imported."""
    from backspan.capture.hooks.torch_internals import never_compiled, not_compiled

    not_compiled(_LoggedCall.__call__)
    for note in (FileHooks._open, FileHooks._os_open, FileHooks._mkdir, FileHooks._rename, FileHooks._delete):
        never_compiled(note)


def _real(path: Any) -> str:
    return os.path.realpath(os.fsdecode(path))
