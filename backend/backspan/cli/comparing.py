"""Finds the two runs of a comparison, each in a local file or stored on a service, and compares them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from backspan.cli.progress import showing_progress
from backspan.cli.reading import stored_run_id
from backspan.comparison.build import ComparedRun, build_comparison
from backspan.comparison.estimate import Noise
from backspan.comparison.schema import Comparison
from backspan.errors import InputError
from backspan.model.stored_reports import open_report
from backspan.render.terminal.text import plain

if TYPE_CHECKING:
    from backspan.remote.client import Client

_BRANCH_PREFIX = "branch:"
# Of this many latest runs of a branch, one that was not disturbed is preferred.
_CANDIDATES = 10


class RunComparer:
    """Compares two runs as `backspan compare` names them. It contacts the service only for a stored run."""

    def __init__(self, server: str, token: str | None, rank: int | None) -> None:
        self._server, self._token, self._rank = server, token, rank
        # The service's records of the stored runs that were opened. NEW is opened before BASE.
        self._stored: list[Any] = []
        # The run name that the last local file recorded.
        self._recorded_name: str | None = None

    def compare(self, base: str, new: str, project: str | None, name: str | None) -> Comparison:
        """Compare NEW with BASE. `project` and `name` choose the series where BASE is `baseline` or `branch:NAME`."""
        new_run = self._open(new)
        if not Path(base).exists() and (base == "baseline" or base.startswith(_BRANCH_PREFIX)):
            base = self._find_in_series(base, new_run, project, name)
        base_run = self._open(base)
        return build_comparison(base_run, new_run, self._series_noise())

    def _client(self) -> "Client":
        from backspan.remote.client import Client

        return Client(self._server, self._token)

    def _open(self, text: str) -> ComparedRun:
        if Path(text).exists():
            run, self._recorded_name = _read_file(Path(text), self._rank)
            return run
        if run_id := stored_run_id(text):
            return self._fetch(run_id)
        raise InputError(f"There is no file {text}, and that is no stored run's id or link.")

    def _find_in_series(self, which: str, new: ComparedRun, project: str | None, name: str | None) -> str:
        """Return the id of a run in NEW's series: the pinned baseline, or a branch's latest run other than NEW."""
        stored = self._stored[0] if self._stored else {}
        series = {
            "project": project or stored.get("project", "default"),
            "name": name or stored.get("name") or self._recorded_name or new.name,
            "hardware": new.report.provenance.hardware or "",
        }
        wanted = {"baseline": True} if which == "baseline" else {"branch": which.removeprefix(_BRANCH_PREFIX)}
        if wanted == {"branch": ""}:
            raise InputError("Name the branch, as in branch:main.")
        runs = self._client().get("/runs", **series, **wanted, status="ready", limit=_CANDIDATES)["items"]
        for run in sorted(runs, key=lambda run: bool(run.get("disturbance"))):
            if which == "baseline" or run["id"] != stored.get("id"):
                return str(run["id"])
        what = "no pinned baseline" if which == "baseline" else f"no other run of the branch {wanted['branch']!r}"
        raise InputError(
            f"The series {series['name']!r} on {series['hardware'] or 'any hardware'} in the project "
            f"{series['project']!r} has {what}. --project and --name choose another series."
        )

    def _series_noise(self) -> Noise | None:
        """Return the run-to-run noise of BASE's series, or of NEW's if only NEW is stored."""
        if not self._stored:
            return None
        noise = self._client().get(f"/runs/{self._stored[-1]['id']}/noise", without=self._stored[0]["id"])
        return Noise(**noise) if noise else None

    def _fetch(self, run_id: str) -> ComparedRun:
        client = self._client()
        self._stored.append(run := client.wait_for_run(run_id))
        rank = {} if self._rank is None else {"rank": self._rank}
        report = open_report(client.get(f"/runs/{run_id}/report", **rank))
        report.provenance.hardware, report.provenance.git_commit = run["hardware"], run["git_commit"]
        files = {row.file for row in report.lines if row.source is not None}
        sources = {
            file: client.request("GET", f"/runs/{run_id}/source", params={"path": file}).json()["text"]
            for file in files
        }
        return ComparedRun(run["name"], report, sources)


def _read_file(path: Path, rank: int | None) -> tuple[ComparedRun, str | None]:
    """Return one rank of a local run, and the run name that its file recorded."""
    from backspan.pipeline import of_rank, read_reports

    sources: dict[str, str] = {}
    recorded_name = None

    def collect(recording: Any, _: object) -> None:
        nonlocal recorded_name
        sources.update(recording.sources)
        recorded_name = recording.origin.name

    try:
        with showing_progress(f"Reading {plain(path.name)}") as progress:
            report = of_rank(read_reports([path], progress, collect), rank)
    except InputError as error:
        raise InputError(plain(f"{path}: {error}")) from error
    return ComparedRun(path.absolute().name, report, sources), recorded_name
