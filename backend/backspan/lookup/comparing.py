"""Finds the two runs of a comparison, each in local files or stored on a service, and compares them."""

import os
from dataclasses import dataclass

from backspan.comparison.build import build_comparison
from backspan.comparison.estimate import Noise
from backspan.comparison.schema import Comparison
from backspan.errors import InputError
from backspan.lookup.references import Reference
from backspan.lookup.runs import FoundRun, Read, StoredRun, find_run, read_quietly
from backspan.lookup.service import Service

_BRANCH_PREFIX = "branch:"
# Of this many latest runs of a branch, one that was not disturbed is preferred.
_CANDIDATES = 10


@dataclass(frozen=True)
class _Series:
    project: str
    name: str
    hardware: str


def compare_runs(
    base: Reference,
    new: Reference,
    service: Service,
    read: Read = read_quietly,
    *,
    rank: int | None = None,
    project: str | None = None,
    name: str | None = None,
) -> Comparison:
    """Compare NEW with BASE. `project` and `name` choose the series where BASE is `baseline` or `branch:NAME`."""
    new_run = find_run([new], service, read)
    new_side = new_run.compared(rank)
    base = os.fspath(base)
    if (base == "baseline" or base.startswith(_BRANCH_PREFIX)) and not os.path.exists(base):  # noqa: PTH110
        record = new_run.record if isinstance(new_run, StoredRun) else {}
        hardware = new_side.report.provenance.hardware or ""
        project = project or record.get("project") or service.client.get("/me")["default_project"]
        series = _Series(project, name or new_run.series_name, hardware)
        base = _find_in_series(base, series, record.get("id"), service)
    base_run = find_run([base], service, read)
    return build_comparison(base_run.compared(rank), new_side, _series_noise(base_run, new_run))


def _find_in_series(which: str, series: _Series, new_id: str | None, service: Service) -> str:
    """Return the id of the series' pinned baseline, or of a branch's latest run other than NEW."""
    wanted = {"baseline": True} if which == "baseline" else {"branch": which.removeprefix(_BRANCH_PREFIX)}
    if wanted == {"branch": ""}:
        raise InputError("Name the branch, as in branch:main.")
    runs = service.client.get("/runs", **vars(series), **wanted, status="ready", limit=_CANDIDATES)["items"]
    for run in sorted(runs, key=lambda run: bool(run.get("disturbance"))):
        if which == "baseline" or run["id"] != new_id:
            return str(run["id"])
    what = "no pinned baseline" if which == "baseline" else f"no other run of the branch {wanted['branch']!r}"
    raise InputError(
        f"The series {series.name!r} on {series.hardware or 'any hardware'} in the project "
        f"{series.project!r} has {what}. --project and --name choose another series."
    )


def _series_noise(base: FoundRun, new: FoundRun) -> Noise | None:
    """Return the run-to-run noise of BASE's series, or of NEW's if only NEW is stored."""
    stored = [run for run in (base, new) if isinstance(run, StoredRun)]
    noise = stored[0].client.get(f"/runs/{stored[0].id}/noise", without=stored[-1].id) if stored else None
    return Noise(**noise) if noise else None
