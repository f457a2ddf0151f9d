"""Checks the path and the replay against a simulation of seeded random programs."""

import random

import numpy as np
import pytest

from backspan.analysis.replay.prediction import Predictor
from backspan.analysis.replay.targets import select
from backspan.pipeline import read_run
from support.programs import AllReduce, Edit, Launch, Python, StreamWait, Sync, run, write_traces
from support.reports import assert_adds_up

STREAMS = (7, 8, 9)


def random_job(chance):
    """All ranks do the same things, and each takes its own time for them."""
    is_shared = (ranks := chance.choice([1, 1, 2, 3])) > 1
    kinds = ["python", "wait", "sync", *["launch"] * 5, *["reduce"] * is_shared]
    plan = ["launch", "drain", *chance.choices(kinds, k=chance.randrange(4, 25)), *["reduce"] * is_shared, "python"]
    seeds = [chance.random() for _ in plan]

    def action(kind, shared):
        if kind == "launch":
            times_us = chance.randrange(1, 60), chance.randrange(1, 300)
            return Launch(shared.choice(["mm", "add"]), *times_us, shared.choice(STREAMS[:2]))
        return {
            "python": Python(chance.randrange(1, 200)),
            "wait": StreamWait(*shared.sample(STREAMS, 2)),
            "sync": Sync(shared.choice([None, *STREAMS])),
            "drain": Sync(None),
            "reduce": AllReduce(shared.randrange(10, 200)),
        }[kind]

    def step():
        return [action(kind, random.Random(seed)) for kind, seed in zip(plan, seeds, strict=True)]

    steps = chance.randrange(1, 5)
    return [[step() for _ in range(steps)] for _ in range(ranks)]


@pytest.mark.parametrize("seed", range(40))
def test_the_path_adds_up_and_the_replay_agrees_with_a_simulation_of_the_edited_program(tmp_path, seed):
    job = random_job(chance := random.Random(seed))
    read = read_run(write_traces(tmp_path, job))
    for report, rank in zip(read.reports, run(job), strict=True):
        assert_adds_up(report)
        assert np.sum([cause.steps_us for cause in report.critical_path], 0) == pytest.approx(rank.steps_us, abs=0.01)

    schedule, predictor = read.schedule, Predictor(read.schedule)
    assert len(schedule.ranks) == len(job)
    first_op = job[0][0][0].op
    for _ in range(5):
        host, kernels, collectives, op = chance.choices([0.25, 0.5, 1, 1, 2, 3], k=4)
        edit = Edit(host, kernels, collectives, {first_op: op}, has_syncs=chance.random() < 0.7)
        scales = {"host": host, "kernels": kernels, f"op:{first_op}": op, "sync": edit.has_syncs}
        factor = np.ones(len(schedule.parts))
        for target, value in (scales | ({"collectives": collectives} if len(job) > 1 else {})).items():
            factor[select(schedule, target)] *= value
        replayed = predictor.run(factor)
        for index, rank in enumerate(run(job, edit)):
            assert predictor.simulator.steps_ns(replayed, index) / 1e3 == pytest.approx(rank.steps_us, abs=0.1), edit


@pytest.mark.parametrize("seed", range(10))
def test_the_path_adds_up_where_waits_must_be_inferred(tmp_path, seed):
    job = random_job(random.Random(seed))
    for report, rank in zip(read_run(write_traces(tmp_path, job, records_waits=False)).reports, run(job), strict=True):
        assert_adds_up(report)
        assert np.sum([cause.steps_us for cause in report.critical_path], 0) == pytest.approx(rank.steps_us, abs=0.01)
