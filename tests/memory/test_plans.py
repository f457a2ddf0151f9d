"""On real torch: each plan's code is run, and its peak is measured beside the prediction."""

import json
import textwrap
from pathlib import Path

import pytest
import torch

from backspan.errors import InputError
from backspan.model.fit import MemoryLimit, fit_to
from support.commands import Script, backspan
from support.modelled import own_report
from support.reports import row
from support.warm import warm_python

pytestmark = pytest.mark.slow

# Its capture did not count what was allocated before the detail steps.
EARLIER = Path(__file__).parents[1] / "fixtures/format-2/tiny.backspan"
SCRIPT = """
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(64), nn.Linear(64, 256), nn.Linear(256, 64)

    def forward(self, x):
        return x + F.dropout(self.down(F.gelu(self.up(self.norm(x)))), 0.1)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(Block() for _ in range(4)), nn.Linear(64, 500)

    def body(self, x):
        for block in self.blocks:
            x = block(x)
        return x

    def forward(self, x):
        return self.head(self.body(x))

model, lr = {model}, 0.001
head, inputs, labels = getattr(model, "head", None), torch.randn({rows}, 64), torch.randint(50, ({rows},))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
{setup}
while True:
{step}
    optimizer.step()
    optimizer.zero_grad()
"""
STEP = "criterion(model(inputs), labels).backward()"
FLAT = "nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(64, 64), nn.ReLU(inplace=True))))"


def script_in(folder, model="Net()", rows=1000, setup="", step=STEP):
    return Script(folder, SCRIPT.format(model=model, rows=rows, setup=setup, step=textwrap.indent(step, "    ")))


def pool_of(folder, *options, **parts):
    return script_in(folder, **parts).report("--baseline", "1", "--steps", "1", *options).memory[0]


def alone(pool, method):
    return [plan for plan in pool.plans if [change.method for change in plan.changes] == [method]]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    return pool_of(folder, "--out", folder / "base.backspan"), folder / "base.backspan"


def test_checkpointing_reaches_its_peak_by_its_code_and_by_the_option(base, tmp_path):
    plan = min(alone(base[0], "checkpoint"), key=lambda plan: plan.peak_bytes)
    (change,) = plan.changes
    assert plan.peak_bytes < 0.7 * base[0].peak_bytes
    assert pool_of(tmp_path, setup=change.after).peak_bytes == pytest.approx(plan.peak_bytes, rel=0.03)
    tried = pool_of(tmp_path, "--checkpoint", ",".join(change.modules))
    assert tried.peak_bytes == pytest.approx(plan.peak_bytes, rel=0.03)


def test_a_flat_sequence_is_cut_where_no_layer_overwrites_its_input(tmp_path):
    pool = pool_of(tmp_path, model=FLAT)
    plan = min(alone(pool, "checkpoint"), key=lambda plan: plan.peak_bytes)
    assert plan.changes[0].modules[:2] == ["model[0:4]", "model[4:8]"]
    for changed in (
        pool_of(tmp_path, model=FLAT, setup=plan.changes[0].after),
        pool_of(tmp_path, "--checkpoint", ",".join(plan.changes[0].modules), model=FLAT),
    ):
        assert changed.peak_bytes == pytest.approx(plan.peak_bytes, rel=0.1)
        assert changed.peak_bytes < 0.9 * pool.peak_bytes


@pytest.mark.parametrize("method", ["accumulation", "chunked_loss"])
def test_a_split_reaches_its_peak(base, tmp_path, method):
    plan = alone(base[0], method)[0]
    code = plan.changes[0].after
    step = code if method == "accumulation" else f"hidden = model.body(inputs)\n{code}\nloss.backward()"
    assert plan.peak_bytes < 0.9 * base[0].peak_bytes
    assert pool_of(tmp_path, step=step).peak_bytes == pytest.approx(plan.peak_bytes, rel=0.05)


