"""The rules about gradients, on real captures. Each fault takes most of its step, so no timing is close."""

import gc
import inspect
import itertools
import time

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import backspan
from support.reports import alarms, assert_adds_up, kinds, row


@pytest.fixture(autouse=True)
def quick():
    """A capture goes over all objects that are not frozen."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()
    yield
    torch.set_num_threads(before)


@pytest.fixture
def own(tmp_path):
    def capture(step):
        with backspan.profile(tmp_path / "run.backspan", warmup=1, baseline=3, steps=3) as profile:
            while not profile.path:
                step()
                profile.step()
        assert_adds_up(report := profile.report())
        return report

    return capture


def stock(step, **flags):
    with torch.profiler.profile(schedule=torch.profiler.schedule(wait=1, warmup=1, active=3), **flags) as profiler:
        for _ in range(5):
            step()
            profiler.step()
    assert_adds_up(report := backspan.report(profiler))
    return report


def assert_blames(report, kind):
    """At the line of the calling test that ends in a comment saying `here`."""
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


def test_scalar_nodes_and_not_as_many_nodes_on_tensors(own):
    def looping(x, rounds=120):
        def step():
            state = x
            for _ in range(rounds):
                state = torch.sin(state * 0.5) + x  # here
            state.sum().backward()

        return step

    report, recurrent = own(looping(leaf(3))), nn.GRU(4, 4)
    assert "of the step's 362 backward nodes" in assert_blames(report, "scalar_graph").evidence[0]
    assert alarms(report) == ["scalar_graph"]
    assert "scalar_graph" not in kinds(own(looping(leaf(32, 64))))
    assert "scalar_graph" not in kinds(own(lambda: recurrent(torch.rand(30, 1, 4))[0].sum().backward()))
    assert "scalar_graph" in alarms(stock(looping(leaf(3)), record_shapes=True))


def test_slices_in_a_loop_and_not_unbind_or_halves(own):
    x = leaf(8, 48, 1024)

    def windows():
        parts = [x.narrow(1, at, 2) for at in range(0, 48, 2)]  # here
        sum(part.sum() for part in parts).backward()

    def halves():
        state = x[:2]
        for _ in range(8):
            state = torch.cat([state[..., 512:], state[..., :512]], -1)
        state.sum().backward()

    assert "8×48×1024" in assert_blames(own(windows), "slice_in_loop").evidence[0]
    assert "slice_in_loop" not in kinds(own(lambda: sum(part.sum() for part in x.unbind(1)).backward()))
    assert "slice_in_loop" not in kinds(own(halves))
    for flags in ({}, {"record_shapes": True}):
        assert "slice_in_loop" in alarms(stock(windows, **flags))
        assert "slice_in_loop" not in kinds(stock(halves, **flags))


def test_writes_in_a_loop_and_not_writes_to_most_of_a_tensor(own):
    x = leaf(8, 1024)

    def rows():
        out = torch.zeros(200, 8, 1024)
        for at in range(40):
            out[at] = x  # here
        out.sum().backward()

    def halves():
        out = torch.zeros(2, 8, 1024)
        for at in range(20):
            out[at % 2] = x
        out.sum().backward()

    assert_blames(own(rows), "slice_write_in_loop")
    assert "slice_write_in_loop" in alarms(stock(rows))
    assert "slice_write_in_loop" not in kinds(own(halves))


def test_a_dense_gradient_and_not_a_sparse_tied_or_well_read_table(own):
    table, ids = nn.Parameter(torch.rand(62_500, 64)), torch.arange(50)

    def indexed():
        return table[ids].sum()  # here

    def tied():
        return functional.linear(functional.embedding(ids[:1], table), table).sum()

    report = own(trained([table], indexed, torch.optim.Adam))
    assert "50 rows from a 62500×64 table" in assert_blames(report, "dense_gradient").evidence[0]
    assert kinds(report) == ["dense_gradient"]
    assert "dense_gradient" in alarms(stock(trained([table], lambda: functional.embedding(ids, table).sum())))
    for loss in (
        lambda: functional.embedding(ids, table, sparse=True).sum(),
        tied,
        lambda: table[ids.repeat(200)].sum(),
    ):
        assert "dense_gradient" not in kinds(own(trained([table], loss)))


def test_small_tables_on_several_lines_add_up(own):
    tables, ids = [nn.Parameter(torch.rand(10_000, 64)) for _ in range(8)], torch.arange(50)

    def loss():
        first = sum(table[ids].sum() for table in tables[:3])
        return first + sum(table.index_select(0, ids).sum() for table in tables[3:])

    (found,) = own(trained(tables, loss)).findings
    assert (found.kind, found.severity, found.evidence[1][:12]) == ("dense_gradient", "high", "8 such nodes")


def test_a_custom_backward_counts_against_its_own_forward(own):
    def calling(forward_s):
        class Custom(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                time.sleep(forward_s)
                return x * 2

            @staticmethod
            def backward(ctx, grad):
                time.sleep(0.03)
                return grad * 2

        return lambda: Custom.apply(leaf(4)).sum().backward()  # here

    assert assert_blames(own(calling(0)), "slow_custom_backward").recoverable_us > 15_000
    assert kinds(own(calling(0.02))) == []


def test_a_product_of_zeros_and_not_its_rewrite(own):
    x = leaf(16, 100)

    def twice(product):
        return lambda: torch.autograd.grad(product().sum(), x, create_graph=True)

    def with_zeros():
        return (x * (x > 0.1)).cumprod(1)  # here

    assert_blames(own(twice(with_zeros)), "slow_product_backward")
    assert "slow_product_backward" not in kinds(own(twice(lambda: x.log().cumsum(1).exp())))


def test_gradients_that_nothing_uses_and_not_those_applied_by_hand(own):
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
    assert "12 tensors" in assert_blames(own(step), "unused_gradients").evidence[0]
    assert "unused_gradients" in alarms(stock(step, record_shapes=True))
    # The first layer has the shapes of the others, and is trained through them. The head is in an idle optimizer.
    assert "10 tensors" in row(own(trained(body[0].parameters(), loss)).findings, kind="unused_gradients").evidence[0]
    body.zero_grad()
    assert "unused_gradients" not in kinds(own(by_hand))
    everything = trained([*body.parameters(), *head.parameters()], loss)
    assert "unused_gradients" not in [*kinds(own(everything)), *kinds(stock(everything, record_shapes=True))]


def test_a_graph_that_is_carried_on_and_not_inputs_that_get_longer(own):
    weight, state, lengths = leaf(8, 8), [torch.zeros(8)], itertools.count(1)

    def carrying():
        state[0] = torch.tanh(state[0] @ weight)  # here
        state[0].sum().backward(retain_graph=True)

    def lengthening():
        sum((weight * 2).sum() for _ in range(next(lengths))).backward()

    assert_blames(own(carrying), "growing_graph")
    assert "growing_graph" in alarms(stock(carrying))
    assert "growing_graph" not in kinds(own(lengthening))


def test_recomputation_is_a_note_unless_it_repeats(own):
    x = leaf(384, 384)

    def nested(x, depth):
        return checkpoint(nested, x, depth - 1, use_reentrant=True) * 1 if depth else (x @ x).tanh() @ x

    once, often = (own(lambda depth=depth: nested(x, depth).sum().backward()) for depth in (1, 6))
    assert (kinds(once), alarms(once), once.diagnosis.verdict) == (["costly_recomputation"], [], "healthy")
    assert alarms(often) == ["costly_recomputation"]
    assert "costly_recomputation" not in kinds(own(lambda: nested(x, 0).sum().backward()))


def test_memory_that_is_kept_and_not_memory_that_is_replaced(own):
    x, history = leaf(512, 1024), []

    def keeping(most):
        def step():
            out = x * 2  # here
            out.sum().backward()
            history[:] = [*history, out.detach()][-most:]

        return step

    assert "2.00 MiB" in assert_blames(own(keeping(100)), "growing_memory").evidence[0]
    assert "growing_memory" not in kinds(own(keeping(1)))


def test_a_slow_loader_is_named_at_its_line(own):
    x, batches = leaf(4), iter(DataLoader(range(100), collate_fn=lambda _: time.sleep(0.03)))

    def step():
        next(batches)  # here
        x.sum().backward()

    report = own(step)
    assert "no workers" in assert_blames(report, "data_loading").evidence[1]
    assert kinds(report) == ["data_loading"]


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_workers_that_fall_behind_show_once_their_queue_is_empty(own):
    def collate(_):
        time.sleep(0.1)
        return 0

    x, batches = leaf(4), iter(DataLoader(range(200), num_workers=4, prefetch_factor=3, collate_fn=collate))
    time.sleep(0.4)
    (found,) = own(lambda: (x + next(batches)).sum().backward()).findings
    assert (found.kind, found.severity) == ("data_loading", "high")
    assert "4 workers' queue had run out" in found.evidence[0]


def test_a_pause_is_data_loading_only_in_a_function_that_makes_the_batch(own):
    x = leaf(4)

    def slowly(make):
        time.sleep(0.03)  # here
        return make and torch.tensor([1.0])

    def logging():
        x.sum().backward()
        slowly(False)

    assert_blames(own(lambda: (slowly(True) * x).sum().backward()), "data_loading")
    assert_blames(report := own(logging), "python_time")
    assert kinds(report) == ["python_time"]
