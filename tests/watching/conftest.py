import os

import pytest


@pytest.fixture(autouse=True)
def outside_any_job(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SLURM_", "TORCHELASTIC_", "RANK", "LOCAL_RANK")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BACKSPAN_SPOOL", str(tmp_path / "spool"))
