"""Prints a comparison, and exits as its gate decides."""

import sys

import typer

from backspan.comparison.gate import Gate, GateResult
from backspan.comparison.schema import Comparison
from backspan.errors import InputError
from backspan.render.brief.comparison import brief_comparison, comparison_text
from backspan.render.brief.room import print_text
from backspan.render.markdown import comparison_as_markdown
from backspan.render.terminal.comparison import print_comparison
from backspan.render.terminal.console import print_json
from backspan.render.terminal.text import plain


def check_one_form(*, as_json: bool, markdown: bool, brief: bool) -> None:
    if markdown and (as_json or brief):
        raise InputError(f"Give either {'--json' if as_json else '--brief'} or --markdown.")


def show_and_gate(comparison: Comparison, gate: Gate, *, as_json: bool, markdown: bool, brief: bool) -> None:
    show_gated(comparison, gate.decide(comparison), as_json=as_json, markdown=markdown, brief=brief)


def show_gated(
    comparison: Comparison, result: GateResult | None, *, as_json: bool, markdown: bool, brief: bool
) -> None:
    if markdown:
        print(comparison_as_markdown(comparison, result), flush=True)
    elif brief and as_json:
        print_json(brief_comparison(comparison, result))
    elif brief:
        print_text(comparison_text(brief_comparison(comparison, result)))
    else:
        print_comparison(comparison, as_json)
    if result:
        allow = " --allow-undecided lets this pass." if result.exit_status == 3 else ""
        print(f"backspan: {result.title}. {plain(result.reason)}{allow}", file=sys.stderr)
        raise typer.Exit(result.exit_status)
