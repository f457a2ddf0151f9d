from collections.abc import Iterator

import numpy as np

from backspan.findings.candidate import NEVER, Advice, Candidate
from backspan.findings.evidence import Evidence, commonest
from backspan.findings.registry import rule
from backspan.model.columns import NONE, pick
from backspan.model.units import size

ADVICE = Advice(
    "growing_memory",
    "Memory grows with each step",
    "Something keeps tensors from every step. One that is still attached keeps its graph too. Keep numbers instead, "
    "or detach what you keep, move it off the device, and bound the collection.",
    "history.append(output)\ntotal += loss",
    "history.append(output.mean().item())\ntotal += loss.detach()",
    ("A buffer that is still filling looks the same.",),
)
_LEAST_BYTES = 256 << 10
# The growth per step, as a share of peak memory, from which this is listed and from which it is an alarm.
_LEAST_SHARE, _ALARM_SHARE = 0.002, 0.02


@rule(Evidence)
def find(evidence: Evidence) -> Iterator[Candidate]:
    detailed = evidence.detailed
    allocations, steps = detailed.recording.allocations, detailed.recording.steps
    if allocations is None or len(steps) < 2 or allocations.window.max() > 0:
        return
    on_device = bool(allocations.on_device.any())
    allocations = allocations.select(allocations.on_device == on_device)
    step = steps.containing(allocations.time_ns)
    # Skip the first step, because it may lack the frees of blocks that were allocated before the recording.
    growth = np.bincount(step[step != NONE], allocations.size_bytes[step != NONE], len(steps))[1:]
    least, pool = float(growth.min()), evidence.report.memory[0]
    # What a leak has kept in earlier steps must not make it look small.
    peak_bytes = pool.peak_bytes - (0 if on_device else pool.start_bytes)
    if least < max(_LEAST_BYTES, _LEAST_SHARE * peak_bytes):
        return
    order = np.argsort(allocations.address, kind="stable")
    last = order[np.append(np.diff(allocations.address[order]) != 0, True)]
    kept = allocations.select(
        last[(allocations.size_bytes[last] > 0) & (step[last] != NONE) & (step[last] < len(steps) - 1)]
    )
    # Where batches differ in size, the last step's blocks may just be larger than those that it freed.
    if (allocations.address != NONE).any() and kept.size_bytes.sum() < least / 2:
        return
    op = detailed.links.ops.at(kept.lane, kept.time_ns)
    sites = detailed.site_at(kept.time_ns) if detailed.recording.marks else pick(detailed.labels.site, op)
    site = commonest(sites, kept.size_bytes)
    keeper = max(evidence.recording.observed.memory.growing, key=lambda one: one.tensor_bytes, default=None)
    keeper = keeper if keeper and keeper.site and keeper.tensor_bytes >= least / 2 else None
    most_items = keeper and keeper.most_items
    future = f"If that goes on, in 1,000 steps it is {size(1000 * least)}."
    facts = [
        f"{pool.name} memory ends {'each of ' + str(len(growth)) + ' steps' if len(growth) > 1 else 'a step'} at least "
        f"{size(least)} higher than it began. {f'It is full at {most_items:,} items.' if most_items else future}"
    ]
    if keeper:
        facts.append(f"This line keeps them in `{keeper.name}`.")
    if site != NONE:
        facts.append(f"Most of what stays was allocated {f'at {evidence.place(site)}' if keeper else 'here'}.")
    name = detailed.commonest_name(op[op != NONE]) if site == NONE and (op != NONE).any() else None
    is_fast = least >= max(_ALARM_SHARE * peak_bytes, 4 * _LEAST_BYTES) and not most_items
    # `kept_graph` judges a window of graphs by its size when it is full.
    graphs = evidence.recording.observed.state.graphs
    is_window = graphs and graphs.are_bounded and (graphs.saved_bytes_per_step or 0) >= least / 2
    if not is_window:
        yield Candidate(
            ADVICE, None, facts, site, name, alarm_share=0 if is_fast else NEVER, at=keeper.site if keeper else None
        )
