"""What models and trainers from libraries do: tied tables, and closures that run once."""

import pytest
import torch
from torch import nn

import backspan
from support.reports import assert_adds_up, kinds, row


def report_of(step, path):
    with backspan.profile(path, warmup=1, baseline=0, steps=3, detail=1) as profile:
        while not profile.path:
            step()
            profile.step()
    assert_adds_up(report := profile.report())
    return report


@pytest.mark.parametrize(("tied", "sparse"), [(True, False), (True, True), (False, False)])
def test_a_tied_table_and_not_a_sparse_one_or_an_output_layer_of_the_same_shape(tmp_path, tied, sparse):
    table, head = nn.Embedding(62_500, 64, sparse=sparse), nn.Linear(64, 62_500, bias=False)
    if tied:
        head.weight = table.weight

    def step():
        table.weight.grad = head.weight.grad = None
        vectors = table(torch.tensor([3]))
        head(vectors).sum().backward()

    report = report_of(step, tmp_path / "run")
    assert ("tied_table" in kinds(report)) == (tied and not sparse)
    if tied and not sparse:
        assert row(report.findings, kind="tied_table").source == "vectors = table(torch.tensor([3]))"
    assert not head.weight.grad.is_sparse


@pytest.mark.parametrize(("kind", "earlier", "batches"), [(torch.optim.SGD, 2, 3), (torch.optim.LBFGS, 0, None)])
def test_a_closure_is_a_micro_batch_unless_it_runs_again(tmp_path, kind, earlier, batches):
    weights = torch.rand(4, requires_grad=True)
    optimizer = kind([weights], lr=1e-4)

    def closure():
        (loss := weights.square().sum()).backward()
        return loss

    def step():
        optimizer.zero_grad()
        for _ in range(earlier):
            closure()
        optimizer.step(closure)

    assert report_of(step, tmp_path / "run").gradient.micro_batches == batches
