"""Submitting an ended job again."""

import pytest

from backspan.masking import MASK

pytestmark = pytest.mark.slow
KEY = "hf_" + "aB3dE6gH9j" * 4


def test_a_job_runs_again_with_its_options_its_secrets_and_a_corrected_script(service):
    script = f"import os, sys\ntoken = {KEY!r}\nprint(len(token), len(sys.argv[2]), os.environ['MODE'])\n1 / 0\n"
    options = {"project": "again", "name": "twice", "timeout_s": 300}
    first = service.submit(script=script, args=["--wandb-key", "hush"], env={"MODE": "a"}, **options)
    assert service.ended_job(first)["status"] == "failed"
    path = f"/jobs/{first}/resubmit"
    plan = service.owner.get(path).json()["plan"]
    assert plan == {
        "path": "train.py",
        "script": script.replace(KEY, MASK),
        "env_names": ["MODE"],
        "secrets": ["--wandb-key"],
    }
    assert "--wandb-key was masked" in service.owner.post(path, json={}).json()["detail"]
    given = {"env": {"MODE": "b"}, "secrets": {"--wandb-key": "hush-hush"}}
    reply = service.owner.post(path, json={"script": plan["script"].replace("1 / 0", "[][0]"), **given})
    second = service.ended_job(reply.json()["id"])
    assert ({name: second[name] for name in options}, "IndexError" in second["error"]) == (options, True)
    assert f"{len(KEY)} 9 b" in service.job_log(second["id"])


def test_a_job_with_no_source_gives_none_out_and_does_not_run_again(service):
    job_id = service.submit(script="private = 1", capture={"keep_source": False}, pool="nowhere")
    service.owner.post(f"/jobs/{job_id}/cancel").raise_for_status()
    offer = service.owner.get(f"/jobs/{job_id}/resubmit").json()
    assert (offer["plan"], "--no-source" in offer["obstacle"]) == (None, True)
    assert service.owner.post(f"/jobs/{job_id}/resubmit", json={}).status_code == 400
