"""The report, the comparison, the what-if and the tables of runs, local or stored."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, get_args, get_type_hints

from backspan import pipeline
from backspan.comparison.schema import Comparison
from backspan.errors import InputError
from backspan.lookup.comparing import compare_runs
from backspan.lookup.references import Reference
from backspan.lookup.runs import LocalRun, find_run
from backspan.lookup.service import Service
from backspan.model.what_if import WhatIf
from backspan.pipeline import Profiler, exported
from backspan.render import comparison_text
from backspan.render.notebook import NotebookReport
from backspan.render.notebook_comparison import comparison_as_html

if TYPE_CHECKING:
    import pyarrow as pa

    from backspan.tabular.run_tables import Tables

_COMPARED_TABLES = (
    *("phases", "lines", "rest", "modules", "ops", "op_rest", "shapes", "kernels"),
    *("memory_kinds", "memory_lines", "differing_gradients"),
)


class NotebookComparison(Comparison):
    """The comparison that the Python API returns. A notebook displays its verdict and its largest changes."""

    def table(self, name: str) -> "pa.Table":
        """Return one of its lists of rows, such as "lines", "modules" or "ops", as an Arrow table."""
        from backspan.tabular.rows import table_of

        if name not in _COMPARED_TABLES:
            raise InputError(f"A comparison has no table {name!r}. It has {', '.join(_COMPARED_TABLES)}.")
        (row_type,) = get_args(get_type_hints(Comparison)[name])
        return table_of(getattr(self, name), row_type, ("name", "file", "line", "root", "path", "op", "shape"))

    def __repr__(self) -> str:
        verdict, ratio = comparison_text.verdict(self), comparison_text.step_ratio(self)
        return f"<{verdict}: {ratio}. Gradients: {self.gradients}>"

    def _repr_html_(self) -> str:
        return comparison_as_html(self)


def report(
    *sources: Reference | Profiler,
    rank: int | None = None,
    peaks: str | None = None,
    server: str | None = None,
    token: str | None = None,
) -> NotebookReport:
    """Return the report of one run, as `backspan report --json` has it.

    The run is a run file, a stopped torch profiler, the traces, folders or archives of its ranks, or a stored run's id
    or link. The tables are those of `rank`, by default the link's or else the lowest. torch can export a profiler only
    once. `peaks` is what the option `--peaks` takes.
    """
    with exported(sources) as references:
        run = find_run(references, Service(server, token))
        if isinstance(run, LocalRun):
            return pipeline.report(*run.paths, rank=rank, peaks=peaks)
        return NotebookReport(**vars(run.report(rank, peaks=peaks)))


def compare(
    base: Reference | Profiler,
    new: Reference | Profiler,
    *,
    rank: int | None = None,
    project: str | None = None,
    name: str | None = None,
    server: str | None = None,
    token: str | None = None,
) -> NotebookComparison:
    """Tell whether `new` is faster than `base`, where, and whether the gradients agree, as `backspan compare` does.

    `base` may also be "baseline" or "branch:NAME", in the series of `new` or in the one of `project` and `name`.
    """
    with exported([base, new]) as (before, after):
        found = compare_runs(before, after, Service(server, token), rank=rank, project=project, name=name)
    return NotebookComparison(**vars(found))


def what_if(
    *sources: Reference | Profiler,
    scale: Mapping[str, float],
    rank: int | None = None,
    server: str | None = None,
    token: str | None = None,
) -> WhatIf:
    """Predict the step with parts of it scaled, as in `scale={"kernels": 0.5}`. The keys are those of `--scale`."""
    if not isinstance(scale, Mapping):
        raise InputError('`scale` maps what to change to its factor, as in scale={"kernels": 0.5}.')
    with exported(sources) as references:
        run = find_run(references, Service(server, token))
        return run.what_if([f"{target}={factor}" for target, factor in scale.items()], rank)


def tables(*sources: Reference | Profiler, server: str | None = None, token: str | None = None) -> "Tables":
    """Return a run's events and the tables of its report, as Arrow tables by name, with the rows of all ranks."""
    from backspan.tabular.run_tables import Tables

    with exported(sources) as references:
        return Tables(find_run(references, Service(server, token)))


def sql(query: str, *sources: Reference | Profiler, server: str | None = None, token: str | None = None) -> "pa.Table":
    """Run DuckDB's SQL over a run's `tables` in this process, without holding its events in memory."""
    import pyarrow as pa

    from backspan.tabular.sql import answer

    lacks: list[str] = []
    with exported(sources) as references:
        run = find_run(references, Service(server, token))
        table = answer(query, run, lacks.extend, lambda rows: pa.table({}) if rows is None else rows.to_arrow_table())
    for warning in lacks:
        warnings.warn(warning, stacklevel=2)
    return table
