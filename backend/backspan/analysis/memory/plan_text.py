"""The words and the code of each change that a plan can make."""

import re

from backspan.model.memory import SEGMENT, PlanChange

_MOST_NAMED = 4
_WRAPPER = """\
from functools import partial
from torch.utils.checkpoint import checkpoint
"""


def zero_grad() -> PlanChange:
    return PlanChange(
        "zero_grad",
        "Drop the gradients right after the optimizer's step",
        "loss = loss_of(batch)\noptimizer.zero_grad()\nloss.backward()\noptimizer.step()",
        "loss = loss_of(batch)\nloss.backward()\noptimizer.step()\noptimizer.zero_grad()",
        [],
    )


def fused_optimizer(name: str) -> PlanChange:
    return PlanChange(
        "fused_optimizer",
        f"Use the fused form of {name}, which needs no temporaries",
        f"optimizer = torch.optim.{name}(model.parameters(), lr=lr)",
        f"optimizer = torch.optim.{name}(model.parameters(), lr=lr, fused=True)",
        ["It is usually faster too, which the prediction leaves out."],
    )


def lean_optimizer(name: str) -> PlanChange:
    return PlanChange(
        "lean_optimizer",
        "Train with Adafactor, which keeps next to no state",
        f"optimizer = {name}(model.parameters(), lr=lr)",
        "optimizer = torch.optim.Adafactor(model.parameters(), lr=lr, foreach=False)",
        ["The model learns differently, so tune the learning rate again. The update is assumed to take as long."],
    )


def chunked_loss(chunks: int) -> PlanChange:
    return PlanChange(
        "chunked_loss",
        f"Compute the output layer and the loss in {chunks} checkpointed chunks",
        "loss = F.cross_entropy(head(hidden).flatten(0, -2), labels.flatten())",
        'def loss_of(hidden, labels):\n    return F.cross_entropy(head(hidden), labels, reduction="sum")\n\n'
        f"chunks = zip(hidden.flatten(0, -2).chunk({chunks}), labels.flatten().chunk({chunks}))\n"
        "loss = sum(checkpoint(loss_of, *chunk, use_reentrant=False) for chunk in chunks)\n"
        "loss = loss / (labels != -100).sum()",
        ["If a library computes the loss, call its model's body for the hidden states, and shift the labels."],
        parts=chunks,
    )


def accumulation(parts: int, size: int, batch: int) -> PlanChange:
    return PlanChange(
        "accumulation",
        f"Accumulate the gradients of micro-batches of {size:,} in place of one batch of {batch:,}",
        "criterion(model(inputs), labels).backward()",
        f"for some_inputs, some_labels in zip(inputs.split({size}), labels.split({size})):\n"
        "    loss = criterion(model(some_inputs), some_labels)\n"
        "    (loss * len(some_inputs) / len(inputs)).backward()",
        [
            "The batch is taken to be the first dimension of the model's first input.",
            "Batch normalisation, and a loss that compares samples, then see only one micro-batch.",
        ],
        parts=parts,
    )


def checkpoint(names: list[str], types: list[str], *, has_cache: bool) -> PlanChange:
    """`types` has the classes of all modules inside the named ones."""
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    caveats = ["Batch normalisation inside them updates its running statistics twice."] * any(
        "BatchNorm" in name for name in types
    )
    caveats += ["Give a model of transformers `use_cache=False`."] * has_cache
    return PlanChange(
        "checkpoint",
        f"Checkpoint {', '.join(names[:_MOST_NAMED])}{more}",
        "",
        _WRAPPER + "\n".join(filter(None, (_wrapping([it for it in names if "[" not in it]), _slicing(names)))),
        caveats,
        modules=names,
    )


def _wrapping(names: list[str]) -> str:
    paths: dict[str, list[str]] = {}
    for root, _, path in (name.partition(".") for name in names):
        paths.setdefault(root, []).append(path)
    return "".join(
        f"\nfor path in {own!r}:\n    module = {_variable(root)}.get_submodule(path)\n"
        "    module.forward = partial(checkpoint, module.forward, use_reentrant=False)"
        for root, own in paths.items()
    )


def _slicing(names: list[str]) -> str:
    cuts: dict[str, list[tuple[int, int]]] = {}
    for found in filter(None, map(SEGMENT.fullmatch, names)):
        cuts.setdefault(found[1], []).append((int(found[2]), int(found[3])))
    if not cuts:
        return ""
    text = (
        "\ndef run_in_segments(layers, segments, x):\n    at = 0\n    for start, end in segments:\n"
        "        x, at = checkpoint(layers[start:end], layers[at:start](x), use_reentrant=False), end\n"
        "    return layers[at:](x)\n"
    )
    for name, own in cuts.items():
        root, _, path = name.partition(".")
        text += f"\nlayers = {_variable(root)}.get_submodule({path!r})"
        text += f"\nlayers.forward = partial(run_in_segments, layers, {own!r})"
    return text


def _variable(root: str) -> str:
    """A model whose variable was not seen is named by its class, and gets a name for the user to replace."""
    return root if root.isidentifier() and not root[0].isupper() else "your_" + re.sub(r"\W+", "_", root).strip("_")
