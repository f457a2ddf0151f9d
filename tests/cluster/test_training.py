"""Uploads from real training processes, with the server up, down or not answering."""

import os
import socket
import subprocess
import sys
import textwrap
import time
from collections import Counter

import pytest

from support.cluster import TRAINING, free_port, ranks_of, ready_runs
from support.commands import Script, backspan, until
from support.service import Service

pytestmark = pytest.mark.slow
SHORT = "warmup=2, baseline=1, steps=1, detail=1"


def command(folder, body, *launcher):
    return [sys.executable, *launcher, Script(folder, TRAINING + textwrap.dedent(body)).path]


def run(command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done


def test_training_goes_on_with_the_server_down_and_its_runs_arrive_once_it_is_back(tmp_path, spool, monkeypatch):
    port = free_port()
    monkeypatch.setenv("BACKSPAN_SERVER", f"http://127.0.0.1:{port}")
    body = f"""
        bare = train(16, lambda: None)
        with cycles(backspan.trace_handler(project=sys.argv[1], name="cycles")) as profiler:
            assert train(16, profiler.step) == bare
        with backspan.profile(every=8, project=sys.argv[1], name="samples", {SHORT}) as profile:
            assert train(16, profile.step) == bare
        print("unharmed", flush=True)
        sys.stdin.read()
        """
    script, pipes = command(tmp_path, body), dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with (
        subprocess.Popen([*script, "ended"], text=True, **pipes) as ended,
        subprocess.Popen([*script, "running"], text=True, **pipes) as running,
    ):
        out, log = ended.communicate(timeout=240)
        assert (ended.returncode, out) == (0, "unharmed\n"), log
        assert (log.count("Cannot reach") in (1, 2), "Traceback" in log) == (True, False)
        assert f"backspan push --server http://127.0.0.1:{port} {spool.folder}" in log
        assert running.stdout.readline() == "unharmed\n"
        # Each job leaves 6 samples, and the last report of its watch.
        assert Counter(entry.is_watch_report for entry in spool.entries()) == {False: 12, True: 2}

        with Service(tmp_path, "--no-worker", "--port", str(port)) as service:
            until(lambda: len(spool.entries()) == 7, "the job that still runs to send its own")
            assert "not uploaded yet" not in running.communicate(timeout=240)[1]
            assert backspan("push", "--spool", "--no-wait").returncode == 0
            for project in ("running", "ended"):
                names = sorted(run["name"] for run in ready_runs(service, project, 6))
                assert names == ["cycles"] * 4 + ["samples"] * 2
    assert (running.returncode, spool.entries()) == (0, [])


@pytest.mark.parametrize("uploading", ["cycles(backspan.trace_handler())", f"backspan.profile(every=8, {SHORT})"])
def test_an_upload_draws_no_number_from_the_generator_of_the_script(tmp_path, server, spool, uploading):
    body = f"""
        import pathlib
        from backspan.uploader.spool import Spool
        train(1, lambda: None)
        state = random.getstate()
        with {uploading} as profiler:
            for _ in range(8):
                nn.Linear(2, 2)(torch.ones(2)).sum().backward()
                profiler.step()
        while Spool(pathlib.Path({str(spool.folder)!r})).entries():
            time.sleep(0.05)
        assert random.getstate() == state
        """
    run(command(tmp_path, body))
    assert server.uploads


def test_a_server_that_never_answers_holds_up_neither_steps_nor_loaders_nor_the_exit(tmp_path, spool):
    body = """
        train(1, lambda: None)
        began = time.monotonic()
        with cycles(backspan.trace_handler()) as profiler:
            for _ in range(2):
                train(4, profiler.step)
                assert len(list(torch.utils.data.DataLoader(range(4), num_workers=1))) == 4
        print(time.time(), time.monotonic() - began)
        """
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        done = run(command(tmp_path, body), BACKSPAN_SERVER=url, BACKSPAN_FLUSH_S="1")
        ended = time.time()
        silent.settimeout(0)
        with silent.accept()[0] as connection:
            assert connection.recv(17) == b"POST /api/v1/runs"
    trained, training_s = map(float, done.stdout.split())
    # The client would wait 60 s for its answer.
    assert (training_s < 40, ended - trained < 40) == (True, True)
    assert (len(spool.entries()), done.stderr.count("not uploaded yet")) == (2, 1)


def test_a_forked_process_sends_its_own_samples_and_a_full_disk_raises_nothing(tmp_path, server):
    body = f"""
        import multiprocessing, resource
        handler = backspan.trace_handler()

        def child():
            with cycles(handler) as profiler:
                train(4, profiler.step)

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0
        bare = train(8, lambda: None)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        with cycles(handler) as profiler:
            assert train(8, profiler.step) == bare
        with backspan.profile(every=100, {SHORT}) as profile:
            assert train(8, profile.step) == bare
        """
    log = run(command(tmp_path, body)).stderr
    assert len(server.uploads) == 1
    assert ("Is the disk full?" in log, "The sample at step 0 was lost" in log) == (True, True), log


def test_the_ranks_of_torchrun_join_and_two_launches_on_one_port_do_not(tmp_path, service):
    body = f"""
        import torch.distributed as dist
        dist.init_process_group("gloo")

        def together(step):
            return lambda: (dist.all_reduce(torch.ones(4)), step())

        with cycles(backspan.trace_handler(name="cycles")) as profiler:
            train(8, together(profiler.step))
        with backspan.profile(every=8, name="samples", {SHORT}) as profile:
            train(8, together(profile.step))
        dist.destroy_process_group()
        """
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    script = command(tmp_path, body, *launcher, f"--master-port={free_port()}")
    variables = {"BACKSPAN_SERVER": service.url, "BACKSPAN_PROJECT": "torchrun", "BACKSPAN_FLUSH_S": "120"}
    # With no log folder to name the launch, the second has to agree through the store, as several machines do.
    for options in ([], [f"--log-dir={os.devnull}"]):
        assert "Backspan:" not in run([*script[:-1], *options, script[-1]], GLOO_SOCKET_IFNAME="lo", **variables).stderr
    runs = ready_runs(service, "torchrun", 6)
    assert sorted(run["name"] for run in runs) == ["cycles"] * 4 + ["samples"] * 2
    assert [ranks_of(service, run) for run in runs] == [[0, 1]] * 6