def test_a_chunked_loss_costs_at_least_the_output_layers_forward_pass():
    def step():
        torch.nn.functional.cross_entropy(head(hidden), labels).backward()

    head, labels = torch.nn.Linear(256, 4096).requires_grad_(False), torch.zeros(512, dtype=torch.long)
    hidden = torch.ones(512, 256, requires_grad=True)
    report = own_report(step)
    extra_us = alone(report.memory[0], "chunked_loss")[0].step_us - report.steps.unprofiled_median_us
    assert extra_us >= 0.9 * row(report.ops, name="aten::addmm").forward_us


def test_an_optimizer_is_changed_where_the_update_or_its_state_is_the_peak(tmp_path):
    wide = {"model": "nn.Sequential(nn.Linear(64, 4096), nn.Linear(4096, 64))", "rows": 2}
    pool = pool_of(tmp_path, **wide)
    for method in ("fused_optimizer", "lean_optimizer"):
        (plan,) = alone(pool, method)
        assert plan.changes_training == (method == "lean_optimizer")
        measured = pool_of(tmp_path, setup=plan.changes[0].after, **wide)
        assert measured.peak_bytes == pytest.approx(plan.peak_bytes, rel=0.1)


def test_gradients_that_outlive_the_forward_pass_are_dropped_first(tmp_path):
    loop = """
        model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(8)))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        batch, loss_of = torch.ones(512, 256), lambda batch: model(batch).sum()
        while True:
    """

    def pool(step):
        return Script(tmp_path, textwrap.dedent(loop) + textwrap.indent(step, "    ")).report().memory[0]

    before = pool("loss = loss_of(batch)\noptimizer.zero_grad()\nloss.backward()\noptimizer.step()")
    (plan,) = alone(before, "zero_grad")
    assert pool(plan.changes[0].after).peak_bytes == pytest.approx(plan.peak_bytes, rel=0.01)


def test_the_plans_for_a_limit_meet_it_and_the_quickest_is_first(base):
    pool = base[0]
    fit = fit_to(MemoryLimit.parse("70%"), pool, 1000)
    assert max(plan.peak_bytes for plan in fit.plans) <= fit.limit_bytes == round(0.7 * pool.peak_bytes)
    assert fit.plans[0].step_us == min(
        plan.step_us for plan in pool.plans if 1.02 * plan.peak_bytes <= fit.limit_bytes and not plan.changes_training
    )
    beyond, within = (fit_to(MemoryLimit.parse(text), pool, 1000) for text in ("1kB", "1 GiB"))
    assert (beyond.plans, beyond.nearest.peak_bytes) == ([], min(plan.peak_bytes for plan in pool.plans))
    assert (within.plans, within.nearest) == ([], None)
    assert "backspan run --checkpoint model.blocks.0" in backspan("report", "--fit", "70%", base[1]).stdout


def test_the_plans_come_without_source_if_that_is_asked(base):
    def sources(*options):
        done = backspan("report", "--fit", "70%", "--json", *options, base[1])
        return [row["source"] for row in json.loads(done.stdout)["lines"]]

    assert (any(sources()), any(sources("--no-source"))) == (True, False)


def test_a_limit_is_a_size_or_a_share():
    sizes = {"8GiB": 8 << 30, "8g": 8 << 30, " 1.5 MB": 1_500_000, "70%": 700, "12B": 12}
    assert {text: MemoryLimit.parse(text).bytes_of(1000) for text in sizes} == sizes
    for text in ("", "8", "0%", "-1GiB", "lots"):
        with pytest.raises(InputError, match="--fit takes"):
            MemoryLimit.parse(text)


def test_run_tries_the_plan_on_the_unmodified_script(tmp_path):
    done = script_in(tmp_path).run("--json", "--fit", "70%", "--time-budget", "0")
    fit = json.loads(done.stdout)["fit"]
    assert fit["trial"]["gradients"] == "match"
    assert fit["trial"]["peak_bytes"] == pytest.approx(fit["trial"]["plan"]["peak_bytes"], rel=0.03)
    assert fit["trial"]["peak_bytes"] <= fit["limit_bytes"]


