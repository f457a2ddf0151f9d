"""Decides whether two runs' first steps gave the same gradients."""

import math

from backspan.comparison.gradient_causes import other_cause
from backspan.comparison.schema import GradientCheck, GradientDifference
from backspan.model.fingerprint import Fingerprint, TensorPrint
from backspan.model.report import Report

# For the lowest precision in either graph: the error that a gradient may have relative to itself, and relative to a
# typical gradient. The second is for gradients that are zero apart from rounding, as for a bias before a batch norm.
_TOLERANCES = {"bfloat16": (6e-2, 2e-2), "float16": (1e-2, 3e-3), "float32": (2e-3, 3e-5), "float64": (1e-7, 1e-10)}
_Pair = tuple[TensorPrint, TensorPrint]


def compare_gradients(base: Report, new: Report) -> GradientCheck:
    ours, theirs = base.fingerprint, new.fingerprint
    for side, fingerprint in (("BASE", ours), ("NEW", theirs)):
        if fingerprint and fingerprint.problem:
            return _unknown(f"{side} has no fingerprint, because {fingerprint.problem.rstrip('.')}.")
    if ours is None or theirs is None:
        lacking = "Neither run has a" if ours is theirs else f"{'BASE' if ours is None else 'NEW'} has no"
        return _unknown(f"{lacking} fingerprint, which Backspan's own capture takes in the first step.")
    precision = next((name for name in _TOLERANCES if name in (ours.precision, theirs.precision)), "float32")
    tolerance = _TOLERANCES[precision][0]
    pairs = _pair(ours, theirs, tolerance)
    if not pairs:
        return _unknown("The runs have no parameter in common.")
    if any(one.norm is None and other.norm is None for one, other in pairs):
        return _unknown("The first step's gradients are not finite in either run.")
    differing = _differing(pairs, *_TOLERANCES[precision])
    if not differing:
        return _agreement(ours, theirs, pairs, f"within {tolerance:g}, the tolerance for {precision}")
    if other := next((one for one, other in pairs if not _same_value(one, other, tolerance)), None):
        return _unknown(
            f"The runs start from different values of {other.name}. Seed both alike, or load the same weights."
        )
    is_seeded_alike = base.provenance.seed is not None and base.provenance.seed == new.provenance.seed
    if cause := other_cause(ours, theirs, is_seeded_alike=is_seeded_alike):
        return _unknown(cause)
    count = f"{len(differing)} of {len(pairs)} gradients of the first step differ"
    return GradientCheck(
        "differ",
        f"{count} by more than {tolerance:g}, the tolerance for {precision}. {_hint(ours, theirs, tolerance)}",
        differing,
    )


def _agreement(ours: Fingerprint, theirs: Fingerprint, pairs: list[_Pair], within: str) -> GradientCheck:
    """Judge runs in which no pair differs. They match only if enough gradients are paired and are not zero."""
    paired = {id(one) for pair in pairs for one in pair}
    gone, added = ([one.name for one in side.tensors if id(one) not in paired] for side in (ours, theirs))
    zero = [other.name for one, other in pairs if not one.norm and not other.norm]
    shown = len(pairs) - len(zero)
    if unread := ours.left_out or theirs.left_out:
        return _unknown(f"The gradients of {_listed(unread)} could not be read. The other gradients agree.")
    # A fingerprint of an earlier release may have been taken before all of the step's gradients were there.
    if (ours.read_at is None) != (theirs.read_at is None) and (missed := gone if ours.read_at else added):
        return _unknown(f"The run of an earlier release has no gradient of {_listed(missed)}. Record it again.")
    if gone and added:
        return _unknown(f"BASE has {_listed(gone)} where NEW has {_listed(added)}. The other gradients agree.")
    dropped = [one.name for one in ours.tensors if id(one) not in paired and one.norm]
    if dropped and ours.read_at == "optimizer":
        return _unknown(f"NEW no longer trains {_listed(dropped)}. The other gradients agree.")
    if shown <= len(zero):
        return _unknown(f"The first step's gradients of {_listed(zero)} are zero in both runs, which shows nothing.")
    reason = f"All {shown} gradients of the first step agree" if shown > 1 else "The first step's gradient agrees"
    notes = [
        f" {what}: {_listed(names)}."
        for what, names in (("Zero in both", zero), ("In one run only", gone + added))
        if names
    ]
    return GradientCheck("match", f"{reason} {within}.{''.join(notes)}", [])


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _unknown(reason: str) -> GradientCheck:
    return GradientCheck("unknown", reason, [])


def _hint(ours: Fingerprint, theirs: Fingerprint, tolerance: float) -> str:
    if ours.loss is None or theirs.loss is None:
        return "Both runs had the same weights and data."
    if math.isclose(ours.loss, theirs.loss, rel_tol=tolerance / 100):
        return "The loss is the same, so look at the backward pass."
    return "The loss differs too, so look at the forward pass."


def _pair(base: Fingerprint, new: Fingerprint, tolerance: float) -> list[_Pair]:
    """Pair the parameters by name and value, then renamed ones by value in order, then the rest by name alone."""
    pairs: list[_Pair] = []
    left, right = list(base.tensors), list(new.tensors)
    for by_name, by_value in ((True, True), (False, True), (True, False)):
        candidates: dict[object, list[TensorPrint]] = {}
        for other in right:
            candidates.setdefault((by_name and other.name, *other.shape), []).append(other)
        unpaired = []
        for one in left:
            alike = candidates.get((by_name and one.name, *one.shape), [])
            place = next(
                (at for at, other in enumerate(alike) if not by_value or _same_value(one, other, tolerance)), None
            )
            if place is None:
                unpaired.append(one)
            else:
                pairs.append((one, alike.pop(place)))
        taken = {id(other) for _, other in pairs}
        left, right = unpaired, [other for other in right if id(other) not in taken]
    return pairs


def _same_value(one: TensorPrint, other: TensorPrint, tolerance: float) -> bool:
    return math.dist(one.value, other.value) <= tolerance * max(one.value[0], other.value[0])


def _differing(pairs: list[_Pair], tolerance: float, floor: float) -> list[GradientDifference]:
    typical = math.hypot(*(one.norm or 0 for one, _ in pairs)) / math.sqrt(
        sum(math.prod(one.shape) for one, _ in pairs)
    )
    found = []
    for one, other in pairs:
        if one.norm is None or other.norm is None:
            found.append(GradientDifference(other.name, None))
            continue
        distance = max(math.dist(one.sums, other.sums) / math.sqrt(len(one.sums)), abs(one.norm - other.norm))
        norm = max(one.norm, other.norm)
        if norm and distance > tolerance * norm + floor * typical * math.sqrt(math.prod(one.shape)):
            found.append(GradientDifference(other.name, distance / norm))
    return sorted(found, key=lambda row: -(math.inf if row.error is None else row.error))
