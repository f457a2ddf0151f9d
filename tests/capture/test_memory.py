"""On real torch: memory and arithmetic by line."""

import pytest

from support.commands import Script
from support.reports import assert_adds_up, row

BLOCK = 64 * 32 * 4


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    script = Script(
        tmp_path_factory.mktemp("memory"),
        """
        from torch.utils.checkpoint import checkpoint

        class Keeps(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x + 1)
                ctx.other = x + 2
                return x + 3

            @staticmethod
            def backward(ctx, grad):
                return grad

        def block(x):
            return x.sin().cos().exp()  # checkpointed

        model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32).requires_grad_(False))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        while True:
            x = model(torch.ones(64, 32))  # model
            x = x.tanh()  # first to save
            x = x[:8].sin().sum() + x.t().cos().t()  # views of the same
            x = Keeps.apply(x)  # custom
            x = checkpoint(block, x, use_reentrant=False)
            x = x + 1  # nothing
            x[0] *= x[1].clone()  # hidden
            scratch = torch.empty(1000, 1000)  # scratch
            del scratch
            x.sum().backward()
            optimizer.step()
        """,
    )
    return script, script.report()


def test_saved_bytes_go_to_the_first_line_that_saves_a_storage_and_leave_out_parameters(planted):
    script, report = planted
    expected = {
        "model": BLOCK,
        "first to save": BLOCK,
        "views of the same": 0,
        "custom": 2 * BLOCK,
        "checkpointed": BLOCK,
        "nothing": 0,
        "hidden": None,
    }
    assert {name: row(report.lines, line=script.line(name)).saved_bytes for name in expected} == expected
    assert report.memory[0].saved_bytes == 5 * BLOCK
    assert report.memory[0].hiding_nodes > 0


def test_the_peak_names_its_line(planted):
    script, report = planted
    alive = report.memory[0].at_peak
    assert (alive.lines[0].line, alive.lines[0].bytes) == (script.line("scratch"), 4_000_000)
    assert row(alive.lines, line=script.line("first to save")).bytes == BLOCK
    assert_adds_up(report)


def test_flops_have_their_line(planted):
    script, report = planted
    (product,) = report.flop_ops
    # Two layers forward; the first's weight and the second's input backward.
    assert (product.line, product.forward.flops, product.backward.flops) == (script.line("model"), 2**18, 2**18)
