"""On real torch: the things that training loops do besides a forward pass, a backward pass and an update."""

import subprocess
import sys

import pytest
import torch

from backspan.analysis.attribution.build import attribute
from backspan.analysis.report import assemble_report
from backspan.capture.hooks.torch_version import require_supported_torch
from backspan.errors import InputError
from backspan.findings.diagnose import diagnose
from support.commands import DELAY_US, Script
from support.recordings import load
from support.reports import assert_adds_up, costliest_backward, kinds, row, times
from support.warm import warm_python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    script = Script(
        tmp_path_factory.mktemp("busy"),
        """
        shared, head = nn.Linear(8, 8), nn.Linear(8, 8)
        head.weight = shared.weight
        model = nn.Sequential(shared, nn.Tanh(), shared, head)
        model[1].register_forward_hook(lambda module, inputs, out: out.sin())  # forward hook
        optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.01), torch.amp.GradScaler("cpu")
        def clip(grad):
            time.sleep(0.005)
            return grad.clamp(-1, 1)
        for step in range(100):
            with torch.autocast("cpu", torch.bfloat16):
                out = model(torch.ones(2, 8))
            hooked = out.float()  # hooked
            hooked.register_hook(clip)
            loss = Slow.apply(hooked).sum() + head.bias.sum() * (float("inf") if step in (0, 1, 5, 10) else 0)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            if step == 12:
                with torch.no_grad():
                    for _ in range(20):
                        Slow.apply(model(torch.ones(2, 8))).sum().item()
        """,
    )
    return script, script.report()


def test_all_checks_run_on_a_disturbed_run_with_more_detail_steps_than_profiled_ones(busy):
    script, _ = busy
    recording = load(next(script.path.parent.glob("*.backspan")))
    attribution = attribute(recording)
    report = assemble_report(recording, attribution)
    assert len(attribution.detailed.ledger.steps) > report.steps.count
    report.steps.disturbed, report.steps.load = True, []
    diagnose(recording, attribution, report)
    assert "check_failed" not in report.warning_codes


def test_a_step_that_the_scaler_skips_is_still_a_step(busy):
    _, report = busy
    assert (row(report.ops, name="Slow").calls, report.steps.traced) == (1, False)
    assert any("skipped the optimizer in 1 of" in warning for warning in report.warnings)
    assert_adds_up(report)


def test_a_step_with_an_evaluation_is_left_out_with_a_warning(busy):
    _, report = busy
    assert report.steps.count == 4
    assert any(warning.startswith("1 of the 5 profiled steps ran many more ops") for warning in report.warnings)


def test_a_hook_that_runs_ops_is_charged_to_the_line_of_its_tensor(busy):
    script, report = busy
    assert row(report.lines, line=script.line("hooked")).backward_us >= 5000
    assert row(report.lines, line=script.line("forward hook")).backward_us > 0
    assert "Backward with no recorded forward op" not in times(report.rest)


def test_a_module_that_is_used_twice_is_one_row_and_one_that_shares_its_weight_another(busy):
    _, report = busy
    assert [module.path for module in report.modules if module.backward_us] == ["", "0", "1", "3"]


@pytest.mark.parametrize(
    "gradient",
    [
        "torch.func.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), torch.ones(8, 256))",
        "torch.autograd.grad(loss({}, torch.ones(256)), model.weight)",
    ],
)
def test_gradients_that_are_returned_have_lines_and_are_no_leak(tmp_path, gradient):
    script = Script(
        tmp_path,
        f"""
        model = nn.Linear(256, 512)
        def loss(parameters, x):
            out = torch.func.functional_call(model, parameters, x)  # call
            return out.sum()
        for _ in range(100):
            gradients = {gradient}
        """,
    )
    report = script.report()
    assert row(report.lines, line=script.line("call")).backward_us >= row(report.modules, root="model").backward_us > 0
    assert "growing_memory" not in kinds(report)
    assert any("Shapes were not recorded" in warning for warning in report.warnings) == ("vmap" in gradient)
    assert_adds_up(report)


@pytest.mark.parametrize(
    "loader",
    ["num_workers=1", pytest.param("num_workers=1, multiprocessing_context='spawn'", marks=pytest.mark.slow)],
)
def test_a_script_that_seeds_itself_has_the_same_losses_and_weights_to_the_bit(tmp_path, loader):
    script = Script(
        tmp_path,
        f"""
        import hashlib
        if __name__ == "__main__":
            torch.manual_seed(7)
            model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(0.5), nn.Linear(32, 1))
            optimizer = torch.optim.AdamW(model.parameters())
            loader = torch.utils.data.DataLoader(torch.randn(60, 8), batch_size=4, shuffle=True, {loader})
            for _ in range(2):
                for batch in loader:
                    loss = model(batch).square().mean()
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    state = repr([value.tolist() for value in model.state_dict().values()])
                    print("step", loss.item().hex(), hashlib.sha256(state.encode()).hexdigest(), flush=True)
        """,
    )
    python = sys.executable if "spawn" in loader else warm_python()
    alone = subprocess.check_output([python, script.path], text=True).splitlines()
    done = script.run("--json", "--python", python)
    captured = [line for line in done.stderr.splitlines() if line.startswith("step ")]
    assert done.returncode == 0, done.stderr
    assert 16 < len(captured) < len(alone)
    assert captured == alone[: len(captured)]


def test_the_closure_of_lbfgs_has_its_lines_and_the_rest_is_the_optimizer(tmp_path):
    script = Script(
        tmp_path,
        """
        weights = torch.ones(4, requires_grad=True)
        optimizer = torch.optim.LBFGS([weights], lr=1e-3, max_iter=2)
        def closure():
            optimizer.zero_grad()
            loss = Slow.apply(weights).pow(4).sum()  # slow
            loss.backward()
            return loss
        for _ in range(100):
            optimizer.step(closure)
        """,
    )
    report = script.report()
    assert (row(report.ops, name="Slow").calls, costliest_backward(report.lines).line) == (2, script.line("slow"))
    assert times(report.phases)["backward"] >= 2 * DELAY_US
    assert times(report.rest)["Optimizer"] > 0
    assert_adds_up(report)


def test_a_torch_that_is_too_old_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.4.0a0+f70bd71")
    require_supported_torch()
    monkeypatch.setattr(torch, "__version__", "2.3.1")
    with pytest.raises(InputError, match=r"needs torch 2\.4 or later, and .* has 2\.3\.1"):
        require_supported_torch()
