"""Fork servers that have already done their imports, which take most of a short command's time.

Each is used through a small executable that hands its arguments, working directory, environment and standard streams to
a fork of the server. The fork is not the caller's child, so tests of signals and process trees start a real process.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

_CLIENT = """\
#!{python} -S
import json, os, socket, sys
server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
server.connect({address!r})
socket.send_fds(server, [json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]).encode()], [0, 1, 2])
sys.exit(int(server.recv(16)))
"""


def warm_python():
    """Return the path of a Python executable that has torch imported, for a capture."""
    return _warm("torch._dynamo", "torch._inductor.config")


def warm_backspan():
    """Return the path of a Python executable that has Backspan's commands imported, and not torch."""
    return _warm(
        "backspan.cli.main",
        "backspan.cli.app",
        "backspan.cli.capture_parameters",
        "backspan.server.app",
        "backspan.remote.client",
        "backspan.render.terminal.report",
        "scipy.special",
    )


@functools.cache
def _warm(*modules):
    folder = Path(tempfile.mkdtemp(prefix="warm-"))
    client, address = folder / "python", str(folder / "socket")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        environment = os.environ | {"KINETO_LOG_LEVEL": "6", "TORCH_CPP_LOG_LEVEL": "ERROR"}
        server = subprocess.Popen([sys.executable, "-uP", __file__, *modules], stdin=listener, env=environment)
    atexit.register(shutil.rmtree, folder)
    atexit.register(server.kill)
    client.write_text(_CLIENT.format(python=sys.executable, address=address))
    client.chmod(0o755)
    return str(client)


def _serve():
    """Fork for each request. It returns only in the child, with that request."""
    listener = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        client, _ = listener.accept()
        request, files, _, _ = socket.recv_fds(client, 1 << 20, 3)
        # A fork of its own watches each request, so that two processes that take turns can run at once.
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if not (child := os.fork()):
                for number, file in enumerate(files):
                    os.dup2(file, number)
                return json.loads(request)
            _watch(child, client)
        client.close()
        for file in files:
            os.close(file)


def _watch(child, client):
    try:
        with os.fdopen(os.pidfd_open(child)) as ended:
            # A client that timed out is gone, and its fork must end too.
            if ended not in select.select([client, ended], [], [])[0]:
                os.kill(child, signal.SIGKILL)
            client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    finally:
        os._exit(0)


if __name__ == "__main__":
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()
    sys.argv, folder, variables = _serve()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    runpy.run_path(sys.argv[0], run_name="__main__")
