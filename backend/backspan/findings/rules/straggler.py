from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from backspan.analysis.sections.kernels import KernelKind
from backspan.findings.candidate import NEVER, Advice, Candidate
from backspan.findings.estimates import with_gain
from backspan.findings.rank_evidence import RankEvidence
from backspan.findings.registry import rule
from backspan.model.report import RankRow
from backspan.model.units import duration

_ADVICE = Advice(
    "straggler",
    "One rank holds up the others",
    "",
    "if rank == 0:\n    torch.save(state, path)",
    "if rank == 0 and step % 1000 == 0:\n    torch.save(state, path)",
    ("The next slowest rank then sets the pace.",),
)


@rule(RankEvidence)
def find(evidence: RankEvidence) -> Iterator[Candidate]:
    report = evidence.report
    found = report.straggler
    if found is None:
        return
    late = next(row for row in report.ranks if row.rank == found.rank)
    facts = [
        f"Rank {found.rank} reaches {found.came_last:,} of {found.collectives:,} collectives last.",
        f"The median rank spends {duration(found.late_us)} a step longer in them.",
    ]
    # Fixing this rank saves only its lag behind the second latest rank.
    runner_up_us = max((row.late_us or 0 for row in report.ranks if row is not late), default=0)
    caveats = ("With one step, this can also be a late start of that rank's profiler.",) * (late.steps == 1)
    caveats += ("The run was disturbed, so other load may have made it late.",) * bool(report.steps.disturbed)
    recoverable_us = found.late_us - max(runner_up_us, 0)
    name = next((row.name for row in report.kernels if row.kind == KernelKind.COMMUNICATION.value), None)
    advice = _advice(late, [row for row in report.ranks if row is not late], found.late_us)
    own = Candidate(advice, recoverable_us, facts, name=name, alarm_share=NEVER if caveats else 0.1, caveats=caveats)
    step_us = report.steps.unprofiled_median_us or report.steps.mean_us
    yield own if evidence.straggler_us is None else with_gain(own, evidence.straggler_us, step_us)


def _advice(late: RankRow, others: list[RankRow], late_us: float) -> Advice:
    """Choose the cure by the phase in which the late rank loses the most time to the others."""
    extra_us = {
        phase.name: phase.us - median([one.us for row in others for one in row.phases if one.name == phase.name] or [0])
        for phase in late.phases
    }
    phase = max(extra_us, key=extra_us.__getitem__, default=None)
    if phase is None or extra_us[phase] < late_us / 3:
        # The other ranks wait inside their own phases, which can hide the difference.
        seen = f"No phase of rank {late.rank} stands out, so compare its timeline with another rank's."
    else:
        seen = f"Rank {late.rank} spends {duration(extra_us[phase])} more than the median rank in the {phase} phase."
        if phase == "other":
            return replace(
                _ADVICE, cure=f"{seen} Look for logging or checkpoints that only it does, and do them less often."
            )
        if phase == "data":
            return replace(
                _ADVICE,
                cure=f"{seen} Give its loader more workers, and check its host's disk and free cores.",
                before="loader = DataLoader(dataset, num_workers=workers)",
                after="loader = DataLoader(dataset, num_workers=2 * workers, persistent_workers=True)",
            )
    return replace(
        _ADVICE,
        cure=f"{seen} Give each rank the same amount of work. If its kernels are slower for equal work, check its "
        "GPU's clocks.",
        before="mine = samples[rank::world_size]",
        after="mine = sorted(samples, key=len)[rank::world_size]",
    )
