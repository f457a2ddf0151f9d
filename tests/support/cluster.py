"""A small training loop, and a fake server for the replies that a real service gives only when it fails."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from backspan.uploader.spool import TRACE, EntryMetadata, Spool
from support.commands import until

# Source for test scripts. Its `train` returns values that profiling must not change.
TRAINING = """
import random, numpy, backspan

def train(steps, after_step):
    random.seed(1), numpy.random.seed(1), torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5))
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for _ in range(steps):
        loss = model(torch.randn(4, 8) * random.random() + numpy.random.rand()).square().sum()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        after_step()
    return losses, [one.tolist() for one in model.parameters()], random.random()

def cycles(handler):
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=2)
    return torch.profiler.profile(schedule=schedule, on_trace_ready=handler)
"""


def train(steps, after_step):
    import torch

    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.5))
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for _ in range(steps):
        loss = model(torch.randn(4, 8)).square().sum()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        after_step()
    return losses


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def spooled(folder, server, content, **params):
    """Put a trace into the spool, and return its entry."""
    draft = Spool(folder).draft(TRACE)
    draft.file.write_bytes(content)
    return draft.publish(EntryMetadata(server, params))


def ready_runs(service, project, count):
    """Wait until the project has `count` runs, check that all are ready, and return them oldest first."""

    def settled():
        runs = service.owner.get("/runs", params={"project": project}).json()["items"]
        return len(runs) >= count and all(run["status"] != "processing" for run in runs) and runs

    runs = until(settled, f"{count} runs")
    assert [(run["status"], run["error"]) for run in runs] == [("ready", None)] * count
    return runs[::-1]


def ranks_of(service, run):
    return [row["rank"] for row in service.owner.get(f"/runs/{run['id']}/report").json()["ranks"]]


class Upload:
    def __init__(self, request):
        url = urlsplit(request.path)
        self.path, self.params, self.headers = url.path, dict(parse_qsl(url.query)), request.headers
        self.body = request.rfile.read(int(request.headers["Content-Length"]))


class FakeServer:
    """Answers with each of `statuses` in turn, and from then on with the last."""

    def __init__(self, *statuses):
        self.statuses = list(statuses or [202])
        self.uploads, self.reports, self.headers = [], [], {}
        fake = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                upload = Upload(self)
                status = fake.statuses.pop(0) if len(fake.statuses) > 1 else fake.statuses[0]
                fake.uploads.append(upload)
                body = json.dumps({"id": "1", "detail": f"Answer {status}."}).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **fake.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def do_PUT(self):
                fake.reports.append(json.loads(Upload(self).body))
                self.send_response(200)
                self.send_header("Content-Length", 11)
                self.end_headers()
                self.wfile.write(b'{"id": "1"}')

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def received(self, count):
        until(lambda: len(self.uploads) >= count, f"{count} uploads")
        return self.uploads

    def close(self):
        self._server.shutdown()
        self._server.server_close()
