from collections.abc import Iterator
from dataclasses import replace

from backspan.findings.candidate import Advice, Candidate
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.findings.rules.unused_gradients import from_graph
from backspan.model.captured import Unused

ADVICE = Advice(
    "averaged_teacher",
    "An averaged teacher gets gradients",
    "These weights follow the trained ones by a moving average (EMA), so nothing uses their gradients. Freeze them "
    "once, and run the teacher under `torch.no_grad()`.",
    "teacher = copy.deepcopy(student)\ntarget = teacher(x)",
    "teacher = copy.deepcopy(student).requires_grad_(False)\nwith torch.no_grad():\n    target = teacher(x)",
    ("If the teacher's input comes from trained layers, `no_grad` also stops their gradient through the teacher.",),
)


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if not (leaves := evidence.recording.observed.state.averaged):
        return
    fact = (
        f"{leaves.tensors:,} tensors get a gradient, but are in no optimizer, and move towards parameters that are. "
        f"They hold {leaves.elements:,} of the {leaves.all_elements:,} numbers that get one."
    )
    for found in from_graph(evidence, Unused(leaves.tensors, leaves.elements, leaves.all_elements, leaves.nodes)):
        yield replace(found, advice=ADVICE, facts=[fact, *found.facts[1:]])
