"""Takes samples from the training thread, and compresses and sends them in the background."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing.util
import os
import queue
import shlex
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from backspan.errors import InputError
from backspan.uploader import launch_id, ranks
from backspan.uploader.destination import Destination, address_of
from backspan.uploader.notices import describe_error, harmless, warn
from backspan.uploader.sender import Sender, warn_of_drop
from backspan.uploader.spool import Draft, EntryMetadata, Spool, SpoolEntry


class UploadQueue:
    """The spool and the background threads of one destination. `queue_for` returns the process's shared one."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._sender = Sender(destination)
        self._fallback: Spool | None = None
        self._uncompressed_bytes: dict[SpoolEntry, int] = {}
        # Compression has its own thread, because a server that does not answer can block the sender for minutes.
        self._tasks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        threading.Thread(target=self._run_tasks, name="backspan-compressor", daemon=True).start()
        if ranks.is_local_rank_zero():
            self.run_in_background(self._send_leftovers)

    def draft(self, kind: str) -> Draft:
        """Start a spool entry. If the spool cannot be written, use a temporary one."""
        try:
            return self._destination.spool.draft(kind)
        except OSError as error:
            self._fallback = self._fallback or Spool(Path(tempfile.mkdtemp(prefix="backspan-spool-")))
            warn(
                "fallback",
                f"Cannot write to the spool, so samples wait in {self._fallback.folder}. {describe_error(error)} "
                "BACKSPAN_SPOOL names another folder.",
            )
            return self._fallback.draft(kind)

    def enqueue(self, draft: Draft, params: dict[str, Any]) -> None:
        """Publish the draft in the spool, where it outlives this process, and queue it for upload.

        It is dropped if the samples that wait for compression already exceed the spool's limit.
        """
        size_bytes = draft.file.stat().st_size
        if sum(self._uncompressed_bytes.copy().values()) > self._destination.spool_limit_bytes:
            draft.discard()
            warn_of_drop(self._destination)
            return
        to = self._destination
        params = {"project": to.project, **params} if to.project else params
        entry = draft.publish(EntryMetadata(address_of(to.server), params, to.token_digest))
        self._uncompressed_bytes[entry] = size_bytes
        self.run_in_background(functools.partial(self._compress_and_send, entry))

    def run_in_background(self, task: Callable[[], object]) -> None:
        self._tasks.put(task)

    def flush(self, began: float) -> None:
        """Send what is queued, for up to `flush_s` after `began`, and tell the user how to send the rest."""
        deadline = began + self._destination.flush_s
        compressed = threading.Event()
        self.run_in_background(compressed.set)
        compressed.wait(min(deadline - time.monotonic(), threading.TIMEOUT_MAX))
        left = {*self._uncompressed_bytes.copy(), *self._sender.flush(deadline)}
        for folder in {entry.folder.parent for entry in left if not entry.is_gone}:
            command = ["backspan", "push", "--server", address_of(self._destination.server), str(folder)]
            warn(f"left in {folder}", f"Some samples are not uploaded yet. Send them with: {shlex.join(command)}")
        if self._fallback and not self._fallback.entries():
            shutil.rmtree(self._fallback.folder, ignore_errors=True)

    def _run_tasks(self) -> None:
        while True:
            task = self._tasks.get()
            with harmless("Work on a sample failed in the background."):
                task()

    def _compress_and_send(self, entry: SpoolEntry) -> None:
        # The entry may be gone already. The sender meets any other error again, and reports it.
        with contextlib.suppress(InputError, OSError):
            entry.file_to_send()
        try:
            waiting_bytes = Spool(entry.folder.parent).size_bytes()
        finally:
            del self._uncompressed_bytes[entry]
        # Samples that still wait for compression do not count yet. Each is checked once it has shrunk.
        fits = waiting_bytes - sum(self._uncompressed_bytes.copy().values()) <= self._destination.spool_limit_bytes
        (self._sender.add if fits else self._sender.add_over_limit)(entry)

    def _send_leftovers(self) -> None:
        """Queue what earlier jobs left in the spool for this server and project. Others may need another token."""
        self._destination.spool.remove_abandoned()
        for entry in self._destination.spool.entries():
            # An unreadable entry stays in the spool, where `backspan push` reports it.
            with contextlib.suppress(InputError, OSError):
                metadata = entry.metadata()
                is_leftover = entry not in self._uncompressed_bytes and not entry.is_refused
                if is_leftover and self._is_ours(metadata):
                    self._sender.add(entry)

    def _is_ours(self, metadata: EntryMetadata) -> bool:
        to = self._destination
        is_same_project = metadata.params.get("project", "default") == (to.project or "default")
        # An entry that names no project goes to that of its token, so another token would send it astray.
        is_same_token = metadata.token_digest in (None, to.token_digest)
        return metadata.server == address_of(to.server) and is_same_project and is_same_token


_queues: dict[Destination, UploadQueue] = {}
# A forked child has none of its parent's threads, so it needs queues of its own.
os.register_at_fork(after_in_child=_queues.clear)


def queue_for(destination: Destination) -> UploadQueue:
    if destination not in _queues:
        if not _queues:
            # Unlike `atexit`, this also runs in a process that multiprocessing forked, and only in this process.
            multiprocessing.util.Finalize(None, flush_all, exitpriority=0)
        _queues[destination] = UploadQueue(destination)
    return _queues[destination]


def flush_all() -> None:
    began = time.monotonic()
    with harmless("Samples may be left in the spool."):
        launch_id.finish_lookups(min((destination.flush_s for destination in _queues), default=0))
        for upload_queue in list(_queues.values()):
            upload_queue.flush(began)
