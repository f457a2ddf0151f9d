"""On real torch: time goes to the line, module, op and range that caused it."""

import pytest

from backspan.capture.steps.torch_profiler import RECORDS_ALL_THREADS
from support.commands import DELAY_US, Script
from support.reports import assert_adds_up, costliest_backward, lines_with_ops, row, times

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    script = Script(
        tmp_path_factory.mktemp("planted"),
        """
        from torch.profiler import record_function

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 4000
            def __getitem__(self, index):
                time.sleep(0.001)
                return torch.ones(16)

        class Block(nn.Module):
            def __init__(self, slow):
                super().__init__()
                self.slow, self.linear = slow, nn.Linear(16, 32)
            def forward(self, x):
                x = self.linear(x)[:, :16]  # linear
                if self.slow:
                    x = Slow.apply(x)  # slow
                return x

        frozen = nn.Linear(16, 16).requires_grad_(False)
        model = nn.Sequential(Block(False), Block(True), Block(False))
        criterion = nn.MSELoss()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for batch in torch.utils.data.DataLoader(Data(), batch_size=4):
            with record_function("whole step"):
                batch = frozen(batch)  # frozen
                with record_function('the "modèle"'):
                    output = model(batch)
                buffer = torch.zeros(3, 4, 16)  # buffer
                buffer[0] = output  # write
                buffer[1].add_(output)  # add into view
                loss = criterion(buffer, torch.ones(3, 4, 16))
                optimizer.zero_grad()
                loss.backward()  # backward
                optimizer.step()
            loss.item()  # item
        """,
    )
    return script, script.report()


def test_every_table_adds_up_to_the_step(planted):
    _, report = planted
    assert (report.clock, report.attribution, report.steps.traced) == ("host", "line", False)
    assert (report.steps.count, len(report.steps.unprofiled_us)) == (5, 5)
    assert_adds_up(report)


def test_a_delay_in_one_backward_is_charged_to_its_line(planted):
    script, report = planted
    slow = costliest_backward(report.lines)
    assert (slow.file, slow.line, slow.function) == ("train.py", script.line("slow"), "forward")
    assert slow.source == "x = Slow.apply(x)  # slow"
    assert min(slow.backward_steps_us) >= DELAY_US


def test_the_delay_is_charged_to_its_op_and_to_the_one_module_that_ran_the_line(planted):
    _, report = planted
    assert costliest_backward(report.ops).name == "Slow"
    slowest = max(report.modules, key=lambda module: module.self_backward_us)
    assert (slowest.root, slowest.path, slowest.type) == ("model", "1", "Block")
    assert row(report.modules, root="model", path="").backward_us >= slowest.backward_us >= DELAY_US


def test_module_paths_are_those_of_named_modules(planted):
    _, report = planted
    paths = [module.path for module in report.modules if module.root == "model"]
    assert paths == ["", "0", "0.linear", "1", "1.linear", "2", "2.linear"]
    assert {module.root for module in report.modules} == {"model", "frozen", "criterion"}


def test_a_range_gets_the_backward_time_of_its_ops_under_its_real_name(planted):
    _, report = planted
    inner = row(report.ranges, name='the "modèle"')
    assert (inner.within, inner.calls) == (["whole step"], 1)
    assert inner.backward_us >= DELAY_US


def test_writes_to_views_are_charged_to_their_lines_and_ops(planted):
    script, report = planted
    assert row(report.shapes, line=script.line("write"), op="aten::copy_").backward_us > 0
    assert row(report.shapes, line=script.line("add into view"), op="aten::add_").backward_us > 0
    assert report.totals.linked_share == 1


def test_ops_that_make_no_node_have_lines_too(planted):
    script, report = planted
    for comment in ("frozen", "item"):
        line = row(report.lines, line=script.line(comment))
        assert line.forward_us > 0 == line.backward_us
    assert script.line("backward") not in [line.line for line in lines_with_ops(report)]


def test_nested_ops_count_towards_the_one_that_made_the_node(planted):
    script, report = planted
    addmm = row(report.shapes, line=script.line("linear"), op="aten::addmm")
    assert (addmm.calls, addmm.shape) == (3, "(32), (4×16), (16×32)")
    assert addmm.backward_us > 0 == row(report.ops, name="aten::linear").backward_us


def test_a_line_shows_the_bytes_that_it_allocates(planted):
    script, report = planted
    assert row(report.lines, line=script.line("buffer")).allocated_bytes == 3 * 4 * 16 * 4


def test_phases_hold_their_planted_delays(planted):
    _, report = planted
    phases, rest = times(report.phases), times(report.rest)
    assert phases["data"] == rest["Data loading"] >= 4000
    assert phases["backward"] >= DELAY_US
    assert phases["optimizer"] == rest["Optimizer"] > 0
    assert report.gradient.ratio == pytest.approx(phases["backward"] / phases["forward"])
    assert report.totals.kernel_count is None


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_charges_backward_to_the_line_and_lists_recomputation_apart(tmp_path, reentrant):
    script = Script(
        tmp_path,
        f"""
        from torch.utils.checkpoint import checkpoint
        def block(x):
            x = Slow.apply(x.sin())  # slow
            return x.cos()
        weights = torch.ones(8, requires_grad=True)
        for _ in range(50):
            checkpoint(block, weights * 2, use_reentrant={reentrant}).sum().backward()
        """,
    )
    report = script.report()
    assert costliest_backward(report.lines).line == script.line("slow")
    assert times(report.rest)["Recomputation"] > 0
    assert not report.steps.traced
    assert_adds_up(report)


