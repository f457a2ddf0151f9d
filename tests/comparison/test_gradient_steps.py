"""The fingerprint holds what the optimizer trains, however the step gets there."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional
from torch.nn.utils import clip_grad_norm_

import backspan
from backspan.capture.autograd import graph_survey
from backspan.capture.autograd.gradient_reader import GradientReader
from backspan.comparison.gradients import compare_gradients

pytestmark = pytest.mark.slow
WEIGHTS = {"net.0.weight", "net.0.bias", "net.2.weight", "net.2.bias"}


@pytest.fixture
def record(tmp_path):
    def run(train, *args, seed=0, **kwargs):
        torch.manual_seed(0)
        with backspan.profile(tmp_path / "run.backspan") as profile:
            train(*args, **kwargs)
        report = profile.report()
        report.provenance.seed = seed
        return report

    return run


def make():
    net = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
    return net, torch.linspace(0, 3, 40)[:, None]


def names(report):
    return {one.name for one in report.fingerprint.tensors}


def pinn(parts, *, is_wrong=False):
    net, points = make()
    optimizer = torch.optim.SGD(net.parameters())

    def residual(x):
        x = x.clone().requires_grad_()
        u = net(x)
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (bend,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        return (bend.detach() if is_wrong else bend) + u

    torch.cat([residual(part) for part in points.chunk(parts)]).square().mean().backward()
    optimizer.step()


def test_a_pinn_is_judged_by_its_weights_after_eighty_inner_gradients(record):
    base = record(pinn, 40)
    assert names(base) == WEIGHTS
    assert compare_gradients(base, record(pinn, 1)).verdict == "match"
    assert compare_gradients(base, record(pinn, 1, is_wrong=True)).verdict == "differ"


def test_maml_is_judged_by_its_outer_gradient(record):
    def maml(*, is_second_order):
        net, points = make()
        optimizer = torch.optim.SGD(net.parameters())
        fast = dict(net.named_parameters())
        inner = functional_call(net, fast, points).square().mean()
        steps = torch.autograd.grad(inner, list(fast.values()), create_graph=is_second_order)
        fast = {name: one - 0.05 * step for (name, one), step in zip(fast.items(), steps, strict=True)}
        functional_call(net, fast, points).abs().mean().backward()
        optimizer.step()

    assert compare_gradients(*(record(maml, is_second_order=it) for it in (True, False))).verdict == "differ"


def train(how, factor=1.0):
    net, points = make()
    optimizer = torch.optim.LBFGS(net.parameters()) if how == "closure" else torch.optim.SGD(net.parameters())
    if how in ("foreach", "fused"):
        optimizer = torch.optim.SGD(net.parameters(), momentum=0.9, nesterov=True, **{how: True})

    def loss(x=points, weights=None):
        return factor * (functional_call(net, weights, x) if weights else net(x)).square().mean()

    def closure():
        optimizer.zero_grad()
        (value := loss()).backward()
        return value

    if how == "closure":
        optimizer.step(closure)
        return
    if how in ("scaler", "fused"):
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(loss()).backward()
        if how == "scaler":
            scaler.unscale_(optimizer)
            clip_grad_norm_(net.parameters(), 0.01)
        scaler.step(optimizer)
        return
    if how == "func":
        weights = {name: one.detach() for name, one in net.named_parameters()}
        each = vmap(grad(lambda weights, x: loss(x, weights)), (None, 0))(weights, points)
        for name, one in net.named_parameters():
            one.grad = each[name].mean(0)
    elif how == "divided":
        for part in points.chunk(40):
            loss(part).backward()
        for one in net.parameters():
            one.grad.data /= 40
    else:
        if how == "attacked":
            torch.autograd.grad(loss(moved := points.clone().requires_grad_()), moved)
        closure()
    if how == "clipped":
        clip_grad_norm_(net.parameters(), 0.01)
    optimizer.step()


@pytest.mark.parametrize("how", ["closure", "scaler", "fused", "foreach", "func", "divided", "clipped", "attacked"])
def test_every_way_to_the_same_gradient_matches(record, how):
    base, new = record(train, "plain"), record(train, how)
    assert (compare_gradients(base, new).verdict, names(new)) == ("match", WEIGHTS)


@pytest.mark.parametrize("how", ["closure", "scaler", "func", "divided", "clipped"])
def test_an_error_of_scale_differs_on_every_way(record, how):
    assert compare_gradients(record(train, "plain"), record(train, how, 1.1)).verdict == "differ"


def test_torch_func_needs_no_optimizer(record):
    def descend(power):
        params = {"slope": torch.randn(3)}
        grad(lambda params: params["slope"].pow(power).sum())(params)

    check = compare_gradients(record(descend, 2), record(descend, 4))
    assert [one.name for one in check.differing] == ["params['slope']"]


def test_tensors_are_named_as_the_program_reaches_them(record):
    class Trainer:
        def __init__(self):
            self.net, self.gain = nn.Linear(1, 1, bias=False), torch.ones(1, requires_grad=True)

    def work():
        trainer, layers = Trainer(), [nn.Linear(1, 1, bias=False)]
        for layer in layers:
            optimizer = torch.optim.SGD([trainer.net.weight, trainer.gain, layer.weight, nn.Parameter(torch.ones(1))])
        layers[0](trainer.net(trainer.gain)).sum().backward()
        optimizer.step()

    unnamed = "optimizer.param_groups[0]['params'][3]"
    assert names(record(work)) == {"trainer.net.weight", "trainer.gain", "layers[0].weight", unnamed}


class Branches(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change
        self.stem, self.left, self.right = (nn.Conv2d(4, 4, 1) for _ in range(3))

    def forward(self, x):
        hidden = self.stem(x)
        hidden = hidden.sigmoid() if "activation" in self.change else hidden.tanh()
        if "gradient" in self.change:
            hidden.register_hook(lambda gradient: gradient * 0.9)
        if "layout" in self.change:
            hidden = hidden.contiguous(memory_format=torch.channels_last)

        def noisy(value):
            if "added" in self.change:
                return value + torch.randn_like(value)
            if "loop" in self.change:
                return torch.stack([functional.dropout(row) for row in value.unbind(1)], 1)
            return functional.dropout(value)

        layers = (self.right, self.left) if "swap" in self.change else (self.left, self.right)
        return sum(layer(noisy(hidden)) for layer in layers)


def with_noise(*change):
    net = Branches(change)
    if "zeros" in change:
        for layer in (net.left, net.right):
            nn.init.zeros_(layer.weight)
    optimizer = torch.optim.SGD(net.parameters())
    functional.mse_loss(net(torch.randn(6, 4, 5, 5)), torch.ones(6, 4, 5, 5)).backward()
    optimizer.step()


@pytest.mark.parametrize("setting", ["dropout", "zeros", "added"])
@pytest.mark.parametrize("change", ["swap", "layout"])
def test_noise_that_moved_is_unknown(record, setting, change):
    check = compare_gradients(record(with_noise, setting), record(with_noise, setting, change))
    assert (check.verdict, "random numbers" in check.reason) == ("unknown", True)


def test_a_batched_loop_of_dropouts_is_unknown(record):
    check = compare_gradients(record(with_noise, "loop"), record(with_noise))
    assert (check.verdict, "random numbers" in check.reason) == ("unknown", True)


@pytest.mark.parametrize(
    ("setting", "change"),
    [("dropout", "activation"), ("dropout", "gradient"), ("zeros", "activation"), ("added", "gradient")],
)
def test_a_real_error_differs_in_spite_of_noise_and_a_random_batch(record, setting, change):
    assert compare_gradients(record(with_noise, setting), record(with_noise, setting, change)).verdict == "differ"


def test_a_script_with_no_module_tells_moved_noise_from_an_error_on_random_batches(record):
    def simulate(*, is_batched):
        rate = torch.rand(16, requires_grad=True)
        optimizer = torch.optim.SGD([rate])
        for _ in range(2):
            state = rate
            for kick in torch.randn(16, 16).T if is_batched else [torch.randn(16) for _ in range(16)]:
                state = state.sin() + kick
            del kick
            state.square().sum().backward()
            optimizer.step()

    def fit(power):
        weight = torch.rand(16, requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        for _ in range(2):
            (torch.randn(4, 16) @ weight).pow(power).sum().backward()
            optimizer.step()

    check = compare_gradients(*(record(simulate, is_batched=it) for it in (False, True)))
    assert (check.verdict, "random numbers" in check.reason) == ("unknown", True)
    assert compare_gradients(record(fit, 2), record(fit, 4)).verdict == "differ"


@pytest.mark.parametrize("has_module", [True, False])
@pytest.mark.parametrize("change", [{"inputs": 1}, {"labels": 1}, {"size": 8}], ids=str)
def test_a_batch_from_another_generator_is_unknown(record, has_module, change):
    def work(inputs=0, labels=0, size=16):
        net = nn.Linear(1, 1)
        optimizer = torch.optim.SGD(net.parameters())
        x, y = (torch.rand(size, 1, generator=torch.Generator().manual_seed(seed)) for seed in (inputs, labels))
        ((net(x) if has_module else x * net.weight + net.bias) - y).square().mean().backward()
        optimizer.step()

    check = compare_gradients(record(work), record(work, **change))
    assert (check.verdict, "different batches" in check.reason) == ("unknown", True)


def test_a_failure_to_take_the_fingerprint_is_the_reason(record, monkeypatch):
    base = record(train, "plain")
    monkeypatch.setattr(GradientReader, "entry", lambda *_: 1 / 0)
    check = compare_gradients(base, record(train, "plain"))
    assert (check.verdict, check.reason) == (
        "unknown",
        "NEW has no fingerprint, because taking it failed with ZeroDivisionError: division by zero.",
    )


def test_a_fingerprint_of_an_earlier_release_matches_only_if_whole_and_never_differs(record):
    new = record(train, "plain")
    old = copy.copy(new)
    old.fingerprint = replace(new.fingerprint, read_at=None, inputs=None, constants=None)
    assert compare_gradients(old, new).verdict == "match"
    assert "earlier release" in compare_gradients(old, record(train, "plain", 1.1)).reason
    old.fingerprint = replace(old.fingerprint, tensors=old.fingerprint.tensors[:2])
    assert [compare_gradients(*pair).verdict for pair in ((old, new), (new, old))] == ["unknown", "unknown"]


def test_a_huge_graph_is_not_walked_whole_and_its_leaves_are_still_found(record, monkeypatch):
    def chain(factor):
        first, last = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        value = first
        for _ in range(100):
            value = value.sin()
        (factor * value + last).sum().backward()

    visited = []
    monkeypatch.setattr(graph_survey, "_MOST_NODES", 20)
    monkeypatch.setattr(graph_survey, "node_input_dtypes", lambda node: visited.append(1) or [])
    base = record(chain, 1)
    assert (len(visited), names(base)) == (20, {"first", "last"})
    assert [one.name for one in compare_gradients(base, record(chain, 2)).differing] == ["first"]
