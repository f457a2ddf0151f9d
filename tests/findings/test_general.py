"""Faults that no rule names, beside healthy code that looks like them."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from support.modelled import own_recording, own_report, report_of
from support.reports import alarms, kinds, row
from support.rewrites import assert_rewrite_agrees, finding_in

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_heap")]


def leaf(*shape):
    return torch.rand(shape, requires_grad=True)


def training(extra):
    """Return the step of a small model, whose loss has the term `extra(output)`."""
    model, x = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64)), torch.rand(128, 64)

    def step():
        z = model(x)
        (z.mean() + extra(z)).backward()

    return step


def test_a_broadcast_is_blamed_at_the_line_that_builds_it_with_the_lines_that_reduce_it():
    centres = leaf(100, 64)

    def distances(z):
        pairs = z[:, None] - centres
        return pairs.square().sum(-1).mean()

    report = own_report(training(distances))
    (found,) = report.findings
    assert (found.kind, found.severity, found.source) == ("large_temporary", "high", "pairs = z[:, None] - centres")
    assert "819,200 elements" in found.evidence[0]
    assert f":{found.line + 1} " in found.evidence[2]
    assert found.recoverable_us < sum(one.total_us for one in report.lines if one.function.endswith("distances"))
    assert_rewrite_agrees(found, "out", [centres], a=centres, b=centres[:3].detach())


_W, _V, _A, _B, _INDEX = leaf(2000, 64), leaf(1024), leaf(1024, 4), leaf(4, 1024), torch.randint(2000, (512,))
_M, _Q = leaf(64, 64), leaf(2, 512, 8)
_X = torch.rand(8, 1024)
TEMPORARIES = {
    "one-hot": (lambda z: (F.one_hot(_INDEX, 2000).float() @ _W).mean(), {"index": _INDEX, "w": _W}),
    "diagonal": (lambda z: (torch.diag(_V) @ z.view(1024, 8)).mean(), {"v": _V, "x": _X.T}),
    "order": (lambda z: (z.view(8, 1024) @ (_A @ _B)).mean(), {"x": _X, "a": _A, "b": _B}),
    "copies": (lambda z: torch.bmm(z[:, None], _M.repeat(128, 1, 1)).mean(), {"x": torch.rand(3, 2, 64), "w": _M}),
    "attention": (lambda z: ((_Q @ _Q.mT).softmax(-1) @ _Q).mean(), dict.fromkeys("qkv", _Q)),
}


@pytest.mark.parametrize("name", TEMPORARIES)
def test_each_kind_of_temporary_has_its_own_cure(name):
    extra, names = TEMPORARIES[name]
    found = finding_in(training(extra), "large_temporary")
    assert f'"{name}"' in found.source
    assert_rewrite_agrees(found, "out", **names)


def test_activations_are_no_temporaries():
    first, second, points = leaf(2, 512), leaf(512, 1), torch.rand(2048, 2)
    table, labels, conv = leaf(4000, 64), torch.randint(4000, (128,)), nn.Conv2d(4, 4, 3, stride=4)
    for extra in (
        lambda z: ((points @ first).tanh() @ second).mean(),
        lambda z: F.cross_entropy(z[:, :8] @ table[:, :8].T, labels),
        lambda z: conv(F.pad(z.view(2, 4, 32, 32), (100,) * 4)).mean(),
    ):
        assert "large_temporary" not in kinds(own_report(training(extra)))


def test_an_op_far_below_the_rate_is_found_and_not_when_the_whole_machine_is_slow():
    weight = leaf(8, 64, 64)
    step = training(lambda z: torch.bmm(z.view(8, 16, 64), weight).mean())
    found = row(own_report(step, extra_us={"aten::bmm": 3000}).findings, kind="slow_op")
    assert (found.severity, "torch.bmm" in found.source) == ("high", True)
    assert "(8×16×64), (8×64×64)" in found.advice
    assert "times the" in found.evidence[1]
    assert kinds(own_report(step)) == []
    assert kinds(own_report(step, extra_us={"aten::bmm": 600, "aten::mm": 800, "aten::addmm": 800})) == []


def test_an_op_with_no_model_is_an_alarm_only_if_a_cheaper_form_is_known():
    matrix = torch.eye(64, requires_grad=True)
    slow = {"aten::linalg_inv_ex": 5000, "aten::linalg_cholesky_ex": 5000}
    found = row(own_report(training(lambda z: (z @ matrix.inverse()).mean()), extra_us=slow).findings, kind="slow_op")
    assert (found.severity, "solve" in found.after) == ("high", True)
    report = own_report(
        training(lambda z: torch.linalg.cholesky(z[:40] @ z[:40].T + torch.eye(40)).sum()), extra_us=slow
    )
    assert (kinds(report), alarms(report)) == (["slow_op"], [])


def test_a_loop_of_small_ops_is_found_and_a_stack_of_layers_is_not():
    rows = list(torch.rand(60, 64))

    def looped(z):
        total = 0
        for one in rows:
            total = total + F.normalize(one, dim=0).max()
        return total

    found = finding_in(training(looped), "many_small_ops")
    assert "F.normalize" in found.source
    stack = nn.Sequential(*(nn.Linear(8, 8) for _ in range(60)))
    assert "many_small_ops" not in kinds(own_report(training(lambda z: stack(z[:2, :8]).mean())))


def test_work_without_a_gradient_is_found_but_not_a_target_network_or_inference():
    data, target = torch.rand(20_000, 64), nn.Linear(64, 64).requires_grad_(False)

    def normalised(z):
        scaled = (data - 0.5) * 2
        return (z * scaled[:128]).mean()

    assert finding_in(training(normalised), "work_without_gradient").source.startswith("scaled =")
    evaluated = finding_in(training(lambda z: target(data).mean()), "work_without_gradient")
    assert "evaluation" in evaluated.advice
    assert kinds(own_report(training(lambda z: target(data[:128]).mean()))) == []
    assert "work_without_gradient" not in kinds(own_report(lambda: target(data)))


def test_fp64_is_found():
    weight = torch.rand(64, 1024, dtype=torch.float64, requires_grad=True)
    assert "fp64" in finding_in(training(lambda z: (z.double() @ weight).mean()), "double_precision").advice


def test_copies_that_outweigh_the_model_are_found():
    queue = torch.rand(8000, 64)

    def pushed(z):
        longer = torch.cat([queue, z]).clone()
        return longer[-256:].mean()

    found = finding_in(training(pushed), "memory_passes")
    assert (found.source.startswith("longer ="), "copying" in found.advice) == (True, True)


def test_a_named_cause_replaces_the_general_finding():
    table = leaf(400, 256)

    def sliced(z):
        return sum(table[index].sum() for index in range(400))

    assert set(kinds(own_report(training(sliced)))) == {"scalar_graph", "slice_in_loop"}


def test_page_faults_under_the_profiler_neither_hide_a_fault_nor_make_an_op_slow():
    table = leaf(400, 256)

    def sliced(z):
        return sum(table[index].sum() for index in range(400)) + z.sin().sum()

    calm_us = own_report(training(sliced)).steps.mean_us
    recording = own_recording(
        training(sliced), extra_us={"aten::sin": 3 * calm_us, "aten::select_backward": calm_us / 100}
    )
    recording.unprofiled_us, recording.page_fault_bytes = [calm_us], 2**30
    found = alarms(report_of(recording))
    assert ("slice_in_loop" in found, "slow_op" in found) == (True, False)


def test_work_on_the_weights_alone_is_found_unless_the_batch_has_their_shape():
    weight = leaf(192, 192)

    def penalty(z):
        return (weight.T @ weight).sum()

    found = finding_in(training(penalty), "weight_only_work")
    assert "weight.T @ weight" in found.source
    assert_rewrite_agrees(found, "out", x=torch.rand(3, 8), w=leaf(8, 8), a=leaf(8, 2), b=leaf(2, 8))
    square = torch.rand(192, 192)
    assert kinds(own_report(training(lambda z: F.linear(square, weight).sum()))) == []


def test_a_covariance_of_the_batch_that_has_a_weights_shape_is_no_weight():
    project = nn.Linear(64, 192)

    def whitening(z):
        features = project(z)
        covariance = features.T @ features
        for _ in range(4):
            covariance = covariance @ covariance / 100
        return covariance.sum()

    assert "weight_only_work" not in kinds(own_report(training(whitening)))


def test_a_parametrization_that_each_call_computes_again():
    layer = nn.Linear(96, 96, bias=False)
    nn.utils.parametrize.register_parametrization(layer, "weight", _Squared())

    def unrolled(z):
        h = z[:2, :48].repeat(1, 2)
        for _ in range(8):
            h = layer(h)
        return h.mean()

    found = finding_in(training(unrolled), "weight_only_work")
    assert "8 times a step" in found.advice
    assert_rewrite_agrees(found, "h", layer=layer, h=torch.rand(2, 96), frames=torch.rand(3, 2, 96))


class _Squared(nn.Module):
    def forward(self, weight):
        return weight @ weight


def test_a_hand_written_line_that_outweighs_the_layers_is_not_called_healthy():
    weight = leaf(64, 1000)
    diagnosis = own_report(training(lambda z: (z @ weight)[0, 0])).diagnosis
    assert (diagnosis.verdict, "hand-written line" in diagnosis.summary) == ("unknown", True)


def test_logits_of_positions_that_the_loss_ignores():
    embed, head, words = nn.Embedding(5000, 16), nn.Linear(16, 5000), torch.randint(5000, (8, 32))

    def masked_model(labels):
        return lambda: F.cross_entropy(head(embed(words)).flatten(0, 1), labels.flatten()).backward()

    assert "75% of" in finding_in(masked_model(words.where(torch.arange(32) % 4 == 1, -100)), "large_logits").advice
    assert alarms(own_report(masked_model(words))) == []


def test_a_flattened_batch_that_has_a_weights_shape_is_no_weight():
    weight, batch = leaf(192, 192), torch.rand(24, 8, 192)
    assert "weight_only_work" not in kinds(own_report(training(lambda z: (batch.flatten(0, 1) @ weight)[0, 0])))


def test_similarities_that_are_all_used_are_no_temporary():
    codes = leaf(1024, 8)
    assert "large_temporary" not in kinds(own_report(training(lambda z: (codes @ codes.T).logsumexp(1).mean())))


def _masked_info_nce(codes):
    scores = (codes @ codes.T / 0.1).masked_fill(torch.eye(len(codes), dtype=torch.bool), -torch.inf)
    return F.cross_entropy(scores, torch.arange(len(codes)).roll(1))


def _written_out_info_nce(codes):
    scores = (codes @ codes.T / 100).exp() * (1 - torch.eye(len(codes)))
    return -(scores.diagonal(1) / scores.sum(1)[1:]).log().mean()


@pytest.mark.parametrize("loss", [_masked_info_nce, _written_out_info_nce])
def test_a_contrastive_loss_is_no_needless_pass_over_memory(loss):
    assert alarms(own_report(training(lambda z: loss(z.view(1024, 8))))) == []


def test_a_sort_is_blamed_only_if_a_part_of_it_is_kept():
    slow = {"aten::sort": 3000}
    assert "topk" in row(own_report(training(lambda z: z.sort().values[:, :3].sum()), extra_us=slow).findings).advice
    assert kinds(own_report(training(lambda z: z.sort().values.cumsum(1).sum()), extra_us=slow)) == []


def test_pythons_sum_over_a_tensor_gets_the_tensors_own_method():
    hits = torch.rand(400)
    found = finding_in(training(lambda z: sum(hits)), "many_small_ops")
    assert_rewrite_agrees(found, "total", x=hits)
    assert found.after == "total = x.sum(0)"


def test_a_search_and_a_lookup_in_code_with_no_model_are_not_slow_ops():
    knots, points, heights = torch.linspace(0, 1, 64), torch.rand(20_000), leaf(64)

    def interpolate():
        heights[torch.searchsorted(knots, points)].sum().backward()

    assert kinds(own_report(interpolate, extra_us={"aten::searchsorted": 2000, "aten::index": 2000})) == []
