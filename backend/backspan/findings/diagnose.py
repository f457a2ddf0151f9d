"""Runs the rules on one recording."""

from backspan.analysis.attribution.build import Attribution
from backspan.analysis.schedule.build import schedule_of
from backspan.analysis.sections.coverage import lacks_its_backward, lacks_its_device
from backspan.analysis.sections.source_lines import SourceLines
from backspan.findings.candidate import NEVER, Candidate
from backspan.findings.estimates import Cure, Estimator, raise_masked
from backspan.findings.evidence import Evidence
from backspan.findings.general.step_work import split, step_work
from backspan.findings.gradient_cost import add_gradient_cost
from backspan.findings.grading import allowing_for_load, finding_of, ranked, without_symptoms
from backspan.findings.installed_packages import caveats_for
from backspan.findings.out_of_memory import finding_of_failure
from backspan.findings.registry import run_rules
from backspan.findings.rules import recompilation, warm_up
from backspan.findings.sampled_evidence import SUSPICIOUS_MULTIPLE, SampledEvidence
from backspan.findings.verdict import sum_up
from backspan.model.columns import NONE
from backspan.model.locations import Site
from backspan.model.recording import Kind, Recording
from backspan.model.report import Finding, Report
from backspan.model.samples import Samples, Work
from backspan.model.units import duration

_LEAST_SAMPLES = 50
_SUSPICIOUS_DISPATCH = 0.2
# A healthy backward pass takes up to about three times the forward pass, and more if it takes higher derivatives.
_SUSPICIOUS_RATIO, _SUSPICIOUS_HIGHER_ORDER_RATIO = 6, 20
# Estimates get a caveat if the profiled step is this much slower than the profiler's overhead explains.
_DISTORTED = 1.5
_DOMINANT_LINE = 0.5


def diagnose(recording: Recording, attribution: Attribution, report: Report) -> list[Cure]:
    """Add the findings and the diagnosis to a report that is otherwise complete. Return what can be replayed."""
    cures = []
    if recording.samples:
        _diagnose_samples(recording, recording.samples, attribution, report)
    elif recording.has_steps:
        cures = _diagnose_trace(recording, attribution, report)
    for pool in report.memory[:1]:
        if pool.failure:
            finding = finding_of_failure(pool, pool.failure)
            if finding.file and finding.line:
                finding.source = SourceLines(recording.sources).text_of(Site(finding.file, finding.line, "")) or None
            # A first step that was cut short says nothing of the others.
            is_cut_short = recording.observed.memory.exhaustion and not report.steps.unprofiled_us
            report.findings = [finding, *([] if is_cut_short else report.findings)]
        if pool.failure or not recording.has_steps:
            report.diagnosis = sum_up(report, report.diagnosis.unchecked if report.diagnosis else None)
    return cures


def _diagnose_trace(recording: Recording, attribution: Attribution, report: Report) -> list[Cure]:
    if lacks_its_device(attribution):
        lack = "could not be read" if recording.unread_device_work else "was not recorded"
        report.diagnosis = sum_up(report, f"nothing could be checked, as the device's work {lack}")
        return []
    if not report.steps.mean_us:
        report.diagnosis = sum_up(report, "nothing could be checked, as the steps have no length")
        return []
    evidence = Evidence(attribution, report)
    add_gradient_cost(evidence, recording.passes)
    candidates, failure = run_rules(evidence)
    unchecked = failure or _unchecked(evidence)
    if warm_up.is_all_warm_up(evidence):
        kinds = (warm_up.ADVICE.kind, recompilation.ADVICE.kind)
        candidates = [candidate for candidate in candidates if candidate.advice.kind in kinds]
        for candidate in candidates:
            candidate.alarm_share = NEVER
        unchecked = "the only step is mostly warm-up, and says little of later ones"
    estimator = Estimator(evidence, own) if (own := schedule_of(attribution)) else None
    candidates = list(map(estimator.replayed, candidates)) if estimator else candidates
    candidates = list(filter(None, (allowing_for_load(one, evidence.step_us, report.steps) for one in candidates)))
    graded = _add_findings(recording, attribution, report, candidates, evidence.step_us)
    cures = estimator.cures(graded) if estimator and (len(graded) > 1 or recording.processes > 1) else []
    together_us = estimator.together_us(cures) if estimator else None
    if own and own.schedule.is_parallel and not report.steps.disturbed:
        raise_masked(report.findings, cures, together_us, evidence.step_us)
    report.diagnosis = sum_up(report, unchecked, together_us)
    if caveat := _caveat_of_estimates(evidence):
        for finding in report.findings:
            if finding.recoverable_us:
                finding.caveats.append(caveat)
    return cures


