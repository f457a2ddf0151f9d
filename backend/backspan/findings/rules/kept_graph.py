from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from backspan.findings.candidate import NEVER, Advice, Candidate
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule
from backspan.model.observed.script_state import Keeper, KeptGraphs
from backspan.model.units import size

ADVICE = Advice(
    "kept_graph",
    "Every step's graph is kept alive",
    "This line updates a tensor from its own earlier value and from one that is attached to the graph, which chains "
    "the graphs of all steps together. Detach the new value, or make the update under `torch.no_grad()`.",
    "running = 0.9 * running + 0.1 * value",
    "running = 0.9 * running + 0.1 * value.detach()",
    ("If a later backward pass is meant to go through these steps, keep the graphs, and call it more often.",),
    explains=("growing_memory",),
)
_COLLECTED = replace(
    ADVICE,
    cure="This line adds a tensor that is still attached to its graph to a {collection}, which keeps that graph alive. "
    "Detach it first, or keep a number from `.item()`.",
    before="history.append(loss)",
    after="history.append(loss.detach())",
    caveats=("A window that you trim yourself looks the same until it is full.", *ADVICE.caveats),
)
_WINDOW = replace(_COLLECTED, title="A window of recent steps keeps their graphs alive", caveats=ADVICE.caveats)
# A window that holds this many items, or this many bytes when it is full, is as bad as a leak.
_LONG_WINDOW, _LARGE_WINDOW_BYTES = 1000, 1 << 30
_MOST_OTHER_LINES = 4
_LEAST_BYTES = 1024


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    graphs = evidence.recording.observed.state.graphs
    if not (graphs and graphs.keepers):
        return
    # One finding for each cure, since the lines of a kind usually stand together.
    alike = defaultdict[tuple[bool, bool], list[Keeper]](list)
    for keeper in graphs.keepers:
        alike[bool(keeper.collection), bool(keeper.most_items)].append(keeper)
    for _, (first, *others) in sorted(alike.items()):
        most_items = max(one.most_items or 0 for one in (first, *others))
        advice = _WINDOW if most_items else _COLLECTED if first.collection else ADVICE
        advice = replace(advice, cure=advice.cure.format(collection=f"`{first.collection}`"))
        is_small = (
            0 < most_items < _LONG_WINDOW and most_items * (graphs.saved_bytes_per_step or 0) < _LARGE_WINDOW_BYTES
        )
        facts = _facts(graphs, most_items) + _other_lines(others)
        yield Candidate(advice, None, facts, alarm_share=NEVER if is_small else 0, at=first.site)


def _facts(graphs: KeptGraphs, most_items: int) -> list[str]:
    facts = [
        f"{graphs.nodes:,} nodes of earlier steps were alive in the last traced step, and each step adds "
        f"{graphs.nodes_per_step:,}" + (f" until the window is full, at {most_items:,} items." if most_items else ".")
    ]
    saved = graphs.saved_bytes_per_step
    if saved is not None and saved >= _LEAST_BYTES:
        later = (
            f"The full window holds at most {size(most_items * saved)}."
            if most_items
            else f"If none are let go, in 1,000 steps that is {size(1000 * saved)}."
        )
        facts.append(f"One step's nodes hold {size(saved)} of saved tensors. {later}")
    elif saved is not None:
        facts.append("They hold next to no saved tensors, but each node takes host memory.")
    return facts


def _other_lines(keepers: list[Keeper]) -> list[str]:
    places = [f"{one.site.file}:{one.site.line}" for one in keepers[:_MOST_OTHER_LINES] if one.site]
    return [f"The same happens at {', '.join(places)}, which must change too."] if places else []
