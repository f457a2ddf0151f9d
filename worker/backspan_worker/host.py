"""What a worker offers its jobs: an interpreter, GPUs, and an environment without its secrets."""

import contextlib
import fnmatch
import json
import logging
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from backspan import julia
from backspan.errors import InputError
from backspan.launch import commands
from backspan.masking.commands import secrets_in
from backspan.remote.worker_protocol import DEFAULT_POOL, Device, WorkerFacts
from backspan.version import __version__

_log = logging.getLogger(__name__)
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
# Jobs get these variables, which programs, drivers and numerical libraries need to run as they do in a shell.
_PASSED = """
    PATH HOME USER LOGNAME SHELL TERM TZ TMPDIR LANG LC_* XDG_CACHE_HOME LD_LIBRARY_PATH LD_PRELOAD SSL_CERT_*
    PYTHONPATH PYTHONUNBUFFERED VIRTUAL_ENV CONDA_PREFIX CC CXX CUDA_* CUDNN_* CUBLAS_* NVIDIA_* NCCL_* GLOO_* HIP_*
    HSA_* ROCM_* ROCR_* OMP_* MKL_* KMP_* OPENBLAS_* MALLOC_* TORCH* PYTORCH_* TRITON_* KINETO_* HF_HOME
    HF_HUB_CACHE HF_DATASETS_CACHE HF_*_OFFLINE JULIA JULIA_* JULIAUP_*
"""
_SECRET = re.compile("TOKEN|SECRET|PASSWORD|CREDENTIAL|(^|_)KEY($|_)")
_FOR_GIT = "GIT_* SSH_* XDG_CONFIG_HOME *_PROXY *_proxy"


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: int
    uuid: str


@dataclass
class WorkerHost:
    name: str = field(default_factory=socket.gethostname)
    pool: str = DEFAULT_POOL
    python: str | None = None
    # Patterns for further variables that jobs are given.
    passed: list[str] = field(default_factory=list)
    is_local: bool = True
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    gpus: list[Gpu] = field(default_factory=list)
    # The versions of Python, torch and so on that `probe` found.
    versions: dict[str, str] = field(default_factory=dict)

    def probe(self) -> None:
        """Find the GPUs and the versions. A subprocess does it, so that the worker holds no GPU memory."""
        python = self.python or sys.executable
        command = [python, str(Path(__file__).with_name("probe.py"))]
        try:
            done = subprocess.run(command, env=self.environment(), capture_output=True, text=True, timeout=120)
        except (OSError, subprocess.SubprocessError) as error:
            raise InputError(f"Cannot run the interpreter {python}: {error}.") from error
        try:
            found = json.loads(done.stdout.splitlines()[-1])
        except (IndexError, ValueError) as error:
            cause = done.stderr.strip().rpartition("\n")[2] or "it printed nothing"
            raise InputError(f"{python} could not list its torch and its GPUs: {cause}") from error
        for warning in found.get("warnings", []):
            _log.warning("%s", warning)
        self.gpus = [Gpu(**device) for device in found["devices"]]
        self.versions = found["versions"] | self._julia()

    def _julia(self) -> dict[str, str]:
        try:
            command = [julia.find_julia(), "--version"]
            done = subprocess.run(command, env=self.environment(), capture_output=True, text=True, timeout=60)
        except (InputError, OSError, subprocess.SubprocessError):
            return {}
        version = re.search(r"\d+\.\d+\S*", done.stdout)
        return {"julia": version[0]} if version else {}

    def facts(self, problem: str | None = None) -> WorkerFacts:
        return WorkerFacts(
            name=self.name,
            host=socket.gethostname(),
            pool=self.pool,
            devices=[Device(name=gpu.name, memory_bytes=gpu.memory_bytes) for gpu in self.gpus],
            versions=self.versions | {"backspan": __version__},
            is_local=self.is_local,
            problem=problem,
        )

    def environment(self) -> dict[str, str]:
        own = commands.capture_environment()
        usual = {
            name: value
            for name, value in _matching(own, _PASSED.split()).items()
            if not _SECRET.search(name) and not secrets_in([], {name: value})
        }
        return usual | _matching(own, self.passed)

    def git_environment(self) -> dict[str, str]:
        return self.environment() | _matching(dict(os.environ), _FOR_GIT.split())

    def visibility_variables(self, indexes: list[int]) -> dict[str, str]:
        """Return the variables that make only the GPUs with these indexes visible to a job."""
        listed = next((os.environ[name] for name in reversed(_VISIBLE) if os.environ.get(name)), None)
        names = listed.split(",") if listed else [str(index) for index in range(len(self.gpus))]
        return dict.fromkeys(_VISIBLE, ",".join(names[index].strip() for index in indexes))

    def try_to_hold(self, indexes: list[int]) -> contextlib.ExitStack | None:
        """Lock the GPUs with these indexes, or return None if one is already locked.

        The server gives a GPU to one job at a time. The lock also keeps out a job that is still ending, and the jobs of
        other workers on this host.
        """
        with contextlib.ExitStack() as held:
            for gpu in (self.gpus[index] for index in indexes if self.gpus[index].uuid):
                path = Path(tempfile.gettempdir(), f"backspan-gpu-{os.getuid()}-{gpu.uuid}.lock")
                try:
                    held.enter_context(filelock.FileLock(path, blocking=False))
                except filelock.Timeout:
                    return None
            return held.pop_all()


def _matching(variables: dict[str, str], patterns: Iterable[str]) -> dict[str, str]:
    return {name: variables[name] for pattern in patterns for name in fnmatch.filter(variables, pattern)}
