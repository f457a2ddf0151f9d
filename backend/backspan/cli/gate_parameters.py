"""The options of a comparison and its gate, which `run`, `compare` and `bisect` share."""

from typing import Annotated

import typer

_GATE = "Comparing"
AgainstRev = Annotated[
    str | None,
    typer.Option(metavar="REV", help="A git revision to compare the working tree with.", rich_help_panel=_GATE),
]
TimeBudget = Annotated[
    float,
    typer.Option(
        min=0, metavar="SECONDS", help="Start no further pair of processes after this long.", rich_help_panel=_GATE
    ),
]
Together = Annotated[
    bool,
    typer.Option(
        "--together/--apart",
        help="Keep both variants in memory and alternate their steps, or run one process at a time.",
        rich_help_panel=_GATE,
    ),
]
FailSlower = Annotated[
    float | None,
    typer.Option(
        min=0,
        metavar="PERCENT",
        help="Exit with 1 if NEW is this much slower, and with 3 if that cannot be ruled out.",
        rich_help_panel=_GATE,
    ),
]
FailGradients = Annotated[
    bool,
    typer.Option(
        "--fail-gradients",
        help="Exit with 1 if the gradients differ, and with 3 if that is unknown.",
        rich_help_panel=_GATE,
    ),
]
FailMemory = Annotated[
    float | None,
    typer.Option(
        min=0,
        metavar="PERCENT",
        help="Exit with 1 if NEW's peak memory is over this much higher, and with 3 if a whole peak is unknown.",
        rich_help_panel=_GATE,
    ),
]
AllowUndecided = Annotated[
    bool, typer.Option("--allow-undecided", help="Exit with 0 in place of 3.", rich_help_panel=_GATE)
]
Markdown = Annotated[
    bool, typer.Option("--markdown", help="Print a summary for a pull request.", rich_help_panel=_GATE)
]
