"""Hooks, graphs and work that pile up from step to step, on real torch with modelled times."""

import collections
import functools
import itertools
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import backspan
from support.blame import alarm_at, marked_line
from support.modelled import own_recording, own_report, report_of, stock_report
from support.reports import alarms, kinds, row

LEAKS = {"piled_hooks", "kept_graph", "growing_work", "growing_graph", "growing_memory"}


class Training:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def step(self, rows=4):
        self.optimizer.zero_grad()
        loss = self.model(torch.ones(rows, 8)).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss


@pytest.fixture
def run():
    return Training()


def leaks(step):
    return LEAKS & set(kinds(own_report(step)))


def test_module_hooks_are_blamed_on_the_line_that_registers_them(run):
    table = torch.ones(512, 512)

    def watch(module, inputs, output):
        table.exp()

    def step():
        for layer in run.model:
            layer.register_forward_hook(watch)  # here
        run.step()

    report = own_report(step)
    found = alarm_at(report, "piled_hooks")
    assert found.evidence[0].startswith("Each step adds 3 here.")
    assert "`watch`" in found.evidence[1]
    assert found.recoverable_us > 0
    assert LEAKS & set(kinds(report)) == {"piled_hooks"}


def test_tensor_hooks_pile_up_even_as_new_closures_that_cost_nothing(run):
    def step():
        for scale, parameter in enumerate(run.model.parameters()):
            parameter.register_hook(functools.partial(lambda gradient, scale: None, scale=scale))  # here
        run.step()

    found = alarm_at(own_report(step), "piled_hooks")
    assert (found.recoverable_us, "parameter.register_hook(" in found.after) == (None, True)


def test_backward_hooks_that_are_objects_pile_up(run):
    class Probe:
        def __call__(self, module, inputs, outputs):
            pass

    def step():
        run.model[2].register_full_backward_hook(Probe())  # here
        run.step()

    assert "register_full_backward_hook" in alarm_at(own_report(step), "piled_hooks").after


def test_hooks_that_are_removed_or_die_with_their_tensor_are_no_leak(run):
    handles = collections.deque()
    for _ in range(8):
        run.model[0].register_forward_hook(lambda *_: None)

    def step():
        with run.model[0].register_forward_hook(lambda *_: None):
            run.step().register_hook(lambda gradient: None)
        handles.append(run.model[1].register_forward_hook(lambda *_: None))
        if len(handles) > 4:
            handles.popleft().remove()

    assert not leaks(step)


def test_running_statistics_are_blamed_on_their_updates(run):
    class Norm(nn.Module):
        def __init__(self):
            super().__init__()
            self.mean, self.peak = torch.zeros(8), torch.zeros(8)

        def forward(self, x):
            mean = x.mean(0)
            self.mean = 0.9 * self.mean + 0.1 * mean  # here
            self.debiased = self.mean / 0.5
            self.peak.add_(x.square().amax(0))  # also
            return x - mean

    run.model.insert(1, Norm())
    found = alarm_at(own_report(run.step), "kept_graph")
    assert found.evidence[-1].endswith(f"test_leaks.py:{marked_line('also')}, which must change too.")
    assert "detach()" in found.after


def test_a_sum_of_losses_is_blamed_on_the_sum(run):
    total = 0

    def step():
        nonlocal total
        loss = run.step()
        total += loss  # here

    assert "hold next to no saved tensors" in alarm_at(own_report(step), "kept_graph").evidence[1]


def test_a_history_is_blamed_on_the_line_that_adds_to_it(run):
    history = []

    def step():
        score = run.model(torch.ones(1024, 8)).exp()
        run.step()
        history.append({"scores": (score[0], 1)})  # here

    found = alarm_at(own_report(step), "kept_graph")
    assert ("`list`" in found.advice, "KiB of saved tensors" in found.evidence[1]) == (True, True)