@pytest.mark.parametrize("reentrant", [False, True])
def test_the_python_between_recomputed_ops_is_not_the_cost_of_the_node_that_asked_for_them(tmp_path, reentrant):
    script = Script(
        tmp_path,
        f"""
        from torch.utils.checkpoint import checkpoint
        def block(x):
            x = x.sin()
            time.sleep({DELAY_US / 1e6})
            return x.exp().cos()
        weights = torch.ones(8, requires_grad=True)
        for _ in range(50):
            checkpoint(block, weights * 2, use_reentrant={reentrant}).sum().backward()
        """,
    )
    report = script.report()
    assert times(report.rest)["Recomputation"] >= DELAY_US
    assert costliest_backward(report.lines).backward_us < times(report.rest)["Recomputation"]
    assert_adds_up(report)


def test_a_checkpoints_setting_up_is_recomputation_and_a_custom_functions_own_python_is_not(tmp_path):
    script = Script(
        tmp_path,
        f"""
        from torch.utils.checkpoint import checkpoint
        class Outside(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.clone()
            @staticmethod
            def backward(ctx, gradient):
                (x,) = ctx.saved_tensors
                time.sleep({DELAY_US / 1e6})
                return gradient
        def slow_to_start(x):
            time.sleep({DELAY_US / 1e6})
            return x.sin().cos()
        def custom(x):
            return Outside.apply(x.sin())  # custom
        weights = torch.ones(8, requires_grad=True)
        for _ in range(50):
            x = checkpoint(slow_to_start, weights * 2, use_reentrant=False)
            checkpoint(custom, x, use_reentrant=False).sum().backward()
        """,
    )
    report = script.report()
    assert times(report.rest)["Recomputation"] >= DELAY_US
    assert row(report.lines, line=script.line("custom")).backward_us >= DELAY_US
    assert_adds_up(report)


def test_a_second_order_gradient_is_charged_to_the_line_that_built_it(tmp_path):
    script = Script(
        tmp_path,
        """
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        for _ in range(50):
            x = torch.ones(2, 4, requires_grad=True)
            (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)  # first order
            slope.square().sum().backward()
        """,
    )
    report = script.report()
    assert row(report.shapes, line=script.line("first order"), op="aten::tanh_backward").backward_us > 0
    assert "Recomputation" not in times(report.rest)
    assert report.totals.linked_share == 1
    assert_adds_up(report)


def test_a_torchscript_graph_and_an_op_on_lists_are_charged_to_their_own_lines(tmp_path):
    script = Script(
        tmp_path,
        """
        @torch.jit.script
        def product(a):
            return (a @ a).tanh() * 2 + 1
        big, small = torch.ones(300, 300, requires_grad=True), torch.ones(2, requires_grad=True)
        for _ in range(50):
            parts = torch._foreach_sin([small, small * 2])
            out = product(big)  # scripted
            (out.sum() + sum(parts).sum()).backward()
        """,
    )
    report = script.report()
    assert costliest_backward(report.lines).line == script.line("scripted")
    assert report.totals.linked_share == 1


def test_a_forward_pass_on_another_thread_is_not_mistaken_for_this_ones(tmp_path):
    script = Script(
        tmp_path,
        """
        from concurrent.futures import ThreadPoolExecutor
        weights, pool = torch.ones(4, requires_grad=True), ThreadPoolExecutor(1)
        for _ in range(50):
            out = pool.submit(Slow.apply, weights).result()  # handed over
            out.sum().backward()
        """,
    )
    report = script.report()
    if RECORDS_ALL_THREADS:
        assert min(row(report.lines, line=script.line("handed over")).backward_steps_us) >= DELAY_US
    else:
        assert min(row(report.rest, name="Backward with no recorded forward op").steps_us) >= DELAY_US


def test_nodes_kept_from_steps_before_the_recording_keep_their_line(tmp_path):
    script = Script(
        tmp_path,
        """
        rate, state = torch.ones(4, requires_grad=True), torch.ones(4)
        for _ in range(50):
            state = torch.tanh(state * rate)  # carried
            state.sum().backward(retain_graph=True)
        """,
    )
    report = script.report()
    assert report.totals.linked_share == 1
    assert costliest_backward(report.lines).line == script.line("carried")


def test_steps_that_run_the_same_ops_on_different_lines_are_not_confused(tmp_path):
    script = Script(
        tmp_path,
        """
        weights = torch.ones(4, requires_grad=True)
        for step in range(50):
            if step % 2:
                out = Slow.apply(weights)  # odd
            else:
                out = Slow.apply(weights)  # even
            out.sum().backward()
        """,
    )
    report = script.report()
    assert report.steps.traced
    assert any("different ops" in warning for warning in report.warnings)
    for comment in ("odd", "even"):
        assert sorted(us >= DELAY_US for us in row(report.lines, line=script.line(comment)).backward_steps_us) == [
            False,
            True,
        ]
    assert_adds_up(report)


def test_shapes_that_vary_are_unknown_and_occasional_logging_does_not_break_alignment(tmp_path):
    script = Script(
        tmp_path,
        """
        weights = torch.ones(4, requires_grad=True)
        for step in range(50):
            loss = Slow.apply(torch.ones(step + 1, 4) * weights).sum()  # slow
            loss.backward()
            if step % 3 == 0:
                loss.item()
        """,
    )
    report = script.report()
    assert not report.steps.traced
    assert row(report.shapes, line=script.line("slow"), op="Slow").shape is None
