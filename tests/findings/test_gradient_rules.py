"""The rules about gradients, on real torch with modelled times."""

import inspect
import itertools
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from backspan.capture.hooks.loaders import LoaderTimer
from backspan.capture.steps.loader_waits import LoaderStage
from support.modelled import own_recording, own_report, pause, report_of, stock_report
from support.reports import alarms, kinds, row


def assert_blames(report, kind):
    """Check that an alarm of this kind is at the line of the calling test that is marked `here`, and return it."""
    lines, first = inspect.getsourcelines(inspect.currentframe().f_back)
    (line,) = [number for number, text in enumerate(lines, first) if text.rstrip().endswith("# here")]
    found = row(report.findings, kind=kind)
    assert (found.line, found.severity != "info", found.source[-6:]) == (line, True, "# here")
    assert (found.recoverable_us or 0) <= report.steps.unprofiled_median_us + 0.01
    return found


def leaf(*shape):
    return torch.rand(shape, requires_grad=True)


def trained(parameters, loss, kind=torch.optim.SGD):
    optimizer = kind(parameters, lr=1e-4)

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def test_the_same_step_gets_the_same_times_in_every_capture():
    x = leaf(64, 64)
    first, second = (own_report(trained([x], lambda: (x @ x).tanh().sum())) for _ in range(2))
    assert first.steps.each_us == pytest.approx(second.steps.each_us, abs=0.1)


@pytest.mark.slow
def test_scalar_nodes_and_not_as_many_nodes_on_tensors():
    def looping(x, rounds=120):
        def step():
            state = x
            for _ in range(rounds):
                state = torch.sin(state * 0.5) + x  # here
            state.sum().backward()

        return step

    report, recurrent = own_report(looping(leaf(3))), nn.GRU(4, 4)
    assert "of the step's 362 backward nodes" in assert_blames(report, "scalar_graph").evidence[0]
    assert alarms(report) == ["scalar_graph"]
    assert "scalar_graph" not in kinds(own_report(looping(leaf(32, 64))))
    assert "scalar_graph" not in kinds(own_report(lambda: recurrent(torch.rand(30, 1, 4))[0].sum().backward()))
    assert "scalar_graph" in alarms(stock_report(looping(leaf(3)), record_shapes=True))


@pytest.mark.slow
def test_slices_in_a_loop_and_not_unbind_or_halves():
    x = leaf(8, 48, 1024)

    def windows():
        parts = [x.narrow(1, at, 2) for at in range(0, 48, 2)]  # here
        sum(part.sum() for part in parts).backward()

    def halves():
        state = x[:2]
        for _ in range(8):
            state = torch.cat([state[..., 512:], state[..., :512]], -1)
        state.sum().backward()

    assert "8×48×1024" in assert_blames(own_report(windows), "slice_in_loop").evidence[0]
    assert "slice_in_loop" not in kinds(own_report(lambda: sum(part.sum() for part in x.unbind(1)).backward()))
    assert "slice_in_loop" not in kinds(own_report(halves))
    for flags in ({}, {"record_shapes": True}):
        assert "slice_in_loop" in alarms(stock_report(windows, **flags))
        assert "slice_in_loop" not in kinds(stock_report(halves, **flags))


@pytest.mark.slow
def test_writes_in_a_loop_and_not_writes_to_most_of_a_tensor():
    x = leaf(8, 1024)

    def rows():
        out = torch.zeros(40, 8, 1024)
        for at in range(40):
            out[at] = x  # here
        out.sum().backward()

    def halves():
        out = torch.zeros(2, 8, 1024)
        for at in range(20):
            out[at % 2] = x
        out.sum().backward()

    assert_blames(own_report(rows), "slice_write_in_loop")
    assert "slice_write_in_loop" in alarms(stock_report(rows))
    assert "slice_write_in_loop" not in kinds(own_report(halves))


@pytest.mark.slow
def test_a_dense_gradient_and_not_a_sparse_tied_or_well_read_table():
    table, ids = nn.Parameter(torch.rand(62_500, 64)), torch.arange(50)

    def indexed():
        return table[ids].sum()  # here

    def tied():
        return functional.linear(functional.embedding(ids[:1], table), table).sum()

    report = own_report(trained([table], indexed, torch.optim.Adam))
    assert "50 rows from a 62500×64 table" in assert_blames(report, "dense_gradient").evidence[0]
    assert kinds(report) == ["dense_gradient"]
    assert "dense_gradient" in alarms(stock_report(trained([table], lambda: functional.embedding(ids, table).sum())))
    for loss in (
        lambda: functional.embedding(ids, table, sparse=True).sum(),
        tied,
        lambda: table[ids.repeat(200)].sum(),
    ):
        assert "dense_gradient" not in kinds(own_report(trained([table], loss)))


def test_small_tables_on_several_lines_add_up():
    tables, ids = [nn.Parameter(torch.rand(10_000, 64)) for _ in range(8)], torch.arange(50)

    def loss():
        first = sum(table[ids].sum() for table in tables[:3])
        return first + sum(table.index_select(0, ids).sum() for table in tables[3:])

    (found,) = own_report(trained(tables, loss)).findings
    assert (found.kind, found.severity, found.evidence[1][:12]) == ("dense_gradient", "high", "8 such nodes")


