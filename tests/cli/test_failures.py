"""With `--json`, a failure is one JSON document on standard output."""

import json
import os
import signal
import subprocess
import sys

import pytest

from backspan.cli import main as entry
from backspan.cli.app import own_words
from backspan.cli.failures import failure_of
from backspan.errors import CommandError, InputError
from backspan.render.terminal.console import print_json
from support.commands import BACKSPAN, backspan, until
from support.pictures import TRAINING, trace_of
from support.servers import free_port


def error_of(done):
    error = json.loads(done.stdout)["error"]
    assert error["exit_status"] == done.returncode
    return error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "kind", "cause"),
    [
        ("report --json absent.json", "input", "absent.json"),
        ("report s.py --json", "input", "This is neither"),
        ("report --json", "usage", "Missing argument"),
        ("report --top 0 --json a.json", "usage", "--top"),
        ("reprot --json a.json", "usage", "No such command"),
        ("run --stesp 3 --json s.py", "usage", "--stesp"),
        ("run --json", "usage", "Missing argument"),
        ("compare --json a.json absent", "input", "absent"),
        ("what-if --json --scale nonsense a.json", "input", "nonsense"),
        ("sql --json nonsense a.json", "input", "The query failed"),
        ("bisect --json a b s.py", "input", "git repository"),
        ("bench --json absent.py:f", "input", "absent.py"),
        ("watch --json absent.py", "input", "absent.py"),
        ("submit --json s.py", "server", "Cannot reach"),
        ("push --json a.json", "server", "Cannot reach"),
        ("capture --json", "server", "Cannot reach"),
        ("compare --json 0123456789ab a.json", "server", "Cannot reach"),
    ],
)
def test_every_command_names_its_failure_in_json(tmp_path, words, kind, cause):
    (tmp_path / "a.json").write_bytes(trace_of(TRAINING))
    (tmp_path / "s.py").write_text("pass")
    done = backspan(*words.split(), cwd=tmp_path, env=os.environ | {"BACKSPAN_SERVER": f"127.0.0.1:{free_port()}"})
    error = error_of(done)
    assert (done.returncode, error["kind"], cause in error["message"]) == (2, kind, True), error
    assert done.stderr


@pytest.mark.parametrize(
    ("words", "is_own"),
    [
        ("run --json s.py", True),
        ("run --steps 3 --no-seed --out=a --json s.py", True),
        ("run --out s.py --json s.py", True),
        ("run -m --json package", True),
        ("bench s.py:f --json", True),
        ("run s.py --json", False),
        ("run --no-seed absent.py --json", False),
        ("run --out=a absent.py --json", False),
        ("run --unknown s.py --json", False),
        ("run -m package --json", False),
        ("watch --no-join-ranks s.py --json", False),
        ("submit --wait s.py --json", False),
        ("bisect good bad s.py --json", False),
        ("bench s.py:f -- --json", False),
    ],
)
def test_json_after_the_script_belongs_to_the_script(tmp_path, monkeypatch, words, is_own):
    (tmp_path / "s.py").touch()
    monkeypatch.chdir(tmp_path)
    assert ("--json" in own_words(words.split())) == is_own


@pytest.mark.slow
def test_a_scripts_error_has_its_own_innermost_line_and_its_output_stays_apart(tmp_path):
    (tmp_path / "model.py").write_text("import json\n\ndef load():\n    return json.loads('é')\n")
    (tmp_path / "s.py").write_text("import model\nprint('printed')\nmodel.load()\n")
    error = error_of(backspan("run", "--json", "s.py", cwd=tmp_path))
    assert (error["kind"], error["exit_status"], error["file"], error["line"]) == ("script", 1, "model.py", 4)
    assert ("JSONDecodeError" in error["message"], "model.load()" in error["traceback"]) == (True, True)
    assert backspan("run", "s.py", "--json", cwd=tmp_path).stdout == "printed\n"


def test_a_line_in_a_revisions_checkout_is_named_by_its_place_in_the_repository():
    traceback = '  File "/code/.backspan-x1/lib/model.py", line 7, in f\n  File "/v/site-packages/torch/a.py", line 1'
    failure = failure_of(CommandError("script", "", traceback=traceback))
    assert (failure.file, failure.line) == ("lib/model.py", 7)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 2), (signal.SIGTERM, 143)])
def test_a_run_that_is_stopped_before_its_first_step_says_so(tmp_path, number, status):
    (tmp_path / "s.py").write_text("import os, time\nos.mkdir(os.environ['BEGAN'])\ntime.sleep(300)")
    # A test run that was started in the background ignores Ctrl-C, and so would its children.
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    options |= {"cwd": tmp_path, "env": os.environ | {"BEGAN": str(tmp_path / "began")}, "stdout": subprocess.PIPE}
    with subprocess.Popen([BACKSPAN, "run", "--json", "s.py"], **options) as process:
        try:
            until((tmp_path / "began").exists, "the script")
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            error = json.loads(process.communicate(timeout=120)[0])["error"]
        finally:
            process.terminate()
    assert (process.returncode, error["exit_status"], error["kind"]) == (status, status, "interrupted")


@pytest.fixture
def fail_with(monkeypatch, capsys):
    """Run a command that does `before` and then raises. Return the exception that ends it, and its document."""

    def run(error, before=lambda: None):
        def dispatch(arguments):
            before()
            raise error

        monkeypatch.setattr(entry, "_dispatch", dispatch)
        monkeypatch.setattr(sys, "argv", ["backspan", "report", "--json"])
        with pytest.raises((SystemExit, type(error))) as raised:
            entry.main()
        return raised.value, json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("before", [lambda: print_json([1]), lambda: print("[1]")])
def test_no_second_document_follows_an_answer(fail_with, before):
    ending, document = fail_with(InputError("late"), before)
    assert (ending.code, document) == (2, [1])


def test_ctrl_c_and_a_bug_are_json_too_and_the_bug_keeps_its_traceback(fail_with):
    ending, document = fail_with(KeyboardInterrupt())
    assert (ending.code, document["error"]["kind"]) == (130, "interrupted")
    ending, document = fail_with(KeyError("lost"))
    assert (type(ending), document["error"]["kind"]) == (KeyError, "internal")
    assert "KeyError: 'lost'" in document["error"]["message"]


def test_a_huge_error_is_cut_and_a_name_that_is_not_utf8_is_still_json(fail_with):
    _, document = fail_with(CommandError("script", "x" * 10**6, traceback="a" * 10**6 + "\udcff the end"))
    assert len(json.dumps(document)) < 10_000
    assert document["error"]["traceback"].endswith("? the end")
