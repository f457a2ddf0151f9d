"""Fixtures that all tests share."""

import contextlib
import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.servers import Postgres
from support.service import Service
from support.team import Team

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=100,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Freeze the collected objects, since each capture in this process scans all objects that are not frozen."""
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Freeze what earlier modules imported and cached too, so that a test's speed does not depend on the order."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keep tests away from the real token and data folder, and limit torch to one thread."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        patch.setenv("XDG_DATA_HOME", str(home / "data"))
        patch.setenv("OMP_NUM_THREADS", "1")
        for name in [name for name in os.environ if name.startswith(("BACKSPAN_", "AWS_"))]:
            if name != "BACKSPAN_TRACES":
                patch.delenv(name)
        # Tests count steps, and run beside each other.
        patch.setenv("BACKSPAN_RETAKE_SECONDS", "0")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(autouse=True)
def tidy_shared_services(request):
    """After a test, remove the jobs and workers that it left on any service that other tests share.

    Fixtures of wider scope are set up first, so the services that exist at this point are exactly the shared ones.
    """
    with contextlib.ExitStack() as stack:
        for shared in {value for value in request.node.funcargs.values() if isinstance(value, Service)}:
            stack.enter_context(shared.tidying_up())
        yield


@pytest.fixture(scope="session")
def service(isolated, tmp_path_factory):
    """A service with a local worker, shared by the whole session.

    Runs and users stay, so a test must look only at its own. One that stops the service or counts all it holds
    starts its own `Service`.
    """
    with Service(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres(isolated):
    with Postgres() as running:
        yield running


@pytest.fixture(scope="module")
def team(postgres, tmp_path_factory):
    """A service on PostgreSQL, with Redis, an ingest service and a Celery worker, shared by one module."""
    with Team(tmp_path_factory.mktemp("team"), postgres) as running:
        yield running


@pytest.fixture(scope="session")
def run_file(isolated, tmp_path_factory):
    """A real capture of the bundled MLP."""
    from backspan.packaged.folders import bundled
    from support.commands import backspan

    path = tmp_path_factory.mktemp("run") / "mlp.backspan"
    done = backspan("run", "--out", path, "mlp.py", cwd=bundled("examples"))
    assert done.returncode == 0, done.stderr
    return path


@pytest.fixture(scope="session")
def real_traces():
    if not os.environ.get("BACKSPAN_TRACES"):
        pytest.skip("BACKSPAN_TRACES does not name a folder of real GPU traces")
    return Path(os.environ["BACKSPAN_TRACES"])
