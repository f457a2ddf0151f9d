"""A real `backspan serve` on a free loopback port."""

import os
import re
import signal
import subprocess

import httpx

from support.commands import BACKSPAN, until
from support.pictures import stretched


class Service:
    def __init__(self, folder, *options, command=(BACKSPAN, "serve"), **settings):
        self.data_dir = folder / "data"
        self.log = folder / "serve.log"
        self._command = [*command, "--port", "0", "--data-dir", self.data_dir, *options]
        self._settings = {f"BACKSPAN_{name.upper()}": str(value) for name, value in settings.items()}

    def __enter__(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=os.environ | self._settings, start_new_session=True
            )

        def link():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"(http://\S+)/#token=(\S+)", self.log.read_text())

        self.url, self.token = until(link, "the service").groups()
        self.anyone = httpx.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=60)
        self.owner = httpx.Client(
            base_url=self.anyone.base_url, headers={"Authorization": f"Bearer {self.token}"}, trust_env=False
        )
        return self

    def __exit__(self, *error):
        self.anyone.close()
        self.owner.close()
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def upload(self, content, **params):
        reply = self.owner.post("/runs", content=content, params=params)
        assert reply.status_code == 202, reply.text
        return self.settled_run(reply.json()["id"])

    def add_runs(self, project, steps_us, **params):
        """A run of a small trace for each step time, in order. Returns their ids."""
        sent = [
            self.owner.post(
                "/runs", content=stretched(us), params={"project": project, "git_commit": f"{index:08x}", **params}
            )
            for index, us in enumerate(steps_us)
        ]
        return [self.settled_run(reply.json()["id"])["id"] for reply in sent]

    def settled_run(self, run_id):
        return self._settled(f"/runs/{run_id}", ("processing",))

    def submit(self, **job):
        reply = self.owner.post("/jobs", json=job)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def ended_job(self, job_id):
        return self._settled(f"/jobs/{job_id}", ("queued", "running"))

    def job_log(self, job_id):
        return self.owner.get(f"/jobs/{job_id}/log").json()["text"]

    def _settled(self, path, passing):
        return until(lambda: (it := self.owner.get(path).json())["status"] not in passing and it, path)
