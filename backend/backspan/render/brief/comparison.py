"""The brief form of a comparison. A key that the whole comparison has too means the same here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from backspan.comparison.gate import GateResult
from backspan.comparison.schema import Comparison, Delta, GradientDifference, GradientVerdict, Side, Verdict
from backspan.model.origin import Flaw
from backspan.model.units import duration, size
from backspan.render.brief.report import FLAWS
from backspan.render.brief.room import Room, count_left_out, fitted, left_out_text, optional_rounded, rounded
from backspan.render.comparison_text import ratio_text

_MOST_REMAINDERS = 2
_ONE_SIDED = {"added": " (recorded only in NEW)", "removed": " (recorded only in BASE, on this line there)"}

D = TypeVar("D", bound=Delta)


@dataclass
class BriefSide:
    name: str
    step_us: float
    peak_bytes: int | None
    git_commit: str | None
    git_dirty: bool | None
    flaw: Flaw | None


@dataclass
class BriefLineChange:
    file: str
    line: int
    source: str | None
    change: str
    delta_us: float
    significant: bool


@dataclass
class BriefChange:
    name: str
    delta_us: float
    significant: bool


@dataclass
class BriefComparison:
    verdict: Verdict
    ratio: float
    interval: list[float]
    basis: str
    method: str
    machine: str | None
    advice: str | None
    gradients: GradientVerdict
    gradients_reason: str
    differing_gradients: list[GradientDifference]
    # None if no gate was asked for.
    gate: GateResult | None
    base: BriefSide
    new: BriefSide
    # None unless both peaks are whole and of like batches.
    peak_delta_bytes: int | None
    lines: list[BriefLineChange]
    # Only runs with no lines list their ops.
    ops: list[BriefChange]
    rest: list[BriefChange]
    warnings: list[str]
    left_out: dict[str, int]


def brief_comparison(comparison: Comparison, gate: GateResult | None = None) -> BriefComparison:
    return fitted(lambda room: comparison_within(comparison, gate, room), comparison_text)


def comparison_within(whole: Comparison, gate: GateResult | None, room: Room) -> BriefComparison:
    all_lines, all_ops = _changed(whole.lines), _changed([] if whole.lines else whole.ops)
    all_rest = [row for row in _changed(whole.rest if whole.lines else whole.op_rest) if row.significant]
    lines, ops, rest = all_lines[: room.rows], all_ops[: room.rows], all_rest[: min(room.rows, _MOST_REMAINDERS)]
    gradients, warnings = whole.differing_gradients[: room.findings], whole.warnings[: room.warnings]
    are_peaks_alike = whole.base.is_whole_peak and whole.new.is_whole_peak and not whole.are_peaks_unlike
    return BriefComparison(
        verdict=whole.verdict,
        ratio=rounded(whole.ratio),
        interval=list(map(rounded, whole.interval)),
        basis=whole.basis,
        method=room.sentence(whole.method),
        machine=room.optional_sentence(whole.machine),
        advice=room.optional_sentence(whole.advice),
        gradients=whole.gradients,
        gradients_reason=room.sentence(whole.gradients_reason),
        differing_gradients=[GradientDifference(room.name(row.name), optional_rounded(row.error)) for row in gradients],
        gate=gate and replace(gate, reason=room.sentence(gate.reason)),
        base=_side(whole.base, room),
        new=_side(whole.new, room),
        peak_delta_bytes=whole.peak_delta_bytes if are_peaks_alike else None,
        lines=[
            BriefLineChange(
                *(room.name(row.file), row.line, room.optional_name(row.source)),
                *(row.change, rounded(row.delta_us), row.significant),
            )
            for row in lines
        ],
        ops=[BriefChange(room.name(row.name), rounded(row.delta_us), row.significant) for row in ops],
        rest=[BriefChange(room.name(row.name), rounded(row.delta_us), row.significant) for row in rest],
        warnings=list(map(room.sentence, warnings)),
        left_out=count_left_out(
            lines=(all_lines, lines),
            ops=(all_ops, ops),
            remainders=(all_rest, rest),
            differing_gradients=(whole.differing_gradients, gradients),
            warnings=(whole.warnings, warnings),
        ),
    )


def _changed(rows: Sequence[D]) -> list[D]:
    return sorted((row for row in rows if row.delta_us), key=lambda row: (not row.significant, -abs(row.delta_us)))


def _side(side: Side, room: Room) -> BriefSide:
    commit = room.optional_name(side.git_commit and side.git_commit[:12])
    return BriefSide(room.name(side.name), rounded(side.step_us), side.peak_bytes, commit, side.git_dirty, side.flaw)


def comparison_text(brief: BriefComparison) -> str:
    return "\n".join(filter(None, _sentences(brief)))


def _sentences(brief: BriefComparison) -> Iterator[str]:
    yield f"Verdict: {brief.verdict.replace('_', ' ')}, gradients {brief.gradients}."
    sides = {"BASE": brief.base, "NEW": brief.new}
    yield from (f"{title} is not whole: {FLAWS[side.flaw]}." for title, side in sides.items() if side.flaw)
    if brief.gate:
        yield f"{brief.gate.title}. {brief.gate.reason}"
    steps = f"from {duration(brief.base.step_us)} to {duration(brief.new.step_us)}, {brief.basis}"
    speed = f"Speed: {ratio_text(brief.verdict, brief.ratio, brief.interval)}, {steps}."
    yield " ".join(filter(None, (speed, brief.method, brief.machine, brief.advice)))
    named = ", ".join(
        f"{row.name} ({'not finite' if row.error is None else f'by {row.error:.2g}'})"
        for row in brief.differing_gradients
    )
    yield f"Gradients: {brief.gradients_reason}" + f" Worst first: {named}." * bool(named)
    if brief.peak_delta_bytes is not None:
        yield f"Peak memory: from {size(brief.base.peak_bytes or 0)} to {size(brief.new.peak_bytes or 0)}."
    if brief.lines or brief.ops or brief.rest:
        yield "Largest changes, per profiled step:"
    for line in brief.lines:
        place = f"{line.file}:{line.line}{_ONE_SIDED.get(line.change, '')}"
        yield f"  {place}: {_delta(line)}" + f" | {line.source}" * bool(line.source)
    yield from (f"  {row.name}: {_delta(row)}" for row in (*brief.ops, *brief.rest))
    yield from (f"Warning: {warning}" for warning in brief.warnings)
    for title, side in sides.items():
        commit = f" at {side.git_commit}{' with changes' if side.git_dirty else ''}" if side.git_commit else ""
        yield f"{title}: {side.name}{commit}"
    yield left_out_text(brief.left_out)


def _delta(row: BriefLineChange | BriefChange) -> str:
    return f"{'+' * (row.delta_us > 0)}{duration(row.delta_us)}{'' if row.significant else ', within noise'}"
