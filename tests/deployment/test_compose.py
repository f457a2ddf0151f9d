"""docker-compose.yml, as Compose reads it. Its commands, settings and health checks are run as plain processes."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import redis

from backspan.remote.broker import Broker
from support.commands import BACKSPAN, backspan, until
from support.jobs import TRAINING
from support.servers import ROOT, Postgres, free_port, program
from support.service import PASSWORD, Process, variables
from support.team import WORKER_TOKEN, Team

pytestmark = [pytest.mark.services, pytest.mark.slow]
OVERRIDE = ("-f", "docker-compose.remote-workers.yml")


def compose_config(env_file, *options):
    command = [program("docker-compose"), "--env-file", env_file, "-f", "docker-compose.yml", *options]
    return subprocess.run([*command, "config", "--format", "json"], cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def secrets(tmp_path):
    with (tmp_path / ".env").open("w") as file:
        subprocess.run([ROOT / "docker/make-secrets"], stdout=file, check=True)
    return tmp_path / ".env"


def services_of(secrets, *options):
    done = compose_config(secrets, *options)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_the_compose_file_has_no_default_secret():
    done = compose_config(os.devnull)
    assert (done.returncode, "make-secrets" in done.stderr) == (1, True)


def test_only_the_dashboard_is_published_and_no_service_runs_as_root(secrets):
    assert secrets.stat().st_mode & 0o077 == 0
    assert "gpu-worker" not in services_of(secrets)
    services = services_of(secrets, "--profile", "gpu")
    assert [name for name, service in services.items() if "ports" in service] == ["server"]
    for service in services.values():
        user = service.get("user") or re.search("USER (.*)", (ROOT / service["build"]["dockerfile"]).read_text())[1]
        user = next((word[8:] for word in service.get("entrypoint") or () if word.startswith("--reuid=")), user)
        assert (user not in ("root", "0"), bool(service["healthcheck"]["test"])) == (True, True)
    for worker in (services["worker"], services["gpu-worker"]):
        assert not worker["networks"].keys() & services["postgres"]["networks"].keys()
        for secret in ("POSTGRES_PASSWORD", "REDIS_PASSWORD"):
            assert re.search(f"{secret}=(.*)", secrets.read_text())[1] not in json.dumps(worker)
    published = services_of(secrets, *OVERRIDE)["redis"]
    assert [port["target"] for port in published["ports"]] == [6380]
    assert published["command"][: len(services["redis"]["command"])] == services["redis"]["command"]


def test_the_settings_of_aws_are_passed_on_to_the_server_and_to_no_worker(secrets):
    names = ["AWS_REGION", "AWS_SESSION_TOKEN", "AWS_CA_BUNDLE", "AWS_REQUEST_CHECKSUM_CALCULATION"]
    with secrets.open("a") as file:
        file.writelines(f"{name}=given\n" for name in names)
    services = services_of(secrets)
    given = {name: [services[name]["environment"].get(one) for one in names] for name in ("server", "ingest", "worker")}
    assert given == {"server": ["given"] * 4, "ingest": ["given"] * 4, "worker": [None] * 4}


class Stack(ExitStack):
    """Runs Compose's services as local processes, with only their host names, ports and paths changed."""

    def __init__(self, services, folder):
        super().__init__()
        self.services, self.folder = services, folder
        self.ports = {port: str(free_port()) for port in ("8000", "6379", "6380")}
        postgres = services["postgres"]["environment"]
        self.postgres = self.enter_context(Postgres(postgres["POSTGRES_USER"], postgres["POSTGRES_PASSWORD"]))
        self.postgres.new_database(postgres["POSTGRES_DB"])
        self.ports["5432"] = str(self.postgres.port)
        self.path = os.pathsep.join([str(Path(sys.executable).parent), str(Path(program("pg_isready")).parent)])

    def here(self, name, text):
        text = re.sub(r"(?<=[@/])(postgres|redis|server)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: self.ports[port[0]], text)
        text = text.replace("/tmp/healthy", str(self.folder / f"{name}.healthy"))
        return re.sub(r"^/(data|tls)\b", lambda found: str(self.folder / found[1]), text)

    def environment(self, name):
        given = self.services[name]["environment"]
        own = {key: self.here(name, value) for key, value in given.items() if value is not None}
        return {**own, "PATH": f"{self.path}{os.pathsep}{os.environ['PATH']}"}

    def start(self, name, *more, **env):
        command = [self.here(name, word) for word in self.services[name]["command"]]
        log, env = self.folder / f"{name}.log", self.environment(name) | env
        return self.enter_context(Process([*command, *more], log, env, cwd=self.folder))

    def is_healthy(self, name):
        kind, *words = (self.here(name, word) for word in self.services[name]["healthcheck"]["test"])
        command = words if kind == "CMD" else ["sh", "-c", *words]
        return subprocess.run(command, env=os.environ | self.environment(name), capture_output=True).returncode == 0


SEARCH = """
import os, pathlib
readable = []
for pid in PIDS + [os.getppid()]:
    try:
        readable.append(b"BACKSPAN_TOKEN" in pathlib.Path(f"/proc/{pid}/environ").read_bytes())
    except PermissionError:
        readable.append("denied")
raise SystemExit(str([os.getuid(), *readable]))
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start processes as a container's users")
def test_a_job_cannot_read_the_token_from_the_init_process_the_health_check_or_the_worker(secrets, postgres, tmp_path):
    """Docker starts the first two as the service's user, and with its variables."""
    service = services_of(secrets)["worker"]
    # The interpreter may be in root's home folder. This capability allows reading files, but not inspecting processes.
    can_read = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    as_user = [] if service.get("user") == "root" else ["setpriv", "--reuid=1000", *can_read, "--"]
    entrypoint = [*service["entrypoint"][:-1], *can_read, "--"] if service.get("entrypoint") else []
    with Team(tmp_path, postgres, "--no-worker") as team:
        env = variables({"server": team.url, "token": WORKER_TOKEN, "broker_url": team.redis.url}) | {"TMPDIR": "/tmp"}
        command = [*as_user, *entrypoint, BACKSPAN, *service["command"][1:]]
        with (
            Process([*as_user, "sleep", "300"], tmp_path / "init.log", env) as init,
            Process(command, tmp_path / "worker.log", env) as worker,
        ):
            worker.wait_for("takes jobs")
            job_id = team.submit(script=f"PIDS = {[init.process.pid, worker.process.pid]}{SEARCH}")
            assert team.ended_job(job_id)["error"] == "The script exited: [1000, 'denied', 'denied', False]"


def make_certificate(folder, name):
    folder.mkdir()
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=backspan -addext subjectAltName={name}"
    files = ["-keyout", folder / "redis.key", "-out", folder / "redis.crt"]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return folder / "redis.crt"


def test_the_compose_commands_make_a_service_on_which_a_local_and_a_remote_worker_run_jobs(secrets, tmp_path):
    certificate = make_certificate(tmp_path / "tls", "IP:127.0.0.1")
    with Stack(services_of(secrets, *OVERRIDE, "--profile", "gpu"), tmp_path) as stack:
        url = f"http://127.0.0.1:{stack.ports['8000']}"
        plain = stack.environment("worker")["BACKSPAN_BROKER_URL"]
        secure = plain.replace("redis:", "rediss:").replace(f":{stack.ports['6379']}", f":{stack.ports['6380']}")
        assert not any(map(stack.is_healthy, ("redis", "server", "worker")))
        stack.start("redis", "--bind", "127.0.0.1")
        processes = [stack.start(name) for name in ("server", "ingest", "worker")]
        processes.append(stack.start("gpu-worker", BACKSPAN_BROKER_URL=f"{secure}?ssl_ca_certs={certificate}"))
        for name in stack.services:
            until(lambda name=name: stack.is_healthy(name), f"{name} to be healthy")

        in_server = os.environ | stack.environment("server")
        made = backspan("admin", "create-user", "Ada", "--admin", "--password-stdin", input=PASSWORD, env=in_server)
        assert made.returncode == 0, made.stderr
        with httpx.Client(base_url=f"{url}/api/v1", headers={"Origin": url}, trust_env=False) as browser:
            assert browser.get("/runs").status_code == 401
            browser.post("/login", json={"name": "ada", "password": PASSWORD}).raise_for_status()
            token = browser.post("/tokens", json={"name": "cli", "scopes": ["read", "submit"]}).json()["secret"]
            (tmp_path / "train.py").write_text(TRAINING)
            for pool in ("default", "gpu"):
                options = ("--server", url, "--token", token, "--pool", pool, "--wait", "--json")
                done = backspan("submit", *options, tmp_path / "train.py")
                assert done.returncode == 0, done.stderr
                assert json.loads(done.stdout)["lines"][0]["file"] == "train.py"
            assert [job["worker"] for job in browser.get("/jobs").json()["items"]] == ["gpu", "cpu"]

        with redis.Redis.from_url(plain) as restricted:
            for command in (["lpush", "backspan.worker.x", "1"], ["brpop", "backspan.ingest", "1"], ["flushall"]):
                with pytest.raises(redis.exceptions.NoPermissionError):
                    restricted.execute_command(*command)
        other = make_certificate(tmp_path / "other", "IP:127.0.0.1")
        assert "certificate verify failed" in Broker(f"{secure}?ssl_ca_certs={other}").problem()

        for process in reversed(processes):
            process.stop()
            lines = [json.loads(line) for line in process.log.read_text().splitlines()]
            assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
            assert not [line for line in lines if line["level"] == "ERROR"]
            hidden = [PASSWORD, token, *re.findall("=(.*)", secrets.read_text())]
            assert (process.process.returncode, [one for one in hidden if one in str(lines)]) == (0, [])
        assert {"route": "submit_job", "status": 202, "user": "ada"} in [
            {key: line.get(key) for key in ("route", "status", "user")} for line in lines
        ]


def test_the_gpu_workers_torch_can_come_from_another_index(secrets):
    def build_arguments():
        return services_of(secrets, "--profile", "gpu")["gpu-worker"]["build"]["args"]

    dockerfile = (ROOT / "docker/worker.Dockerfile").read_text()
    assert build_arguments() == dict(re.findall("ARG (.*)=(.*)", dockerfile))
    secrets.write_text(f"{secrets.read_text()}GPU_TORCH_INDEX=https://example.org/cu126\nGPU_TORCH_VERSION=2.11.0\n")
    assert build_arguments() == {"TORCH_INDEX": "https://example.org/cu126", "TORCH_VERSION": "2.11.0"}
