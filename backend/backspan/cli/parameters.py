"""The arguments and options that many commands share. This file imports little, because every command loads it."""

from pathlib import Path
from typing import Annotated

import typer

from backspan.model.given_peaks import PEAKS_VARIABLE, GivenPeaks
from backspan.remote import hosts
from backspan.render.table_choice import By

DEFAULT_PORT, DEFAULT_SERVER = hosts.DEFAULT_PORT, hosts.DEFAULT_SERVER

OneRun = Annotated[
    list[str],
    typer.Argument(metavar="RUN...", help="A run file, the traces or folder of one run, or a stored run's id or link."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document; all else goes to standard error.")]
Brief = Annotated[
    bool, typer.Option("--brief", help="Print under 4 kB: the verdict, findings, top lines, and what is unknown.")
]
TableBy = Annotated[
    By | None,
    typer.Option(
        "--by", help="The table to print. JSON has them all.", show_default="lines or else ops, and your own ranges"
    ),
]
Top = Annotated[int, typer.Option(min=1, metavar="N", help="How many rows of the table to print.")]
NoSource = Annotated[
    bool, typer.Option("--no-source", help="Leave out all source text. Files, lines and functions are still named.")
]


def _checked_peaks(text: str | None) -> str | None:
    """Refuse a mistake before a script has run or a trace has been read."""
    if text:
        GivenPeaks.parse(text)
    return text


Peaks = Annotated[
    str | None,
    typer.Option(
        metavar="RATES",
        envvar=PEAKS_VARIABLE,
        callback=_checked_peaks,
        help="The hardware's peaks in TFLOP/s and GB/s, as fp32=19.5,bf16=312,bandwidth=1555, or a JSON file of them.",
        show_default="a GPU's data sheet, or a CPU's measured rates",
    ),
]


def _checked_limit(text: str | None) -> str | None:
    if text is not None:
        from backspan.model.fit import MemoryLimit

        MemoryLimit.parse(text)
    return text


FitTo = Annotated[
    str | None,
    typer.Option(
        "--fit",
        metavar="LIMIT",
        callback=_checked_limit,
        help="Plan how to bring the peak memory to a size such as 8GiB, or to a share of itself such as 70%.",
    ),
]

DataDir = Annotated[
    Path | None, typer.Option(help="Where the database and files are kept.", show_default="your user data folder")
]
Server = Annotated[str, typer.Option(envvar="BACKSPAN_SERVER", metavar="URL", help="The service's address.")]
Token = Annotated[
    str | None, typer.Option(envvar="BACKSPAN_TOKEN", help="Needed for a service on another machine or account.")
]
Project = Annotated[
    str | None,
    typer.Option(
        envvar="BACKSPAN_PROJECT", help="The project that it belongs to.", show_default="the token's, or default"
    ),
]
Name = Annotated[str | None, typer.Option(help="The run's name.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", help="A tag for the run. Can be repeated.")]
Notes = Annotated[str, typer.Option(help="Notes on the run.", show_default=False)]
