from collections.abc import Iterator
from dataclasses import replace

from backspan.findings.candidate import NEVER, Advice, Candidate
from backspan.findings.obstacle_advice import KIND, SYMPTOMS, advice_for, is_outer_loop
from backspan.findings.obstacle_costs import ObstacleCost, obstacle_costs
from backspan.findings.registry import rule
from backspan.findings.sampled_evidence import SampledEvidence
from backspan.model.locations import Site
from backspan.model.op_kinds import OpKind
from backspan.model.samples import Work

ADVICE = Advice(
    KIND,
    "Scalar work is dominated by dispatch",
    "Zygote makes a pullback for every scalar operation, and where it cannot infer their types each is boxed and "
    "called dynamically. With few inputs, hand this part to forward mode with `Zygote.forwarddiff`. Otherwise write "
    "it as operations on whole arrays, or give the function an `rrule` of its own.",
    "values = make_curve(knots, heights).(queries)",
    "values = Zygote.forwarddiff(h -> make_curve(knots, h).(queries), heights)",
    (
        "`forwarddiff` runs the function once for every 12 inputs and keeps its whole Jacobian.",
        "It drops the gradients of whatever its function captures, so pass all that you differentiate by as its input.",
    ),
    SYMPTOMS,
)
_NOT_ASKED = (
    "This profile does not show what hides the types. `backspan run` asks Julia's inference, and names the line, "
    "which often has a simpler cure. "
)
_NOTHING_FOUND = "Inference found no branch, global, field or captured variable that explains it."
_DOMINANT_SHARE = 0.25
_ALARM_SHARE = 0.1


@rule(SampledEvidence)
def find(evidence: SampledEvidence) -> Iterator[Candidate]:
    costs = obstacle_costs(evidence)
    yield from (_named(evidence, cost) for cost in costs)
    # Summing the gradients of a collection's items also dispatches for each item, but needs a different fix.
    dispatch = evidence.doing(Work.DISPATCH) & ~evidence.of_kind(OpKind.ADD) & ~evidence.is_indexing
    share, memory = evidence.share(dispatch), evidence.doing(Work.ALLOCATION, Work.GC)
    if share - sum(cost.dispatch for cost in costs) < _DOMINANT_SHARE or evidence.has_usual_multiple:
        return
    if evidence.samples.tells_work:
        seen = f"{share:.0%} of the time is dynamic dispatch and boxing, and {evidence.share(memory):.0%}"
        seen += " allocation and GC."
    else:
        seen = f"{share:.0%} of the samples are calls from Zygote's generated code into Julia's runtime."
    forward = evidence.share(dispatch & ~evidence.is_backward) / share
    facts = [seen, f"{forward:.0%} of those calls are in the forward pass.", *evidence.against_function()]
    facts += evidence.other_sites(dispatch)
    was_asked = evidence.samples.obstacles is not None
    advice = ADVICE if was_asked else replace(ADVICE, cure=_NOT_ASKED + ADVICE.cure)
    left_us = (evidence.share(dispatch | memory) - sum(cost.share for cost in costs)) * evidence.step_us
    yield Candidate(advice, left_us, facts + [_NOTHING_FOUND] * was_asked, evidence.costliest_site(dispatch))


def _named(evidence: SampledEvidence, cost: ObstacleCost) -> Candidate:
    obstacle, used = cost.obstacle, cost.obstacle.reach[0]
    together = cost.share + sum(other.share for other in cost.beside)
    facts = [
        f"It causes dynamic dispatch for {cost.dispatch:.0%} of the time, and allocation and GC for {cost.memory:.0%}."
    ]
    if (used.file, obstacle.used_line) != (obstacle.file, obstacle.line):
        facts.append(f"It is used at {used.file}:{obstacle.used_line}.")
    runs = f"runs {obstacle.calls:,} times" if obstacle.calls > 1 else f"keeps {obstacle.pullbacks:,} pullbacks"
    facts.append(f"The function there {runs} in each gradient.")
    if obstacle.more_lines:
        facts.append(f"It also branches at line {', '.join(map(str, obstacle.more_lines))}, and all branches must go.")
    if cost.beside:
        places = ", ".join(f"{other.obstacle.file}:{other.obstacle.line}" for other in cost.beside)
        facts.append(f"The types there are also hidden by {places}. Curing all of them could save {together:.0%}.")
    # Most recurrent models loop, and a loop is hard to remove. So it must cost much.
    least = _ALARM_SHARE if not is_outer_loop(obstacle) else NEVER if evidence.has_usual_multiple else _DOMINANT_SHARE
    return Candidate(
        advice_for(obstacle),
        cost.share * evidence.step_us,
        facts + evidence.against_function(),
        alarm_share=least * cost.share / together if least != NEVER else NEVER,
        at=Site(obstacle.file, obstacle.line, evidence.function_at(obstacle.file, obstacle.line)),
    )