def test_a_custom_backward_counts_against_its_own_forward():
    def calling(forward_us):
        class Custom(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                pause(forward_us)
                return x * 2

            @staticmethod
            def backward(ctx, grad):
                pause(30_000)
                return grad * 2

        return lambda: Custom.apply(leaf(4)).sum().backward()  # here

    found = assert_blames(own_report(calling(0)), "slow_custom_backward")
    assert found.recoverable_us == pytest.approx(30_000, rel=0.01)
    assert kinds(own_report(calling(20_000))) == []


@pytest.mark.slow
def test_a_product_of_zeros_and_not_its_rewrite():
    x = leaf(16, 100)

    def twice(product):
        return lambda: torch.autograd.grad(product().sum(), x, create_graph=True)

    def with_zeros():
        return (x * (x > 0.1)).cumprod(1)  # here

    assert_blames(own_report(twice(with_zeros)), "slow_product_backward")
    assert "slow_product_backward" not in kinds(own_report(twice(lambda: x.log().cumsum(1).exp())))


@pytest.mark.slow
def test_gradients_that_nothing_uses_and_not_those_applied_by_hand():
    body, head, batch = nn.Sequential(*(nn.Linear(256, 256) for _ in range(6))), nn.Linear(256, 2), torch.rand(128, 256)

    def loss():
        features = body(batch)  # here
        return head(features).sum()

    def by_hand():
        step()
        for parameter in body.parameters():
            parameter.data -= 1e-4 * parameter.grad
        body.zero_grad()

    step = trained(head.parameters(), loss)
    assert "12 tensors" in assert_blames(own_report(step), "unused_gradients").evidence[0]
    assert "unused_gradients" in alarms(stock_report(step, record_shapes=True))
    # The first layer has the shapes of the others, and is trained through them. The head is in an idle optimizer.
    assert (
        "10 tensors"
        in row(own_report(trained(body[0].parameters(), loss)).findings, kind="unused_gradients").evidence[0]
    )
    body.zero_grad()
    assert "unused_gradients" not in kinds(own_report(by_hand))
    everything = trained([*body.parameters(), *head.parameters()], loss)
    assert "unused_gradients" not in [
        *kinds(own_report(everything)),
        *kinds(stock_report(everything, record_shapes=True)),
    ]


@pytest.mark.slow
def test_a_graph_that_is_carried_on_and_not_inputs_that_get_longer():
    weight, state, lengths = leaf(8, 8), [torch.zeros(8)], itertools.count(1)

    def carrying():
        state[0] = torch.tanh(state[0] @ weight)  # here
        state[0].sum().backward(retain_graph=True)

    def lengthening():
        sum((weight * 2).sum() for _ in range(next(lengths))).backward()

    assert_blames(own_report(carrying), "growing_graph")
    assert "growing_graph" in alarms(stock_report(carrying))
    assert "growing_graph" not in kinds(own_report(lengthening))


@pytest.mark.slow
def test_recomputation_is_a_note_unless_it_repeats():
    x = leaf(192, 192)

    def nested(x, depth):
        return checkpoint(nested, x, depth - 1, use_reentrant=True) * 1 if depth else (x @ x).tanh() @ x

    once, often = (own_report(lambda depth=depth: nested(x, depth).sum().backward()) for depth in (1, 6))
    assert (kinds(once), alarms(once), once.diagnosis.verdict) == (["costly_recomputation"], [], "healthy")
    assert alarms(often) == ["costly_recomputation"]
    assert "costly_recomputation" not in kinds(own_report(lambda: nested(x, 0).sum().backward()))


@pytest.mark.slow
def test_memory_that_is_kept_and_not_memory_that_is_replaced():
    x, history = leaf(512, 1024), []

    def keeping(most):
        def step():
            out = x * 2
            out.sum().backward()
            history[:] = [*history, out.detach()][-most:]  # here

        return step

    assert "2.00 MiB" in assert_blames(own_report(keeping(100)), "growing_memory").evidence[0]
    assert "growing_memory" not in kinds(own_report(keeping(1)))


def test_a_slow_loader_is_named_at_its_line():
    x, batches = leaf(4), iter(DataLoader(range(100), collate_fn=lambda _: pause(30_000)))

    def step():
        next(batches)  # here
        x.sum().backward()

    report = own_report(step)
    assert "no workers" in assert_blames(report, "data_loading").evidence[1]
    assert kinds(report) == ["data_loading"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_workers_that_fall_behind_show_once_their_queue_is_empty():
    x, batches = leaf(4), iter(DataLoader(range(200), num_workers=4, prefetch_factor=3))
    recording = own_recording(lambda: (x + next(batches)).sum().backward())
    assert recording.loading.wait_us > 0
    # The profiled steps find their batches ready. Only the long stretch after them waits.
    recording.loading = replace(recording.loading, step_us=25_000, wait_us=24_000)
    (found,) = report_of(recording).findings
    assert (found.kind, found.severity, found.recoverable_us) == ("data_loading", "high", 24_000)
    assert "4 workers' queue had run out" in found.evidence[0]


def test_the_wait_for_workers_is_averaged_only_after_the_prefetched_batches():
    timer = LoaderTimer()
    timer.workers, timer.prefetched_batches = 4, 12
    stage = LoaderStage(timer, length := LoaderStage.length(timer))
    stage.begin()
    for step in range(length):
        # Once the queue is empty, the four workers deliver together every 100 ms.
        timer.waited_ns += 100_000_000 * (step >= 12 and step % 4 == 0)
        stage.step_ended()
    stage.end()
    assert (stage.result.steps, stage.result.wait_us) == (8, 25_000)


def test_a_pause_is_data_loading_only_in_a_function_that_makes_the_batch():
    x = leaf(4)

    def slowly(make):
        pause(30_000)  # here
        return make and torch.tensor([1.0])

    def logging():
        x.sum().backward()
        slowly(False)

    assert_blames(own_report(lambda: (slowly(True) * x).sum().backward()), "data_loading")
    assert_blames(report := own_report(logging), "python_time")
    assert kinds(report) == ["python_time"]
