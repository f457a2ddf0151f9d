"""The tools. An agent reads their docstrings and the descriptions of their parameters."""

import contextlib
import shutil
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

import anyio
import msgspec
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from backspan.agents.commands import Tell, run_command
from backspan.agents.kept_runs import new_run_folder
from backspan.comparison.schema import Comparison
from backspan.errors import InputError
from backspan.model.report import Report
from backspan.render.brief.comparison import brief_comparison, comparison_text
from backspan.render.brief.details import finding_details, line_details
from backspan.render.brief.report import brief_report, report_text

_BUDGET_S = 120

Script = Annotated[
    str,
    Field(description="A training script, or FILE:FUNCTION, where FUNCTION returns a function and its arguments."),
]
Args = Annotated[list[str] | None, Field(description="The script's own arguments, one word each.")]
IsModule = Annotated[bool, Field(description="Whether `script` names a module, as with `python -m`.")]
Folder = Annotated[str | None, Field(description="The working folder. By default, the one that the server started in.")]
Python = Annotated[str | None, Field(description="The project's interpreter, if the server's lacks its packages.")]
Run = Annotated[str, Field(description="A run file from an earlier answer, a trace, or a stored run's id or link.")]
Rank = Annotated[int | None, Field(ge=0, description="The rank of a distributed run. By default, the lowest.")]


class Tools:
    def __init__(self, python: str | None) -> None:
        self._python = python
        # Two scripts at once would disturb each other's times.
        self._measuring = anyio.Lock()

    async def profile(
        self,
        context: Context,
        script: Script,
        args: Args = None,
        is_module: IsModule = False,
        folder: Folder = None,
        python: Python = None,
    ) -> str:
        """Runs code: starts a PyTorch or Zygote script as it is, profiles a few training steps, and stops it.

        Start here. The answer has the verdict, the findings with what to change, the costliest lines, what is unknown,
        and a run file for `findings` and `line`. It takes the script's start-up and some 15 steps. Do not compare the
        times of two profiles: `judge` tells whether a change worked.
        """
        async with _call(context) as tell:
            out, document = await self._measure(tell, [], script, args, is_module, folder, python)
            return report_text(brief_report(str(out), msgspec.convert(document, Report)))

    async def judge(
        self,
        context: Context,
        script: Script,
        args: Args = None,
        revision: Annotated[str, Field(description="The git revision that holds the code before the change.")] = "HEAD",
        time_budget_s: Annotated[
            float, Field(ge=0, le=86400, description="Start no further pair of processes after this many seconds.")
        ] = _BUDGET_S,
        is_module: IsModule = False,
        folder: Folder = None,
        python: Python = None,
    ) -> str:
        """Runs code: runs a script in the working tree (NEW) and in a copy of a git revision (BASE), in turns.

        Call it after each edit, with no need to commit. It tells whether the step is faster, slower, no change or
        inconclusive, whether the gradients match, differ or are unknown, and which lines changed. A change is shown to
        work only by "faster, gradients match". With "gradients differ" the mathematics changed, however fast it is.
        "inconclusive" and "unknown" show nothing either way. The git state is not touched.
        """
        async with _call(context) as tell:
            options = [f"--against-rev={revision}", f"--time-budget={time_budget_s}"]
            out, document = await self._measure(tell, options, script, args, is_module, folder, python)
            comparison = msgspec.convert(document, Comparison)
            for side in (comparison.base, comparison.new):
                side.name = str(out.with_name(side.name))
            return comparison_text(brief_comparison(comparison))

    async def findings(
        self,
        context: Context,
        run: Run,
        number: Annotated[
            int | None,
            Field(ge=1, description="Give this finding in full, with an example and caveats. 1 is the first."),
        ] = None,
        rank: Rank = None,
    ) -> str:
        """Read a recorded run: its verdict, its findings with what to change, its costliest lines, and what is unknown.

        Ask for a finding by its number before you apply it, to see its example and its caveats.
        """
        async with _call(context) as tell:
            report = await _read(run, rank, tell)
            return report_text(brief_report(run, report)) if number is None else finding_details(run, report, number)

    async def line(
        self,
        context: Context,
        run: Run,
        file: Annotated[str, Field(description="The source file, as an earlier answer names it.")],
        line: Annotated[int, Field(ge=1, description="The line's number when the run was recorded.")],
        rank: Rank = None,
    ) -> str:
        """Read why one line of a recorded run is costly.

        The answer has its forward, backward and Python time, what that was spent on, the least time that the hardware
        allows, its ops with their shapes, its memory, and its findings.
        """
        async with _call(context) as tell:
            return line_details(run, await _read(run, rank, tell), file, line)

    async def _measure(
        self,
        tell: Tell,
        options: list[str],
        script: str,
        args: list[str] | None,
        is_module: bool,
        folder: str | None,
        python: str | None,
    ) -> tuple[Path, Any]:
        """Call `backspan run`, and return its run file and its document."""
        working_folder = Path(folder or "").absolute()
        if not working_folder.is_dir():
            raise InputError(f"There is no folder {working_folder}.")
        python = python or self._python
        options = [*options, *["-m"] * is_module, *[f"--python={python}"] * bool(python)]
        while self._measuring.locked():
            await tell("waiting for an earlier script to end")
            await anyio.sleep(0.5)
        async with self._measuring:
            out = new_run_folder() / "run.backspan"
            arguments = ["run", "--json", f"--out={out}", *options, "--", script, *(args or [])]
            try:
                return out, await run_command(arguments, working_folder, tell, out.with_name("output.log"))
            except anyio.get_cancelled_exc_class():
                shutil.rmtree(out.parent, ignore_errors=True)
                raise


async def _read(run: str, rank: int | None, tell: Tell) -> Report:
    arguments = ["report", "--json", *[f"--rank={rank}"] * (rank is not None), "--", run]
    return msgspec.convert(await run_command(arguments, Path.cwd(), tell), Report)


@contextlib.asynccontextmanager
async def _call(context: Context) -> AsyncIterator[Tell]:
    """Yield a function that reports progress, whose measure is the seconds so far. Pass a failure on to the agent."""
    began_s = time.monotonic()
    try:
        yield lambda message: context.report_progress(time.monotonic() - began_s, message=message)
    except InputError as error:
        raise ToolError(str(error)) from error
