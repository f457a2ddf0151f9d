"""The checks of the reports, which need the packages of Backspan's analysis."""

import math
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from backspan import pipeline
from backspan.model.report import Finding, Report
from gpu.cases import VARIANTS, Case, Saved
from gpu.checks import Check, Failed, expect, expect_close, whole_variants


def report_checks(case: Case, saved: Saved, on_gpu: bool) -> Iterator[Check]:
    for variant in whole_variants(case):
        yield f"{variant}: its report adds up", partial(_adds_up, saved, variant, on_gpu)
    if not case.finding:
        yield "fault: its report says why memory ran out", partial(_shows_the_failure, saved, on_gpu)
    elif on_gpu:
        yield f"fault: draws {case.finding}", partial(_is_found, case, saved)
        yield f"fix: removes {case.finding}", partial(_is_gone, case, saved)
    if case.name == "hidden_sync":
        yield "fault: the product's line has its forward and backward work", partial(_charges_product, saved, on_gpu)
        if not on_gpu:
            yield "fault: reading a value is no synchronisation on a CPU", partial(_is_absent, case, saved)


@cache
def _report(run_file: Path) -> Report:
    return pipeline.report(run_file)


def _findings(case: Case, saved: Saved, variant: str) -> list[Finding]:
    return [finding for finding in _report(saved.run_file(variant)).findings if finding.kind == case.finding]


def _adds_up(saved: Saved, variant: str, on_gpu: bool) -> str:
    report = _report(saved.run_file(variant))
    expect(report.clock == ("device" if on_gpu else "host"), f"It is on the {report.clock}'s clock.")
    total_us = sum(line.forward_us + line.backward_us for line in report.lines) + sum(row.us for row in report.rest)
    seen = f"{total_us / 1e3:.3f} ms of {report.steps.mean_us / 1e3:.3f} ms"
    return expect(math.isclose(total_us, report.steps.mean_us, rel_tol=1e-3), seen)


def _shows_the_failure(saved: Saved, on_gpu: bool) -> str:
    report = _report(saved.run_file("fault"))
    if not (report.memory and (failure := report.memory[0].failure)):
        raise Failed("It has no failed request.")
    # On a CPU the case asks for more than any leak could explain.
    return expect(
        (failure.cause == "leak" and failure.leaks[0].line) or not on_gpu, " ".join(report.findings[0].evidence)
    )


def _is_found(case: Case, saved: Saved) -> str:
    others = [finding.kind for finding in _report(saved.run_file("fault")).findings]
    expect(found := _findings(case, saved, "fault"), f"It draws only {others}.")
    line = saved.read("lines").get(case.name)
    expect(line in (None, found[0].line), f"It is on line {found[0].line}, and not on line {line}.")
    bare = saved.read("bare")
    estimate_ms, gain_ms = (found[0].recoverable_us or math.nan) / 1e3, (bare["fault"] - bare["fix"]) / 1e3
    return f"{found[0].severity}, with an estimate of {estimate_ms:.3f} ms where the fix gains {gain_ms:.3f} ms"


def _is_gone(case: Case, saved: Saved) -> str:
    before_us, after_us = (
        sum(finding.recoverable_us or 0 for finding in _findings(case, saved, variant)) for variant in VARIANTS
    )
    return expect(after_us < before_us / 2, f"{before_us / 1e3:.3f} ms before, and {after_us / 1e3:.3f} ms after")


def _is_absent(case: Case, saved: Saved) -> str:
    found = _findings(case, saved, "fault")
    return expect(not found, f"{len(found)} such findings")


def _charges_product(saved: Saved, on_gpu: bool) -> str:
    report, line = _report(saved.run_file("fault")), saved.read("lines")["product"]
    expect(rows := [row for row in report.lines if row.line == line], f"The report has no line {line}.")
    memory = report.memory[0].name
    expect(memory.startswith("GPU" if on_gpu else "Host"), f"Its first memory is {memory}.")
    if not on_gpu:
        return expect(rows[0].forward_us and rows[0].backward_us, f"line {line}")
    product_us = saved.read("bare")["product"]
    return f"{expect_close(rows[0].forward_us, product_us)}; {expect_close(rows[0].backward_us, 2 * product_us)}"
