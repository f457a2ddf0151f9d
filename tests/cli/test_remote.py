import io
import json
import socket
import subprocess
import zipfile

import pytest

from backspan.errors import InputError
from backspan.remote import job_code, packing
from support.commands import Script, backspan, report_of
from support.pictures import TRAINING, trace_of
from support.reports import costliest_backward


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.slow
def test_a_folder_is_submitted_with_arguments_and_variables(service, tmp_path):
    script = Script(
        tmp_path,
        """
        def train():
            weights = torch.ones(4, requires_grad=True)
            for _ in range(50):
                Slow.apply(weights).sum().backward()  # slow
        """,
        "lib/model.py",
    )
    main = "import os, sys\nprint(sys.argv[1:], os.environ['MODE'], sorted(os.listdir()))\n"
    main += "import lib.model\nlib.model.train()"
    write(tmp_path, {"main.py": main, ".gitignore": "*.key", "secret.key": ""})
    options = ["--server", service.url, "--wait", "--json", "--folder", ".", "--env", "MODE=a=b", "--tag", "folder"]
    done = backspan("submit", *options, "main.py", "--lr", "$(1)", cwd=tmp_path)
    slow = costliest_backward(report_of(done).lines)
    assert (slow.file, slow.line) == ("lib/model.py", script.line("slow"))
    assert "['--lr', '$(1)'] a=b ['.gitignore', 'lib', 'main.py']" in done.stderr
    assert [run["name"] for run in service.owner.get("/runs?tag=folder").json()["items"]] == ["main"]


@pytest.mark.slow
def test_a_failed_job_exits_1_with_its_traceback(service, tmp_path):
    write(tmp_path, {"bad.py": "raise ValueError('no such layer')"})
    done = backspan("submit", "--server", service.url, "--wait", "--json", tmp_path / "bad.py")
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, error["kind"], error["file"], error["line"]) == (1, "script", "bad.py", 1)
    assert 'bad.py", line 1' in done.stderr
    assert done.stderr.endswith("The script raised ValueError: no such layer\n")


@pytest.mark.slow
def test_push_uploads_each_file_once_and_names_those_that_are_refused(service, run_file, tmp_path):
    write(tmp_path, {"trace.json": trace_of(TRAINING).decode(), "notes.txt": "hello"})
    command = ["push", "--server", service.url, "--project", "pushed", "--json", tmp_path / "notes.txt"]
    first, second = (backspan(*command, run_file, tmp_path / "trace.json") for _ in range(2))
    assert (first.returncode, first.stdout) == (2, second.stdout)
    assert "notes.txt: This is neither" in first.stderr
    named = [(run["name"], run["status"]) for run in json.loads(first.stdout)]
    assert named == [("notes.txt", "failed"), ("mlp", "ready"), ("trace.json", "ready")]


@pytest.mark.slow
def test_a_wrong_token_and_a_stopped_server_are_explained(service, run_file, tmp_path):
    write(tmp_path, {"s.py": "pass"})
    refused = backspan("submit", "--server", service.url, "--token", "wrong", tmp_path / "s.py")
    assert (refused.returncode, "token is not valid" in refused.stderr) == (2, True)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        away = backspan("push", "--server", f"127.0.0.1:{silent.getsockname()[1]}", run_file)
    assert (away.returncode, "Cannot reach" in away.stderr) == (2, True)


def test_packing_follows_gitignore_files_above_and_below_the_folder(tmp_path):
    kept = ["main.py", "sub/.gitignore", "sub/keep.log", "data/tracked.py"]
    ignored = ["a.log", "data/x", "sub/local.py", "env/pyvenv.cfg", "__pycache__/m.pyc", "old.backspan"]
    write(tmp_path / "job", dict.fromkeys(kept + ignored, ""))
    write(tmp_path, {".gitignore": "*.log\n!\n/job/data/\n", "job/sub/.gitignore": "!keep.log\r\nlocal.py"})
    for command in (["init", "-q"], ["add", "-f", "job/data/tracked.py"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    (tmp_path / "job" / "outside").symlink_to(tmp_path / ".gitignore")
    (tmp_path / "job" / "empty").mkdir()
    packed = zipfile.ZipFile(io.BytesIO(packing.pack_folder(tmp_path / "job"))).namelist()
    assert sorted(packed) == sorted([*kept, "sub/", "empty/"])


def test_a_folder_that_is_too_large_names_its_largest_file(tmp_path):
    with (tmp_path / "weights.pt").open("wb") as sparse:
        sparse.truncate(job_code.MAX_CODE_BYTES + 1)
    with pytest.raises(InputError, match=r"largest file is weights\.pt"):
        packing.pack_folder(tmp_path)
