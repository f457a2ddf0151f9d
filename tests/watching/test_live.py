"""Real jobs that report to a real service."""

import json
import re

import pytest

from support.commands import backspan, until
from support.service import Service
from support.watched import endless_script, watch_id_in, watching

pytestmark = pytest.mark.slow


def watch_when(service, watch_id, condition, what):
    def look():
        watch = service.owner.get(f"/watches/{watch_id}").json()
        return "summary" in watch and condition(watch["summary"]) and watch

    return until(look, what, 180)


def end(job, folder):
    (folder / "stop").touch()
    assert job.process.wait(180) == 0, job.log.read_text()
    return int(re.search(r"took (\d+) steps", job.log.read_text())[1])


def assert_has_every_step(watch, steps):
    ranges = watch["history"]["whole"]
    assert (watch["summary"]["state"], watch["summary"]["steps"]["count"]) == ("ended", steps)
    assert [one["first_step"] for one in ranges] + [steps] == [0] + [one["first_step"] + one["count"] for one in ranges]


def test_no_step_is_lost_when_the_server_is_killed_or_is_away_at_the_end(tmp_path):
    endless_script(tmp_path, body='open("steps", "a").write(".")')

    def let_steps_pass():
        before = (tmp_path / "steps").stat().st_size
        until(lambda: (tmp_path / "steps").stat().st_size > before + 200, "more steps")
        return before + 200

    with Service(tmp_path, "--no-worker") as service, watching(service, tmp_path, "train.py", project="restart") as job:
        watch_id = watch_id_in(job)
        watch_when(service, watch_id, lambda summary: summary["steps"]["count"] > 50, "the first steps")
        service.kill()
        passed = let_steps_pass()
        service.start()
        watch = watch_when(service, watch_id, lambda summary: summary["steps"]["count"] > passed, "the missed steps")
        assert sum(one["count"] for one in watch["history"]["whole"]) > passed
        service.kill()
        steps = end(job, tmp_path)
        assert "backspan push" in job.log.read_text()
        service.start()
        pushed = backspan("push", "--server", service.url, "--token", service.token, tmp_path / "spool")
        assert pushed.returncode == 0, pushed.stderr
        assert_has_every_step(service.owner.get(f"/watches/{watch_id}").json(), steps)


def test_ranks_are_captured_at_one_step_and_a_silent_one_is_shown_with_its_line(service, tmp_path):
    script = endless_script(
        tmp_path,
        setup='torch.distributed.init_process_group("gloo")',
        body='while os.environ["RANK"] == "1" and os.path.exists("hang"): time.sleep(0.2)  # hangs',
    )
    launch = ["torchrun", "--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    with watching(service, tmp_path, *launch, "--local-addr", "127.0.0.1", "train.py", project="ranks") as job:
        watch_id = watch_id_in(job)
        watch_when(
            service, watch_id, lambda it: it["captures"] and it["captures"][0]["ranks"] == 2, "the first capture"
        )
        asked = backspan("capture", "--json", "--server", service.url, "--token", service.token, watch_id)
        assert asked.returncode == 0, asked.stderr
        capture = json.loads(asked.stdout)
        until(lambda: service.settled_run(capture["run_id"])["parts"] == 2, "both ranks")
        assert service.settled_run(capture["run_id"])["notes"] == f"The sample from step {capture['step']}."
        (tmp_path / "hang").touch()
        watch = watch_when(service, watch_id, lambda it: {one["state"] for one in it["ranks"]} == {"silent"}, "silence")
        lines = [[one["line"] for one in rank["stack"] if not one["is_library"]] for rank in watch["summary"]["ranks"]]
        assert lines == [[script.line("meets")], [script.line("hangs")]]
        (tmp_path / "hang").unlink()
        steps = end(job, tmp_path)
    assert_has_every_step(service.owner.get(f"/watches/{watch_id}", params={"rank": 1}).json(), steps)
    assert f"ended after {steps:,} steps on 2 ranks" in job.log.read_text()


def test_a_step_that_becomes_slower_is_captured_and_compared_with_the_last_good_capture(service, tmp_path):
    script = endless_script(tmp_path, body='time.sleep(0.1 * os.path.exists("slow"))  # slows')
    with watching(service, tmp_path, "train.py", project="slower") as job:
        watch_id = watch_id_in(job)
        watch_when(service, watch_id, lambda it: it["steps"]["count"] > 600, "some quick steps")
        (tmp_path / "slow").touch()

        def is_captured(summary):
            slow = [one["step"] for one in summary["slowdowns"] if one["after_us"] > 90_000]
            return slow and any(one["step"] >= slow[0] and one["run_id"] for one in summary["captures"])

        summary = watch_when(service, watch_id, is_captured, "the automatic capture")["summary"]
        end(job, tmp_path)
    *earlier, slower = summary["captures"]
    assert (slower["reason"], slower["base_step"]) == ("slower", earlier[-1]["step"])
    assert summary["slowdowns"][-1]["place"]["line"] == script.line("slows")
    assert f"train.py:{script.line('slows')}" in job.log.read_text().partition("Page: ")[2]