def _caveat_of_estimates(evidence: Evidence) -> str | None:
    if evidence.report.steps.disturbed:
        return f"The run was disturbed, so the estimate is rough. It refers to a step of {duration(evidence.step_us)}."
    if (slower := evidence.overhead.unexplained) >= _DISTORTED:
        return (
            f"The profiled steps took {slower:.1f} times as long as recording their ops explains. "
            "If that fell mostly on this work, as fresh memory can, the estimate is too high."
        )
    return None


def _diagnose_samples(recording: Recording, samples: Samples, attribution: Attribution, report: Report) -> None:
    evidence, multiple = SampledEvidence(attribution, samples, report), report.gradient.multiple or 0
    dispatch = evidence.share(evidence.doing(Work.DISPATCH))
    doubts = {
        "there are too few samples to tell": samples.count < _LEAST_SAMPLES,
        "none of your code was differentiated": samples.differentiated == 0 and not samples.sites,
        "no backward pass of Zygote's was sampled": not samples.is_backward.any(),
        "dispatch and GC could not be checked": not samples.tells_work,
        f"the gradient costs {multiple:.0f} times the function": multiple >= SUSPICIOUS_MULTIPLE,
        f"{dispatch:.0%} of the time is dynamic dispatch": dispatch >= _SUSPICIOUS_DISPATCH,
    }
    candidates, failure = run_rules(evidence) if samples.count >= _LEAST_SAMPLES else ([], None)
    unchecked = failure or next((doubt for doubt, holds in doubts.items() if holds), None)
    _add_findings(recording, attribution, report, candidates, evidence.step_us)
    report.diagnosis = sum_up(report, unchecked)


def _add_findings(
    recording: Recording,
    attribution: Attribution,
    report: Report,
    candidates: list[Candidate],
    step_us: float,
) -> list[tuple[Candidate, Finding]]:
    """Grade the candidates, and return those that the report lists."""
    graded, labels, texts = [], attribution.labels, SourceLines(recording.sources)
    for candidate in candidates:
        at = candidate.at or (labels.sites[candidate.site] if candidate.site != NONE else None)
        if finding := finding_of(candidate, step_us, at, is_line=labels.sites_are_lines or bool(candidate.at)):
            if at and finding.line:
                finding.source = texts.text_of(at) or None
            finding.caveats[:0] = caveats_for(recording.origin, finding, report.lines)
            graded.append((candidate, finding))
    report.findings = ranked(without_symptoms(graded))
    return [pair for pair in graded if any(pair[1] is finding for finding in report.findings)]


def _unchecked(evidence: Evidence) -> str | None:
    """Return a reason not to call the run healthy even if no rule fires, or None if there is none."""
    if evidence.recording.light:
        return "most checks need the ops that a light recording leaves out"
    if not (evidence.events.kind == Kind.OP).any():
        return "most could not be checked, as no host ops were recorded"
    if lacks_its_backward(evidence.attribution):
        return "the backward pass is missing from the recording"
    if evidence.attribution.structure.activities.has_manual_backward:
        return "most checks of the backward pass cannot see the work that runs outside autograd"
    # If backward nodes create new nodes, as for a second derivative, the backward phase includes forward work.
    makes_nodes = evidence.links.is_maker & ~evidence.links.is_recomputed & (evidence.links.node != NONE)
    most = _SUSPICIOUS_HIGHER_ORDER_RATIO if makes_nodes.any() else _SUSPICIOUS_RATIO
    if (ratio := evidence.report.gradient.ratio or 0) >= most:
        return f"backward takes {ratio:.0f} times the forward pass"
    work = step_work(evidence)
    by_line = split((one for one in work.groups if not one.is_layer and one.site != NONE), lambda one: one.site)
    share = work.share(next(iter(by_line.values()), []))
    if work.has_lines and share >= _DOMINANT_LINE and any(one.is_layer and one.is_matrix_work for one in work.groups):
        return "one hand-written line outweighs all the layers, and no recording shows whether its work is needed"
    return None
