"""On real torch: forward passes that run on other threads, as under nn.DataParallel."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import backspan
from backspan.capture.steps.torch_profiler import RECORDS_ALL_THREADS
from support.reports import assert_adds_up, row, times

pytestmark = pytest.mark.skipif(not RECORDS_ALL_THREADS, reason="This torch cannot record other threads")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        hidden = self.first(x).tanh()
        return self.second(hidden)


FIRST_LINE = Model.forward.__code__.co_firstlineno + 1


def new_threads(model, halves):
    """Make replicas that share the parameters, and run each on a thread of its own, as nn.DataParallel does."""
    outputs = {}

    def replica_of(module):
        replica = module._replicate_for_data_parallel()
        replica._parameters = dict(module._parameters)
        replica._modules = {name: replica_of(child) for name, child in module._modules.items()}
        return replica

    def work(at, replica):
        outputs[at] = replica(halves[at])

    threads = [threading.Thread(target=work, args=(at, replica_of(model))) for at in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [outputs[0], outputs[1]]


def new_pool(model, halves):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(model, halves))


@pytest.fixture(params=["new threads", "a new pool", "a lasting pool", "a queue"])
def apply(request):
    if request.param == "a lasting pool":
        with ThreadPoolExecutor(2) as pool:
            yield lambda model, halves: list(pool.map(model, halves))
    elif request.param == "a queue":
        tasks, results = queue.Queue(), queue.Queue()
        thread = threading.Thread(target=lambda: [results.put(model(half)) for model, half in iter(tasks.get, None)])
        thread.start()
        yield lambda model, halves: [tasks.put((model, half)) or results.get() for half in halves]
        tasks.put(None)
        thread.join()
    else:
        yield {"new threads": new_threads, "a new pool": new_pool}[request.param]


def report_of(path, step):
    with backspan.profile(path) as profile:
        while not profile.path:
            step()
            profile.step()
    return profile.report()


def test_replicas_on_other_threads_get_their_lines_and_modules(tmp_path, apply):
    model = Model()
    start = threading.Thread.start
    report = report_of(tmp_path / "r", lambda: torch.cat(apply(model, torch.ones(4, 8).chunk(2))).sum().backward())
    assert not {"Backward with no recorded forward op", "Backward ops with no line"} & {
        name for name, us in times(report.rest).items() if us
    }
    for line in (FIRST_LINE, FIRST_LINE + 1):
        assert min(row(report.lines, line=line).forward_us, row(report.lines, line=line).backward_us) > 0
    assert sorted(one.path for one in report.modules if one.backward_us) == ["", "first", "second"]
    assert (row(report.ops, name="aten::addmm").calls, report.steps.traced) == (4, False)
    assert_adds_up(report)
    assert (threading.Thread.start, nn.modules.module._global_forward_pre_hooks) == (start, {})


def test_a_model_with_no_lines_of_its_own_is_charged_to_the_line_that_handed_it_over(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8))
    report = report_of(tmp_path / "r", lambda: torch.cat(new_pool(model, torch.ones(4, 8).chunk(2))).sum().backward())
    handing = row(report.lines, line=new_pool.__code__.co_firstlineno + 2)
    assert handing.backward_us == pytest.approx(row(report.modules, path="0").backward_us)


def test_a_thread_that_prepares_batches_is_no_part_of_the_step(tmp_path):
    model = Model()

    def step():
        threading.Thread(target=lambda: torch.ones(8).cumsum(0)).start()
        torch.cat(new_pool(model, torch.ones(4, 8).chunk(2))).sum().backward()

    report = report_of(tmp_path / "r", step)
    assert "aten::cumsum" not in {op.name for op in report.ops}
    assert not report.steps.traced
