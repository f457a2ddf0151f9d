"""Every API that a rule's text names is used by a check in this folder.

To cover a new rule, add a `test_*.py` file here whose tests call those APIs and assert what the advice promises.
"""

from pathlib import Path

import pytest

from backspan import findings
from support.advice_names import named_in, texts_of, used_in, used_in_julia

HERE = Path(__file__)
MODULES = sorted(Path(findings.__file__).parent.rglob("*.py"))
# In the examples these stand for the user's own functions and modules.
USERS_OWN = {
    *("Model", "activation", "backwards", "block", "bump", "compiled", "criterion", "f", "forwards", "head", "layer"),
    *("log_metrics", "loss", "loss_of", "make_batch", "make_curve", "mlp", "model", "module", "outer", "rnn", "step"),
    *("excluded", "layers", "make_activation", "newton", "teacher", "train", "use"),
}


@pytest.fixture(scope="module")
def checked():
    return set().union(*(used_in(path.read_text()) for path in HERE.parent.glob("test_*.py") if path != HERE))


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_a_rule_names_only_apis_that_a_check_runs(path, checked):
    source = path.read_text()
    if "@rule(SampledEvidence)" in source or path.stem == "obstacle_advice":
        checked = checked | used_in_julia((HERE.parent / "zygote.jl").read_text())
    named = set().union(*map(named_in, texts_of(source)))
    assert sorted(named - checked - USERS_OWN) == []


def test_names_are_found_in_prose_and_in_code():
    source = r'''
"""The docstring names `ignored`."""
cure = f"Call `torch.made.up` on the {size} rows of `{name}`, with `fast=True` or `--quick`. See `x.tidy`."
after = "out = Loader(x.cut(2), eager=True); table.thin = True"
'''
    found = set().union(*map(named_in, texts_of(source)))
    assert found == {"torch.made.up", "fast=", "--quick", "tidy", "Loader", "cut", "eager=", "thin"}


def test_a_name_that_a_check_only_imports_or_quotes_is_not_run():
    used = used_in('from torch import lerp\ndef test():\n    assert "torch.mm" in torch.func.grad(f, has_aux=True)')
    assert {"torch.func.grad", "has_aux="} <= used
    assert used.isdisjoint({"lerp", "torch.mm"})
