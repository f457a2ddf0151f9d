"""Finds slow data loading in code that uses no DataLoader."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from backspan.analysis.attribution.phases import Phase
from backspan.findings import host_gaps
from backspan.findings.candidate import FIRST_STEP, Candidate
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.registry import rule
from backspan.findings.rules.data_loading import ADVICE, HOST_ALARM
from backspan.model.columns import NONE, Ints
from backspan.model.recording import Kind

_MOST_LINES = 20
# These are the torch ops that hand-written batching code calls. They have no kind in common.
_MAKERS = {f"aten::{name}" for name in ("lift_fresh", "stack", "cat", "randn", "rand", "randint", "index", "slice")}


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    """Find pauses in a function that creates tensors before the forward pass and takes no part in that pass."""
    detailed = evidence.detailed
    if detailed.recording.marks is None:
        return
    events, sites = detailed.events, detailed.labels.sites

    def functions(time_ns: Ints) -> list[tuple[str, str] | None]:
        return [
            (sites[at].file, sites[at].function) if at != NONE else None for at in detailed.site_at(time_ns).tolist()
        ]

    found = host_gaps.find_pauses(detailed)
    if not len(found.start_ns):
        return
    ops_ns = events.start_ns[(events.kind == Kind.OP) & (detailed.links.ops.parent == NONE)]
    makes = detailed.recording.named(_MAKERS.__contains__) & (detailed.links.ops.parent == NONE)
    training = {None, *functions(ops_ns[detailed.attribution.phases.at(ops_ns) != Phase.OTHER])}
    feeding = set(functions(events.start_ns[makes])) - training
    middle_ns = (found.start_ns + found.end_ns) // 2
    is_between = detailed.attribution.phases.at(middle_ns) == Phase.OTHER
    marks = detailed.recording.marks
    before_ns = [marks.time_ns[max(mark - _MOST_LINES, 0) : mark + 1][::-1] for mark in marks.at(middle_ns).tolist()]
    # The function that pauses, and the one that ran before it, which may have called it.
    chains = [list(dict.fromkeys(functions(time_ns)))[:2] for time_ns in before_ns]
    is_feeding = [not feeding.isdisjoint(chain) and training.isdisjoint(chain[:1]) for chain in chains]
    is_loading = is_between & np.array(is_feeding)
    if not is_loading.any():
        return
    length_ns, profiled = found.end_ns - found.start_ns, host_gaps.find_pauses(evidence)
    share = float(length_ns[is_loading].sum() / length_ns[is_between].sum())
    profiled = host_gaps.only(profiled, evidence.attribution.phases.at(profiled.start_ns) == Phase.OTHER)
    site = commonest(detailed.site_at(middle_ns[is_loading]), length_ns[is_loading])
    spent = evidence.part(share * float(host_gaps.lasting_us(evidence, profiled).mean()))
    facts = [f"While tensors are made for the forward pass, `{sites[site].function}` spends {spent} outside any op."]
    caveats = ("No DataLoader was seen, so it is only inferred that these tensors are the batch.",)
    advice = replace(
        ADVICE,
        cure=f"`{sites[site].function}` makes each batch in the training process, and the step waits for it. Do once, "
        "before the loop, whatever is the same for every batch. Let a loader's workers do the rest while the "
        "step runs.",
        before="for index in range(steps):\n    train(make_batch(index))",
        after="loader = DataLoader(range(steps), batch_size=None, collate_fn=make_batch, num_workers=2)\n"
        "for batch in loader:\n    train(batch)",
        caveats=(*ADVICE.caveats, "Workers get a copy of the data, and do not see what the training adds to it later."),
    )
    us = share * host_gaps.cost_us(evidence, profiled)
    yield Candidate(advice, us, facts, site, FIRST_STEP, HOST_ALARM, caveats, timed_by="host")
