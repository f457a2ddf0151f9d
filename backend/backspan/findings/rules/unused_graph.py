from collections.abc import Iterator

from backspan.findings.candidate import Advice, Candidate
from backspan.findings.evidence import Evidence
from backspan.findings.registry import rule

ADVICE = Advice(
    "unused_graph",
    "Graphs are kept for a backward pass that never runs",
    "This call records a graph with all its activations, and something keeps the output, and so the graph. Run "
    "inference under `torch.no_grad()`. `model.eval()` alone does not stop the recording.",
    "outputs.append(model(x))",
    "with torch.no_grad():\n    outputs.append(model(x))",
    ("If a backward pass follows the part that was recorded, these graphs are needed.",),
    explains=("growing_memory", "kept_graph"),
)


@rule(Evidence, reads_light=True)
def find(evidence: Evidence) -> Iterator[Candidate]:
    if graphs := evidence.recording.observed.state.unused_graphs:
        fact = f"The graphs of at least {graphs.count:,} calls were alive together, and no backward pass ran."
        yield Candidate(ADVICE, None, [fact], alarm_share=0, at=graphs.site)
