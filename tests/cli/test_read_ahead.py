"""A trace that is decoded in a child gives what it gives when it is read in the usual way."""

import json

import msgspec
import pytest

import backspan as package
from support.commands import backspan
from support.programs import Launch, Sync, write_traces

pytestmark = pytest.mark.slow


def test_the_report_is_the_same_and_so_is_an_error(tmp_path):
    (path,) = write_traces(tmp_path, [[[*[Launch("mm", 6, 20)] * 500, Sync()]] * 2])
    assert path.stat().st_size > 200_000
    assert json.loads(backspan("report", "--json", path, fresh=True).stdout) == json.loads(
        msgspec.json.encode(package.report(path))
    )
    path.write_text(json.dumps({"rows": list(range(100_000))}))
    done = backspan("report", path, fresh=True)
    assert (done.returncode, done.stderr.count("no profiler trace"), "Traceback" in done.stderr) == (2, 1, False)
