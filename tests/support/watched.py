"""Simulated long jobs: each step is a list of stacks and their times, sampled on a clock of its own."""

import json
import random
from dataclasses import replace

from backspan.model.watch import CodePlace, RankReport, RankStatus
from backspan.trends.observations import Batch, Stack, StepSamples
from backspan.trends.tracker import Tracker
from backspan.watching.folder import encode_report
from support.commands import BACKSPAN, Script
from support.service import Process

MIB = 1 << 20
_SAMPLE_US, _BATCH_US = 25_000, 2_000_000


def at(*lines, activity="other"):
    """A stack of lines of train.py, inside a `main` that line 99 calls."""
    return Stack(tuple(CodePlace("train.py", line, "main", f"line_{line}()") for line in (99, *lines)), activity)


FORWARD, BACKWARD, UPDATE = at(10, 3), at(11, activity="backward"), at(12, activity="optimizer")


def usual(us=10_000):
    return [(FORWARD, 0.4 * us), (BACKWARD, 0.5 * us), (UPDATE, 0.1 * us)]


def tracked(steps, parts_of, *, resident=lambda step: 500 * MIB, queued=lambda step: 0.0, seed=0):
    """Return the tracker of a job whose steps are `parts_of(step, generator)`. A part in "gc" is a collection."""
    generator, tracker, batch = random.Random(seed), Tracker(), Batch(0, [])
    now_us, sampled_us, sample_us, batch_us = 0.0, 0.0, _SAMPLE_US, _BATCH_US
    for step in range(steps):
        began_us = now_us
        for stack, us in parts_of(step, generator):
            now_us += us * generator.uniform(0.95, 1.05)
            if stack.activity == "gc":
                batch.collecting_us[step] = us
            while sample_us <= now_us:
                samples = batch.samples.setdefault(step, StepSamples())
                samples.us[stack] += round(sample_us - sampled_us)
                samples.count += 1
                interval_us = min(max(now_us / 200, _SAMPLE_US), 4 * _SAMPLE_US) * generator.uniform(1, 1.1)
                sampled_us, sample_us = sample_us, sample_us + interval_us
        batch.durations_us.append(now_us - began_us if step else 0.0)
        batch.memory[step], batch.queued_share = (resident(step), None), queued(step)
        if now_us > batch_us or step == steps - 1:
            tracker.add(batch)
            batch, batch_us = Batch(step + 1, []), now_us + _BATCH_US
    return tracker


def status_of(tracker, rank=0, **changes):
    findings, warnings = tracker.diagnose([])
    stack = [*FORWARD.lines, CodePlace("torch/nn/linear.py", 1, "forward", None, True)]
    status = RankStatus(
        *(rank, f"node{rank}", 100 + rank, tracker.whole.range, tracker.recent_us, tracker.whole.total_us / 1e6),
        *(0.0, tracker.whole.max_us / 1e6, stack, 500 * MIB, None, tracker.own_time(), tracker.own_lines()),
        *(findings, warnings, list(tracker.detector.slowdowns)),
    )
    return replace(status, **changes)


def simulated_report(tracker=None, *, name="train", key="job", world_size=1, sequence=1, **status):
    tracker = tracker or tracked(100, lambda step, generator: usual())
    return RankReport(key, name, ["train.py"], world_size, sequence, status_of(tracker, **status), tracker.history())


def as_json(report):
    return json.loads(encode_report(report))


def send_report(client, report, project):
    reply = client.put("/watch-reports", json=as_json(report), params={"project": project})
    assert reply.status_code == 200, reply.text
    return reply.json()


def endless_script(folder, body="", setup=""):
    """A real script that trains until the file `stop` appears, and then prints how many steps it took."""
    text = f"""
        import os
        {setup}
        model = nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        steps, stop = 0, torch.zeros(1)
        while not stop:
            model(torch.randn(4, 8)).sum().backward()  # trains
            optimizer.step()
            steps += 1
            time.sleep(0.005)
            {body}
            stop.fill_(os.path.exists("stop"))
            if torch.distributed.is_initialized():
                torch.distributed.all_reduce(stop)  # meets
        os.write(1, b"took %d steps\\n" % steps)  # One write, since ranks share the log.
        """
    return Script(folder, text)


def watching(service, folder, *words, project):
    """Return the `Process` of a `backspan watch` that reports to the service."""
    command = [BACKSPAN, "watch", "--server", service.url, "--project", project, *words]
    variables = {"BACKSPAN_TOKEN": service.token, "BACKSPAN_SPOOL": str(folder / "spool")}
    return Process(command, folder / "watch.log", variables, cwd=folder)


def watch_id_in(job):
    return job.wait_for(r"watching at \S+/watches/(\w+)")[1]
