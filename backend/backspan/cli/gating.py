"""Prints a comparison, and exits as its gate decides."""

import sys

import typer

from backspan.comparison.gate import Gate, GateResult
from backspan.comparison.schema import Comparison
from backspan.render.markdown import comparison_as_markdown
from backspan.render.terminal.comparison import print_comparison
from backspan.render.terminal.text import plain


def show_and_gate(comparison: Comparison, gate: Gate, *, as_json: bool, markdown: bool) -> None:
    show_gated(comparison, gate.decide(comparison), as_json=as_json, markdown=markdown)


def show_gated(comparison: Comparison, result: GateResult | None, *, as_json: bool, markdown: bool) -> None:
    if markdown:
        print(comparison_as_markdown(comparison, result), flush=True)
    else:
        print_comparison(comparison, as_json)
    if result:
        allow = " --allow-undecided lets this pass." if result.exit_status == 3 else ""
        print(f"backspan: {result.title}. {plain(result.reason)}{allow}", file=sys.stderr)
        raise typer.Exit(result.exit_status)