def test_a_module_that_does_not_exist_is_refused(tmp_path):
    done = script_in(tmp_path).run("--python", warm_python(), "--checkpoint", "model.head,model.blocks")
    assert (done.returncode, "model.blocks names no module that was called" in done.stderr) == (2, True)


def test_no_plan_is_offered_that_would_fail_or_free_nothing(tmp_path):
    report = Script(
        tmp_path,
        """
        class Up(nn.Module):
            def forward(self, x, skips):
                return (x + skips.pop()).sin().cos().exp()

        table, rnn, up, weights = nn.Embedding(500, 64, sparse=True), nn.GRU(64, 64), Up(), torch.ones(1 << 18)
        optimizer = torch.optim.SparseAdam(table.parameters())
        while True:
            x = rnn(table(torch.randint(500, (8, 100))))[0]
            loss = up(up(x, [x]), [x]).sum()
            optimizer.zero_grad()
            loss.backward()
            rnn.zero_grad()
            (by_hand,) = torch.autograd.grad(weights.requires_grad_().exp().sum(), weights)
            optimizer.step()
        """,
    ).report()
    changes = [change for plan in report.memory[0].plans for change in plan.changes]
    assert {change.method for change in changes} <= {"checkpoint", "zero_grad"}
    assert "up" not in {name for change in changes for name in change.modules}
    assert all(
        plan.peak_bytes > report.memory[0].peak_bytes - (1 << 20) for plan in alone(report.memory[0], "zero_grad")
    )


def test_a_gate_does_not_judge_the_peaks_of_different_batches(tmp_path):
    for name, first in (("base", 0), ("new", 1)):
        setup = f"import itertools\nsizes = itertools.count(100 + 100 * {first}, 10)"
        step = "model(torch.ones(next(sizes), 64)).sum().backward()"
        assert pool_of(tmp_path, "--out", tmp_path / name, setup=setup, step=step).steps_vary
    assert backspan("compare", "--fail-memory", "5", tmp_path / "base", tmp_path / "new").returncode == 3


def test_a_comparison_and_its_gate_follow_the_whole_peak(base, tmp_path):
    pool_of(tmp_path, "--out", tmp_path / "new.backspan", setup="# Two lines that move the others.\n#", rows=1500)
    found = json.loads(backspan("compare", "--json", base[1], tmp_path / "new.backspan").stdout)
    kinds = {row["name"]: row["delta_bytes"] for row in found["memory_kinds"]}
    assert (kinds["parameters"], kinds["inputs"]) == (0, 500 * (64 * 4 + 8))
    assert sum(kinds.values()) == sum(row["delta_bytes"] for row in found["memory_lines"]) == found["peak_delta_bytes"]
    assert all(row["base_bytes"] for row in found["memory_lines"])
    statuses = [
        backspan("compare", "--fail-memory", percent, *files).returncode
        for percent, files in (
            (30, (base[1], tmp_path / "new.backspan")),
            (60, (base[1], tmp_path / "new.backspan")),
            (0, (tmp_path / "new.backspan", base[1])),
            (60, [EARLIER] * 2),
        )
    ]
    assert statuses == [1, 0, 0, 3]


def test_history_follows_a_kind_and_a_line_and_keeps_partial_peaks_apart(base, service):
    pool, series = base[0], {"project": "peaks", "name": "train"}
    service.upload(EARLIER.read_bytes(), **series, hardware="rig")
    service.upload(base[1].read_bytes(), **series, hardware="rig")

    def values(**choice):
        found = service.owner.get("/series", params={**series, "hardware": "rig", "branch": "*", **choice}).json()
        assert found["is_whole_peak"]
        return [point["value"] for point in found["points"]]

    line = pool.at_peak.lines[0]
    assert values(metric="peak") == [None, pool.peak_bytes]
    assert values(metric="peak", key="activations") == [None, pool.at_peak.kinds["activations"]]
    assert values(metric="line", key=f"{line.file}:{line.line}", part="memory") == [None, line.bytes]
