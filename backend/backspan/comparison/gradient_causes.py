"""Looks for a cause other than the code's mathematics for which two runs' gradients differ."""

import math

from backspan.model.fingerprint import Fingerprint, InputPrint

# Two losses agree this closely by chance only rarely, while a rewrite that merely rounds differently mostly does.
_SAME_LOSS = {"float32": 1e-6, "float64": 1e-12}
_SAME_DATA = 1e-6
_MOVED = (
    "The step draws random numbers, as dropout does, and the two graphs hold different masks or data. Reordering "
    "layers, changing a layout or batching a loop moves a mask. Compare with dropout off."
)
_UNSEEN = (
    "The step draws random numbers, as dropout does, and the graph does not show whether they fell on the same "
    "elements in both runs. Compare with dropout off."
)
_OTHER_DRAWS = "The runs drew different random numbers from torch, so their batches or dropout differ."
_UNSEEDED = "The runs were not seeded alike, so their batches may differ."
_OLD = "{} recorded by an earlier release, which did not note the batch or dropout's masks. Record {} again."


def other_cause(base: Fingerprint, new: Fingerprint, *, is_seeded_alike: bool) -> str | None:
    """Return such a cause, for runs that start from the same weights. None means that the mathematics differs."""
    if not (base.is_repeatable and new.is_repeatable):
        return "The repeats of one run already differ from each other, so something is random that is not seeded."
    if any(side.scaled and any(one.norm is None for one in side.tensors) for side in (base, new)):
        return "The first step overflowed under the loss scale."
    if base.read_at is None or new.read_at is None:
        return _without_evidence(base, new, is_seeded_alike)
    if base.read_at != new.read_at:
        return (
            f"Only in {'BASE' if base.read_at == 'optimizer' else 'NEW'} was an optimizer seen to step, so the "
            "gradients were read at different points of the step."
        )
    entered = _shared(base, new, "module")
    if cause := _other_batch([pair for pair in entered if pair[0].count == pair[1].count]):
        return cause if base.generators == new.generators else _OTHER_DRAWS
    is_random = any(side.constants and side.constants.is_random for side in (base, new))
    if is_random and _have_other_constants(base, new) and base.generators == new.generators:
        return _MOVED
    if _have_same_forward_pass(base, new):
        return None
    return _other_data(base, new, is_seeded_alike) or (_other_masks(base, new) if is_random else None)


def _without_evidence(base: Fingerprint, new: Fingerprint, is_seeded_alike: bool) -> str | None:
    """Judge fingerprints that Julia's recorder or an earlier release took."""
    if base.read_at or new.read_at:
        return _OLD.format("NEW was" if base.read_at else "BASE was", "it")
    if base.generators != new.generators:
        return _OTHER_DRAWS
    if _have_same_forward_pass(base, new):
        return None
    if base.generators:
        return _OLD.format("The runs were", "them")
    return None if is_seeded_alike else _UNSEEDED


def _have_same_forward_pass(base: Fingerprint, new: Fingerprint) -> bool:
    """Return whether the losses prove it. A weight that starts as zeros hides its input from the loss, as in LoRA."""
    if base.loss is None or new.loss is None or not {base.precision, new.precision} <= _SAME_LOSS.keys():
        return False
    hides = any(not one.value[0] and "bias" not in one.name.rpartition(".")[2] for one in base.tensors)
    tolerance = max(_SAME_LOSS[base.precision], _SAME_LOSS[new.precision])
    return not hides and math.isclose(base.loss, new.loss, rel_tol=tolerance)


def _other_data(base: Fingerprint, new: Fingerprint, is_seeded_alike: bool) -> str | None:
    if base.generators != new.generators:
        return _OTHER_DRAWS
    if base.inputs is None or new.inputs is None:
        return "The first step was too long for all of its data to be noted, so the batches may differ."
    entered, held = _shared(base, new, "module"), _shared(base, new, "variable")
    if entered:
        # A variable of another size holds a part of the batch, as under accumulation. The modules have seen all of it.
        return _other_batch([*entered, *(pair for pair in held if pair[0].count == pair[1].count)])
    if cause := _other_batch(held):
        return cause
    if _have_other_constants(base, new):
        return "The graphs hold different data, so the batches or the random numbers may differ."
    return None if is_seeded_alike else _UNSEEDED


def _other_masks(base: Fingerprint, new: Fingerprint) -> str | None:
    if not (base.constants and new.constants and base.constants.is_complete and new.constants.is_complete):
        return _UNSEEN
    return None if base.constants.values == new.constants.values else _MOVED


def _have_other_constants(base: Fingerprint, new: Fingerprint) -> bool:
    """Return whether the graphs hold constants of the same shapes, but with other values or in other places."""
    ours, theirs = base.constants, new.constants
    return bool(ours and theirs and ours.shapes == theirs.shapes and ours.values != theirs.values)


def _shared(base: Fingerprint, new: Fingerprint, source: str) -> list[tuple[InputPrint, InputPrint]]:
    theirs = {one.key: one for one in new.inputs or () if one.source == source}
    return [(one, theirs[one.key]) for one in base.inputs or () if one.source == source and one.key in theirs]


def _other_batch(pairs: list[tuple[InputPrint, InputPrint]]) -> str | None:
    for one, other in pairs:
        size = abs(one.count * one.squares) ** 0.5
        if (
            one.count != other.count
            or abs(one.total - other.total) > _SAME_DATA * size
            or not math.isclose(one.squares, other.squares, rel_tol=_SAME_DATA)
        ):
            what = f"{other.name} is given" if other.source == "module" else f"{other.name} holds"
            return f"The runs have different batches: {what} other data. Seed or fix what makes the first batch."
    return None