def test_a_history_of_objects_in_a_dict_is_found(run):
    @dataclass
    class Record:
        loss: torch.Tensor

    records = {}

    def step():
        record = Record(run.step())
        records[len(records)] = record  # here

    assert "`dict`" in alarm_at(own_report(step), "kept_graph").advice


def test_detached_bounded_and_unreachable_histories_are_no_leak(run):
    recent, numbers, rows = collections.deque(maxlen=4), [], itertools.count(1)
    before_the_loop = nn.Linear(2, 2)(torch.ones(2)).exp().sum()

    def step():
        loss = run.step(next(rows))
        recent.append(loss + before_the_loop)
        numbers.append(loss.detach())
        cycle = [loss]
        cycle.append(cycle)

    assert not leaks(step)


def test_a_growing_backward_pass_is_one_finding():
    weight, state = torch.eye(8, requires_grad=True), [torch.zeros(8)]

    def step():
        state[0] = torch.tanh(state[0] @ weight)
        state[0].sum().backward(retain_graph=True)

    recording = own_recording(step)
    assert recording.observed.state.graphs.keepers
    assert LEAKS & set(kinds(report_of(recording))) == {"growing_graph"}


def test_inference_that_keeps_its_graphs_is_blamed_on_the_call(tmp_path):
    model = nn.Linear(8, 8).eval()

    def report(keep, then=lambda outputs: None):
        outputs = []
        with backspan.profile(tmp_path / "run") as profile:
            for _ in range(12):
                output = model(torch.ones(8))  # here
                outputs.append(keep(output))
            then(outputs)
        return profile.report()

    assert "at least 12 calls" in alarm_at(report(lambda output: output), "unused_graph").evidence[0]
    assert "unused_graph" not in kinds(report(torch.Tensor.detach))
    assert "unused_graph" not in kinds(report(torch.sum, lambda outputs: sum(outputs).backward()))


def test_a_loop_over_a_history_is_growing_work(run):
    history = []

    def step():
        history.append(run.step().detach())
        sum(history)  # here

    found = alarm_at(own_report(step, steps=4), "growing_work")
    assert found.evidence[1] == "`aten::add` grows the most."
    assert "growing_work" in alarms(stock_report(step, steps=4))


def test_a_model_that_is_unrolled_further_in_each_step_is_only_noted():
    weight, lengths = torch.eye(8, requires_grad=True), itertools.count(1)

    def step():
        functools.reduce(torch.mm, [weight] * (1 + next(lengths))).sum().backward()

    found = row(own_report(step, steps=4).findings, kind="growing_work")
    assert (found.severity, "may be meant" in found.evidence[-1]) == ("info", True)


def test_growth_that_is_slight_beside_the_step_is_only_noted(run):
    history = []

    def step():
        history.append(run.step().detach())
        sum(history)

    report = own_report(step, steps=4, extra_us={"aten::tanh": 100_000})
    assert row(report.findings, kind="growing_work").severity == "info"


@pytest.mark.parametrize(("most_items", "severity"), [(50, "info"), (100_000, "medium")])
def test_a_window_that_is_still_filling_is_judged_by_its_full_size(run, most_items, severity):
    recent = collections.deque(maxlen=most_items)

    def step():
        score = run.model(torch.ones(32768, 8)).exp()
        run.step()
        recent.append(score)

    (found,) = (one for one in own_report(step).findings if one.kind in LEAKS)
    assert (found.kind, found.severity) == ("kept_graph", severity)
    assert f"at {most_items:,} items" in found.evidence[0]
    assert "The full window holds at most" in found.evidence[1]


def test_steps_that_happen_to_get_longer_are_not_growing_work(run):
    lengths = itertools.accumulate(itertools.cycle([1, 3, 2]))

    def step():
        run.step()
        sum(torch.ones(1) for _ in range(next(lengths)))

    assert "growing_work" not in kinds(own_report(step, steps=4))
