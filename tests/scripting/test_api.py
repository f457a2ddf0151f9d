"""The Python API gives the commands' answers, for files and stored runs alike."""

import gc
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import pandas
import polars
import pytest

import backspan
from backspan.model.report import TABLES
from backspan.scripting import history
from support import commands
from support.manual import examples
from support.ranks import JOB, rank_trace

FIXTURES = Path(__file__).parents[1] / "fixtures"
TINY = FIXTURES / "format-3/tiny.backspan"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def served(service, monkeypatch):
    monkeypatch.setenv("BACKSPAN_SERVER", service.url)
    return service


@pytest.mark.parametrize("kind", ["run file", "ranks", "julia"])
def test_pandas_and_polars_take_every_table(run_file, tmp_path, kind):
    for rank, trace in enumerate(JOB.values()):
        (tmp_path / f"{rank}.json").write_bytes(trace)
    path = {"run file": run_file, "ranks": tmp_path, "julia": FIXTURES / "format-2/julia.backspan"}[kind]
    tables, report = backspan.tables(path), backspan.report(path)
    for name, table in tables.items():
        frames = table.to_pandas(), polars.from_arrow(table)
        assert [frame.shape for frame in frames] == [table.shape] * 2, name
        if name in TABLES and name != "ranks":
            assert (frames[0]["rank"] == 0).sum() == len(getattr(report, name)), name
    charges = tables["charges"]
    by_pandas = charges.to_pandas().query("rank == 0").groupby("op", observed=True)["us"].sum().to_dict()
    by_polars = polars.from_arrow(charges).filter(rank=0).drop_nulls("op").group_by("op").agg(polars.sum("us"))
    expected = {row.name: row.total_us * report.steps.count for row in report.ops if row.total_us}
    assert by_pandas == pytest.approx(expected, abs=0.1)
    assert dict(by_polars.rows()) == pytest.approx(expected, abs=0.1)


def test_a_nested_key_becomes_a_column_and_what_is_unknown_is_null(run_file):
    rows, lines = backspan.tables(run_file)["lines"].to_pylist(), backspan.report(run_file).lines
    assert [row["bound_forward_flops"] for row in rows] == [line.bound and line.bound.forward.flops for line in lines]
    assert {row["gc_us"] for row in rows} == {None}


def test_tables_outlive_their_file_and_leave_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tables = backspan.tables(copy := Path(shutil.copy(TINY, tmp_path)))
    copy.unlink()
    assert len(tables["events"]) > 0
    del tables
    gc.collect()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_comparison_is_the_commands_and_its_rows_come_as_arrow(run_file):
    comparison = backspan.compare(TINY, run_file)
    assert json.loads(msgspec.json.encode(comparison)) == json.loads(
        commands.backspan("compare", "--json", TINY, run_file).stdout
    )
    for name in ("phases", "lines", "modules", "ops", "shapes"):
        expected = [row.delta_us for row in getattr(comparison, name)]
        assert polars.from_arrow(comparison.table(name))["delta_us"].to_list() == expected != []
    with pytest.raises(backspan.InputError, match="It has phases, lines"):
        comparison.table("files")


def test_a_notebook_shows_a_comparison_with_the_runs_text_escaped(tmp_path):
    for name, slow in (("<i>base", False), ("new", True)):
        (tmp_path / name).write_bytes(rank_trace(0, slow=slow).replace(b"aten::", b"<script>$x$"))
    comparison = backspan.compare(tmp_path / "<i>base", tmp_path / "new")
    for row in comparison.ops:
        row.significant = True
    html = comparison._repr_html_()
    assert f"<b>Gradients: {comparison.gradients}.</b>" in html
    assert ("&lt;i&gt;base" in html, "&lt;script&gt;<span>$</span>x" in html) == (True, True)
    assert ("<script" in html, "<i>" in html) == (False, False)


@pytest.mark.slow
def test_a_stored_run_answers_as_its_file_does(served, run_file):
    stored = served.upload(run_file.read_bytes(), project="scripting")["id"]
    link = f"{served.url}/runs/{stored}/flame"
    assert backspan.report(stored).lines == backspan.report(run_file).lines
    assert backspan.what_if(link, scale={"host": 0.5}) == backspan.what_if(run_file, scale={"host": 0.5})
    assert backspan.compare(stored, run_file).ratio == pytest.approx(1)
    of_service, of_file = backspan.tables(link), backspan.tables(run_file)
    assert [name for name in of_file if not of_service[name].equals(of_file[name])] == []


@pytest.mark.slow
def test_a_run_whose_file_is_gone_still_has_the_reports_tables(served):
    stored = served.upload(rank_trace(0), project="scripting")["id"]
    (upload,) = (path for path in served.data_dir.rglob("upload*") if stored in str(path))
    upload.unlink()
    assert backspan.sql("select steps from summary", stored).to_pylist() == [{"steps": 1}]
    with pytest.raises(backspan.InputError, match="no longer stored"):
        backspan.sql("select * from events", stored)


@pytest.mark.slow
def test_a_projects_runs_come_from_every_page_and_a_series_has_its_points(served, monkeypatch):
    monkeypatch.setattr(history, "_PAGE_RUNS", 2)
    ids = served.add_runs("scripting-history", [1000, 1100, 1200], name="net", hardware="A100")
    assert [run.id for run in backspan.runs("scripting-history")] == ids[::-1]
    assert [run.id for run in backspan.runs("scripting-history", limit=1)] == ids[-1:]
    assert backspan.runs("scripting-history", name="other") == []
    with pytest.raises(backspan.InputError, match="no project 'nope'"):
        backspan.runs("nope")
    with pytest.raises(backspan.InputError, match="has the phase 'backwrd'"):
        backspan.series("scripting-history", "net", metric="phase", key="backwrd")
    series = backspan.series("scripting-history", "net")
    for frame in (pandas.DataFrame(series.points), polars.DataFrame(series.points)):
        assert (list(frame["run_id"]), list(frame["value"])) == (ids, pytest.approx([1000, 1100, 1200]))
    with pytest.raises(backspan.InputError, match="no run named 'other'"):
        backspan.series("scripting-history", "other")


@pytest.mark.slow
def test_the_manuals_examples_run_without_torch(served, run_file, tmp_path):
    for name in ("before.backspan", "after.backspan"):
        shutil.copy(run_file, tmp_path / name)
    served.add_runs("imagenet", [1000, 1100], name="resnet")
    program = "\n".join(["import sys; sys.modules['torch'] = None", *examples("python.md", "python")])
    program += "\nassert len(lines) and len(nodes) and len(points) == 2"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: backspan.report(), "Name a run"),
        (lambda: backspan.report([TINY]), "not a list"),
        (lambda: backspan.tables("nothing.json"), "There is no file nothing.json"),
        (lambda: backspan.tables(TINY, "0123456789ab"), "one stored run, or the files of one run"),
        (lambda: backspan.what_if(TINY, scale="host=0.5"), "maps what to change"),
        (lambda: backspan.what_if(TINY, scale={"host": -1}), "a factor from 0"),
        (lambda: backspan.runs(limit=0), "at least 1"),
    ],
)
def test_bad_input_raises_an_error_that_names_the_cause(call, cause):
    with pytest.raises(backspan.InputError, match=cause):
        call()
