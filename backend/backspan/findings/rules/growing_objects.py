"""Finds a collection that gains Python objects or arrays in every step. No allocator of torch's sees those."""

from collections.abc import Iterator

from backspan.findings.candidate import NEVER, Advice, Candidate
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.units import size

ADVICE = Advice(
    "growing_memory",
    "Python objects pile up with each step",
    "Keep a summary of each step, write the rest to a file, or bound the collection.",
    "history.append(output.tolist())",
    "history.append(output.mean().item())",
    ("A buffer that is still filling looks the same.",),
)
# The growth per step from which this is listed, and from which it is an alarm.
_LEAST_BYTES, _ALARM_BYTES = 256 << 10, 1 << 20


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    for one in evidence.recording.observed.memory.growing:
        if one.object_bytes >= _LEAST_BYTES:
            future = f"It is full at {one.most_items:,} items." if one.most_items else None
            facts = [
                f"`{one.name}` gains {size(one.object_bytes)} of Python objects and arrays in each step.",
                future or f"If that goes on, in 1,000 steps it is {size(1000 * one.object_bytes)} of host memory.",
            ]
            is_alarm = one.object_bytes >= _ALARM_BYTES and not one.most_items
            yield Candidate(ADVICE, None, facts, at=one.site, alarm_share=0 if is_alarm else NEVER)
