"""Finds Python that holds the step up: at its lines where the recording has them, and otherwise as pauses."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.findings import host_gaps, line_python
from backspan.findings.candidate import FIRST_STEP, NEVER, Advice, Candidate, Fix
from backspan.findings.element_loops import find_element_loops
from backspan.findings.evidence import Evidence
from backspan.findings.line_python import INTERPRETED, Part, Work
from backspan.findings.python_advice import ELEMENT_LOOP, LOOP, UNKNOWN, advice_for
from backspan.findings.registry import rule
from backspan.findings.rules.recompilation import compilations
from backspan.model.columns import NONE
from backspan.model.units import duration

_LISTED_SHARE, _ALARM_SHARE = 0.15, 0.25
# Without a line, the user has less to act on.
_PAUSES_ALARM_SHARE = 0.4
# A function with less than this share is ordinary glue, however many there are.
_FUNCTION_SHARE = 0.05
# Lines with this many trace events in a step are a loop.
_LOOP_EVENTS = 1000
_MOST_LINES_NAMED = 3
_MOSTLY = 0.75
_TRACED = "Line tracing slowed Python in the profiled steps. The estimate allows for that, and their times do not."


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if not evidence.attribution.has_gap_lines:
        yield from _pauses(evidence)
        return
    looping = set()
    for loop in find_element_loops(evidence):
        if loop.true_us >= _LISTED_SHARE * evidence.step_us:
            looping.add(loop.function)
            yield Candidate(ELEMENT_LOOP, loop.true_us, loop.facts, loop.site, None, _alarm_share(evidence))
    functions = defaultdict[object, list[Part]](list)
    for part in line_python.parts(evidence):
        function = part.row.file, part.row.function
        if part.work != "gc" and not (function in looping and part.work in INTERPRETED):
            functions[function].append(part)
    # One kind of work in one function is a finding of its own if it is large enough. All the rest counts together.
    others: list[Part] = []
    for parts in functions.values():
        if _share(evidence, parts) < _FUNCTION_SHARE:
            continue
        for alike in _by_work(parts):
            if _share(evidence, alike) >= _ALARM_SHARE:
                yield from _candidate(evidence, alike)
            else:
                others += alike
    if others and _share(evidence, others) >= _LISTED_SHARE:
        yield from _candidate(evidence, others)


def _true_us(evidence: Evidence, parts: list[Part]) -> float:
    return line_python.true_us(evidence, np.sum([part.each_us for part in parts], 0))


def _share(evidence: Evidence, parts: list[Part]) -> float:
    return _true_us(evidence, parts) / evidence.step_us


def _by_work(parts: list[Part]) -> list[list[Part]]:
    """Group the parts by the advice that they need, costliest first."""
    groups = defaultdict[Work, list[Part]](list)
    for part in sorted(parts, key=lambda part: -part.each_us.sum()):
        groups["own" if part.work in INTERPRETED else part.work].append(part)
    return sorted(groups.values(), key=lambda group: -sum(part.each_us.sum() for part in group))


def _candidate(evidence: Evidence, parts: list[Part]) -> Iterator[Candidate]:
    true_us, main = _true_us(evidence, parts), _by_work(parts)[0]
    if true_us * 1e3 < host_gaps.LONG_NS:
        return
    lines = defaultdict[int, list[Part]](list)
    for part in sorted(parts, key=lambda part: -part.each_us.sum()):
        lines[part.site].append(part)
    ranked = sorted(lines.values(), key=lambda line: -sum(part.each_us.sum() for part in line))
    site = next(line[0].site for line in ranked if any(part is other for part in line for other in main))
    named = [line for line in ranked[:_MOST_LINES_NAMED] if _table_us(line) >= _table_us(ranked[0]) / 10]
    facts = [_fact(evidence, line) for line in named]
    if len(named) > 1:
        facts.append(f"With the lines beside them, that is {evidence.part(_table_us(parts))}.")
    if (ops_us := sum(part.ops_us for part in parts)) >= _table_us(parts) / 20:
        facts.append(f"The ops that this work runs take another {duration(ops_us)}.")
    caveats = (_TRACED,) if evidence.report.steps.traced else ()
    advice = _advice(evidence, main)
    if _table_us(main) < _MOSTLY * _table_us(parts):
        cure = f"Several kinds of work add up to this, so start with the largest. {advice.cure}"
        advice = replace(advice, title=UNKNOWN.title, cure=cure)
    # On a device's clock the rows hold only the time for which it idled, but the cure removes the hidden time too.
    whole_us = sum(getattr(line[0].row, "python_us", None) or _table_us(line) for line in ranked)
    fix = Fix(python_at=tuple(lines), share=_table_us(parts) / whole_us if evidence.on_device and whole_us else None)
    yield Candidate(advice, true_us, facts, site, None, _alarm_share(evidence), caveats, timed_by="host", fix=fix)


def _table_us(parts: list[Part]) -> float:
    return sum(part.table_us for part in parts)


def _fact(evidence: Evidence, line: list[Part]) -> str:
    place, spent = evidence.place(line[0].site), evidence.part(_table_us(line))
    causes = [part.cause for part in line if part.cause and part.table_us >= _table_us(line) / 5]
    text = f"The device idles for {spent} while {place} runs" if evidence.on_device else f"{place} spends {spent}"
    if not causes:
        return f"{text} outside any op."
    calls = [
        f"`{cause.name}`"
        + (f" ({cause.calls:,.0f} calls a step)" if (cause.calls or 0) >= 2 else "")
        + (f" for {duration(cause.us)}" if cause.us < 0.9 * _table_us(line) else "")
        for cause in causes
    ]
    return f"{text} outside any op, in {' and '.join(calls)}."


def _advice(evidence: Evidence, main: list[Part]) -> Advice:
    first = main[0]
    if first.work not in INTERPRETED:
        return advice_for(first.work, first.cause.name if first.cause else "")
    marks, sites = evidence.detailed.recording.marks, [part.site for part in main]
    events = marks.trace_events[np.isin(marks.site, sites)].sum() / evidence.detailed.step_count if marks else 0
    if events < _LOOP_EVENTS:
        return advice_for(
            "library" if first.work == "built_in" else first.work, first.cause.name if first.cause else ""
        )
    place = first.row.file, first.row.function
    calls = evidence.recording.observed.python.timed
    is_listed = any((it.site.file, it.site.function) == place and it.name.endswith("Tensor.tolist") for it in calls)
    return ELEMENT_LOOP if is_listed else LOOP


def _alarm_share(evidence: Evidence) -> float:
    """The only step of a script holds its set-up, which is meant to be Python."""
    is_all = (
        evidence.recording.origin.is_own_capture and evidence.step_count == 1 and not evidence.overhead.has_baseline
    )
    return NEVER if is_all else _ALARM_SHARE


def _pauses(evidence: Evidence) -> Iterator[Candidate]:
    found = host_gaps.find_pauses(evidence)
    found = host_gaps.only(found, ~compilations(evidence).cover((found.start_ns + found.end_ns) // 2))
    cost_us = host_gaps.cost_us(evidence, found) if len(found.start_ns) else 0
    if cost_us < _LISTED_SHARE * evidence.step_us:
        return
    facts = [
        f"Pauses of over {duration(host_gaps.LONG_NS / 1e3)} between ops take "
        f"{evidence.part(float(host_gaps.lasting_us(evidence, found).mean()))}. "
        f"The longest lasts {duration(int((found.end_ns - found.start_ns).max()) / 1e3)}."
    ]
    yield Candidate(
        UNKNOWN,
        cost_us,
        facts,
        NONE,
        FIRST_STEP,
        _PAUSES_ALARM_SHARE,
        timed_by="host",
        fix=Fix(host=found, share=1 if evidence.on_device else None),
    )
