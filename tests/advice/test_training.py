"""The loaders, optimizers, compiler options and profiler options that advice names work as it says."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.optim import SGD, Adagrad, SparseAdam
from torch.profiler import profile, schedule
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from backspan.findings.rules import unfused_optimizer
from backspan.model.optimizers import FUSED_ON_HOST, HAVE_FUSED
from support.commands import backspan


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_workers_make_the_same_batches():
    loader = DataLoader(range(3), batch_size=None, collate_fn=torch.ones, num_workers=2, persistent_workers=True)
    assert [len(batch) for batch in loader] == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_whole_batches_hold_every_sample_once():
    x = torch.arange(10)
    loader = DataLoader(TensorDataset(x), 4, shuffle=True, pin_memory=True)
    for batches in ([batch.to("cpu", non_blocking=True) for (batch,) in loader], x[torch.randperm(10)].split(4)):
        assert sorted(torch.cat(batches).tolist(), key=abs) == x.tolist()


def updated(make_step):
    torch.manual_seed(0)
    model = nn.Linear(3, 3)
    step = make_step(model.parameters())
    model(torch.ones(3)).sum().backward()
    step()
    return model.weight


@pytest.mark.parametrize("name", [*HAVE_FUSED, *FUSED_ON_HOST])
def test_a_fused_optimizer_makes_the_same_update(name):
    kind = getattr(torch.optim, name)
    assert_close(
        updated(lambda some: kind(some, lr=0.1, fused=True).step), updated(lambda some: kind(some, lr=0.1).step)
    )


@pytest.mark.parametrize("name", unfused_optimizer.HAVE_FOREACH)
def test_an_optimizer_on_lists_makes_the_same_update(name):
    kind = getattr(torch.optim, name)
    assert_close(updated(lambda some: kind(some, foreach=True).step), updated(lambda some: kind(some).step))


@pytest.mark.slow
def test_compiled_updates_and_modules_give_the_same_results(quick_compiler):
    plain = updated(lambda some: torch.optim.AdamW(some, lr=0.1).step)
    assert_close(updated(lambda some: torch.compile(torch.optim.AdamW(some, lr=torch.tensor(0.1)).step)), plain)
    module, x = nn.LayerNorm(3), torch.rand(2, 3)
    (compiled := copy.deepcopy(module)).compile()
    assert_close(compiled(x), module(x))


def test_only_some_optimizers_take_a_sparse_gradient():
    table = nn.Embedding(4, 2, sparse=True)
    table(torch.tensor(1)).sum().backward()
    for kind in (SGD, SparseAdam, Adagrad):
        before = table.weight.detach().clone()
        kind(list(table.parameters()), lr=0.1).step()
        assert (table.weight != before).any(1).tolist() == [False, True, False, False]
    for fails in (
        torch.optim.AdamW(table.parameters()).step,
        SGD(table.parameters(), weight_decay=0.1).step,
        lambda: clip_grad_norm_(table.parameters(), 1),
    ):
        with pytest.raises((RuntimeError, NotImplementedError), match=r"(?i)sparse"):
            fails()


def test_autocast_and_a_scaler_train_in_16_bits():
    model, scaler = nn.Linear(2, 2), torch.amp.GradScaler("cpu", init_scale=8)
    optimizer, before = SGD(model.parameters(), lr=1), model.bias.detach().clone()
    with torch.autocast("cpu", dtype=torch.float16):
        out = model(torch.ones(2))
    assert out.dtype == torch.float16
    scaler.scale(out.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert_close(model.bias, before - 1)


def test_the_switches_for_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.backends.cudnn.allow_tf32 = True
    torch.set_float32_matmul_precision("high")
    try:
        assert (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32) == (True, True)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_schedule_leaves_out_the_first_steps():
    with profile(schedule=schedule(wait=1, warmup=1, active=2, repeat=1)) as profiler:
        for _ in range(4):
            torch.ones(1)
            profiler.step()
    assert sum(event.name == "aten::ones" for event in profiler.events()) == 2


def test_a_checkpoint_file_is_written(tmp_path):
    torch.save({"step": 1}, tmp_path / "state.pt")
    assert torch.load(tmp_path / "state.pt") == {"step": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["backspan run --warmup 10 --package none --recording full missing.py", "backspan bench missing.py:f"]
)
def test_backspan_takes_the_commands_and_options_that_advice_names(command, tmp_path):
    assert "missing.py" in backspan(*command.split()[1:], cwd=tmp_path).stderr
