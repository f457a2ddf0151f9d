"""The built wheel, in an environment outside the checkout."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import httpx
import pytest

from support.commands import until
from support.service import Service

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Build the wheel from the source distribution, which shows that both are complete."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def install(wheel, folder, without=()):
    """Install the wheel in a new environment. Its dependencies are linked from this one, so it needs no network."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "backspan" not in entry.name and entry.name not in ("__pycache__", *without):
            (packages / entry.name).symlink_to(entry)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", "--no-deps", "--no-index", wheel], check=True)
    return folder / "bin/backspan"


def test_the_demo_profiles_every_example_and_serves_the_dashboard(wheel, tmp_path):
    with Service(tmp_path, command=(install(wheel, tmp_path / "env"), "demo")) as service:
        until(lambda: "/watches/" in service.log.read_text(), "the examples", timeout_s=240)
        runs = {run["name"]: run for run in service.owner.get("/runs?status=ready").json()["items"]}
        assert runs.keys() - {"long_job"} == {"mlp", "interpolation-slow", "interpolation-fixed", "two-ranks"}
        compared = ",".join(runs[name]["id"] for name in ("interpolation-slow", "interpolation-fixed"))
        assert f"/compare?runs={compared}" in service.log.read_text()
        assert [one["name"] for one in service.owner.get("/watches").json()["items"]] == ["long_job"]
        assert runs["interpolation-slow"]["costliest"] == "interpolation.py:15"
        assert "<script" in httpx.get(service.url, trust_env=False).text


def test_without_torch_the_demo_says_how_to_install_it(wheel, tmp_path):
    command = install(wheel, tmp_path / "env", without=["torch"])
    done = subprocess.run([command, "demo"], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 2
    assert "pip install torch" in done.stderr
