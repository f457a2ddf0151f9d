"""Warns of what differs between two runs besides their code."""

import re
import statistics
import textwrap
from collections import defaultdict

from backspan.comparison.line_identity import Place
from backspan.comparison.verdict import are_paired
from backspan.model.notices import WarningCode
from backspan.model.report import Report

_VERSIONS = {"torch": "torch", "cuda": "CUDA", "rocm": "ROCm", "python": "Python", "julia": "Julia", "zygote": "Zygote"}
# A comparison repeats each run's warnings, except those with these codes.
_IRRELEVANT: tuple[WarningCode, ...] = ("missing_detail", "profiler_overhead", "page_faults")
_MOST_OVERHEAD = 2
_MOST_UNEVEN = 1.5


def find_differences(base: Report, new: Report, places: dict[Place, Place]) -> list[str]:
    ours, theirs = base.provenance, new.provenance
    facts: list[tuple[str, object, object]] = [
        ("The hardware differs", ours.hardware, theirs.hardware),
        *(
            (f"The {title} version differs", ours.environment.get(key), theirs.environment.get(key))
            for key, title in _VERSIONS.items()
        ),
        ("The number of threads differs", ours.environment.get("threads"), theirs.environment.get("threads")),
        ("The number of ranks differs", base.world_size, new.world_size),
        ("What ends a step differs", ours.step_on, theirs.step_on),
        ("The backward passes for each optimizer step differ", base.gradient.micro_batches, new.gradient.micro_batches),
        ("The profiler settings differ", _settings(base), _settings(new)),
    ]
    warnings = [
        f"{what}: {one} in BASE, {other} in NEW." for what, one, other in facts if one and other and one != other
    ]
    if base.clock != new.clock:
        warnings.append(
            f"BASE is on the {base.clock} clock and NEW on the {new.clock} clock, so only phases are compared."
        )
    # Interleaved runs share their load.
    irrelevant = {*_IRRELEVANT, *["disturbed"] * are_paired(base, new)}
    said = [[one.text for one in report.notices if one.code not in irrelevant] for report in (base, new)]
    warnings += _merged(*said)
    for title, report in (("BASE", base), ("NEW", new)):
        steps = report.steps
        timed_us = steps.unprofiled_us or steps.each_us
        if not are_paired(base, new) and statistics.fmean(timed_us) > _MOST_UNEVEN * statistics.median(timed_us):
            slowest = max(timed_us) / max(statistics.median(timed_us), 1e-3)
            warnings.append(
                f"{title}'s steps are uneven: the slowest took {slowest:.1f} times the median. "
                "Time more steps, to tell a hiccup from a cost that recurs."
            )
        if steps.unprofiled_median_us and steps.median_us > _MOST_OVERHEAD * steps.unprofiled_median_us:
            warnings.append(
                f"{title}'s profiled steps took {steps.median_us / steps.unprofiled_median_us:.1f} times as long as "
                "its unprofiled ones. The rows show where the change is, but overstate its size."
            )
    return warnings + _shapes(base, new, places)


def _merged(base: list[str], new: list[str]) -> list[str]:
    """Say once what both runs warn of, even if their figures differ."""
    ours, theirs = ({re.sub(r"\d[\d.,]*", "", text): text for text in texts} for texts in (base, new))
    found = [f"BASE: {text}" for key, text in ours.items() if key not in theirs]
    for key, text in theirs.items():
        who = "NEW" if key not in ours else "BASE and NEW" if ours[key] == text else "NEW, and BASE likewise"
        found.append(f"{who}: {text}")
    return found


def _settings(report: Report) -> str:
    if report.sampling:
        return "Julia's sampling profiler"
    if report.provenance.is_own_capture:
        return "Backspan's capture" + (" with line tracing" if report.steps.traced else "")
    # A trace does not store the profiler's flags, so each is inferred from what it adds to the report.
    was_set = {
        "record_shapes": report.flops is not None,
        "profile_memory": bool(report.memory),
        "with_stack": report.attribution != "op",
    }
    flags = [flag for flag, is_set in was_set.items() if is_set]
    return f"torch.profiler with {', '.join(flags) or 'no further flags'}"


def _shapes(base: Report, new: Report, places: dict[Place, Place]) -> list[str]:
    """Warn if an op on the same line has no input shapes in common between the runs, so that its inputs differ."""
    seen: defaultdict[tuple[Place, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, report in enumerate((base, new)):
        for row in report.shapes:
            place = (row.file or "", row.line or 0)
            if row.shape and (side or row.file is None or place in places):
                seen[places.get(place, place) if side == 0 else place, row.op][side].append(row.shape)
    changed = [
        (key, ours, theirs) for key, (ours, theirs) in seen.items() if ours and theirs and not set(ours) & set(theirs)
    ]
    if not changed:
        return []
    (_, op), ours, theirs = changed[0]
    one, other = (textwrap.shorten(shapes[0], 70, placeholder=" …") for shapes in (ours, theirs))
    others = f", and of {len(changed) - 1} more" if len(changed) > 1 else ""
    return [f"The input shapes of {op} differ{others}: {one} in BASE, {other} in NEW."]
