"""The measured process is stopped at its limits. These files misbehave before they import torch, which is quick."""

import pytest

from backspan.bench.child import Child
from backspan.bench.request import BenchOptions, BenchRequest
from backspan.bench.setbacks import Setback
from backspan.capture.options import Target
from support.commands import is_gone, until

HELPER = "import subprocess, time\nopen(__file__ + '.pid', 'w').write(str(subprocess.Popen(['sleep', '300']).pid))\n"


@pytest.mark.parametrize(
    ("code", "limit_s", "cause", "reason"),
    [
        ("time.sleep(300)", 2, "time", "time limit of 2.0 s"),
        ("held = b'x' * (200 << 20)\ntime.sleep(300)", 60, "memory", "memory limit of 100 MiB"),
        ("import os\nos._exit(3)", 60, "error", "with status 3"),
    ],
)
def test_a_process_that_hangs_swells_or_ends_is_gone_with_its_helpers(tmp_path, code, limit_s, cause, reason):
    (tmp_path / "bad.py").write_text(HELPER + code)
    BenchRequest(Target.parse(f"{tmp_path}/bad.py:make", []), BenchOptions()).write(tmp_path)
    child = Child(tmp_path, 100 << 20)
    with pytest.raises(Setback, match=reason) as raised:
        child.ask("load", limit_s, keywords={})
    assert (raised.value.cause, child.is_alive) == (cause, False)
    until(lambda: is_gone(int((tmp_path / "bad.py.pid").read_text())), "its helper to end")
