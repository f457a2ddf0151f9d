"""Finds the rules and runs them.

To add a rule, add a module to `backspan.findings.rules` with a function named `find` that is marked with `@rule`.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from backspan.findings import rules
from backspan.findings.candidate import Candidate
from backspan.findings.evidence import Evidence
from backspan.findings.rank_evidence import RankEvidence
from backspan.findings.sampled_evidence import SampledEvidence
from backspan.model.notices import Notice

AnyEvidence = Evidence | SampledEvidence | RankEvidence
_Taken = TypeVar("_Taken", bound=AnyEvidence)


@dataclass(frozen=True)
class Rule(Generic[_Taken]):
    name: str
    takes: type[_Taken]
    find: Callable[[_Taken], Iterator[Candidate]]
    wins_ties: bool
    reads_light: bool


def rule(
    takes: type[_Taken], *, wins_ties: bool = False, reads_light: bool = False
) -> Callable[[Callable[[_Taken], Iterator[Candidate]]], Rule[_Taken]]:
    """Declare a rule and the evidence that it takes: a trace, samples, or the ranks of a run.

    Findings that would recover the same time are listed by the names of their rules, after those with `wins_ties`.
    A rule runs on a light recording only with `reads_light`, since that lacks most ops and their times: see `Light`.
    """
    return lambda find: Rule(find.__module__.rpartition(".")[2], takes, find, wins_ties, reads_light)


@cache
def all_rules() -> tuple[Rule[Any], ...]:
    """Import every module of `backspan.findings.rules`, and return their rules in the order in which they run."""
    modules = pkgutil.iter_modules(rules.__path__, f"{rules.__name__}.")
    found: list[Rule[Any]] = [importlib.import_module(module.name).find for module in modules]
    return tuple(sorted(found, key=lambda one: (not one.wins_ties, one.name)))


def run_rules(evidence: AnyEvidence) -> tuple[list[Candidate], str | None]:
    """Run the rules that take this evidence. Return their candidates and, if a rule failed, a doubt for `sum_up`.

    A rule that fails adds a warning to the report, because an odd recording's tables are useful without its findings.
    """
    candidates: list[Candidate] = []
    doubt, is_light = None, isinstance(evidence, Evidence) and evidence.recording.light is not None
    for one in all_rules():
        if not isinstance(evidence, one.takes) or (is_light and not one.reads_light):
            continue
        try:
            candidates += one.find(evidence)
        except (ArithmeticError, LookupError, ValueError) as error:
            doubt = "a check failed"
            text = f"This recording could not be checked for {one.name}: {error!r}."
            evidence.report.notices += [Notice("check_failed", text)]
    return candidates, doubt
