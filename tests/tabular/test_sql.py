"""The `backspan sql` command, and the queries and columns in its page of the manual."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import backspan as api
from backspan.tabular.events import SCHEMAS
from backspan.tabular.run_tables import TABLE_NAMES, empty_table
from support.commands import BACKSPAN, backspan, until
from support.manual import examples, page
from support.ranks import JOB

TINY = Path(__file__).parents[1] / "fixtures/format-3/tiny.backspan"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def job(tmp_path):
    (folder := tmp_path / "job [1]*").mkdir()
    for rank, trace in enumerate(JOB.values()):
        (folder / f"{rank}.json").write_bytes(trace)
    return folder


def test_the_manuals_five_queries_answer_their_questions(run_file, job):
    by_line, by_step, by_call, tiny, by_rank = examples("sql.md", "sql")
    report = api.report(run_file)

    top = api.sql(by_line, run_file).to_pylist()[0]
    shapes = [row for row in report.shapes if (row.file, row.line, row.op) == (top["file"], top["line"], top["op"])]
    assert top["backward_us"] == pytest.approx(sum(row.backward_us for row in shapes), abs=0.01)
    assert top["backward_us"] >= max(row.backward_us for row in report.shapes) - 0.01

    steps_us = {row.name: row.steps_us for row in report.rest}
    steps_us |= {row.name: list(map(float.__add__, row.forward_steps_us, row.backward_steps_us)) for row in report.ops}
    top = api.sql(by_step, run_file).to_pylist()[0]
    assert top["slowest_us"] == pytest.approx(max(steps_us[top["name"]]))
    assert top["slowest_us"] == pytest.approx(steps_us[top["name"]][top["slowest_step"]])

    top = api.sql(by_call, run_file).to_pylist()[0]
    assert any((row.line, row.op, row.shape) == (top["line"], top["name"], top["shape"]) for row in report.shapes)

    events = api.tables(job)["events"].to_pylist()
    short = [event for event in events if event["kind"] == "kernel" and event["duration_us"] < 10]
    assert sum(api.sql(tiny, job)["kernels"].to_pylist()) == len(short) > 0

    top = api.sql(by_rank, job).to_pylist()[0]
    times_us = [row.total_us for rank in range(3) for row in api.report(job, rank=rank).ops if row.name == top["name"]]
    assert (top["slowest_rank"], top["spread_us"]) == (2, pytest.approx(max(times_us) - min(times_us)))


def test_the_manual_names_every_table_and_every_column_of_the_events():
    names = {*TABLE_NAMES, *SCHEMAS["events"].names, *SCHEMAS["charges"].names, *empty_table("summary").column_names}
    assert [name for name in names if f"`{name}`" not in page("sql.md")] == []


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_no_table_or_column_needs_quotes_and_each_table_has_a_rank(name):
    columns = empty_table(name).column_names
    with duckdb.connect() as connection:
        connection.register(name, empty_table(name))
        assert connection.sql(f"select {', '.join(columns)} from {name}").columns == columns
    assert columns[0] == "rank"


@pytest.mark.slow
def test_json_is_valid_for_values_that_json_lacks():
    query = """select 'nan'::double as nan, '-inf'::float as low, 1.50 as exact, sum(9007199254740993) as large,
        [1, null] as items, {'a': ['nan'::double, 2], 'b': date '2024-02-29'} as nested, map {'k': 1} as pairs,
        interval 90 minute as wait, timestamp 'infinity' as never, now() is not null as a, 2 as a, 3 as a_1,
        '\\xAA'::blob as raw, null as nothing, 'é"' as text, now() as now"""
    done = backspan("sql", "--json", query, TINY)
    (row,) = json.loads(done.stdout, parse_constant=pytest.fail)
    assert isinstance(row.pop("now"), str)
    assert row == {
        "nan": None,
        "low": None,
        "exact": 1.5,
        "large": 9007199254740993,
        "items": [1, None],
        "nested": {"a": [None, 2], "b": "2024-02-29"},
        "pairs": [["k", 1]],
        "wait": "01:30:00",
        "never": "infinity",
        "a": True,
        "a_2": 2,
        "a_1": 3,
        "raw": "\\xAA",
        "nothing": None,
        "text": 'é"',
    }


@pytest.mark.slow
def test_json_has_every_row_and_text_says_when_it_has_not():
    query = "select range as n, chr(27) || '[31m' as name from range(25000) order by n desc"
    rows = json.loads(backspan("sql", "--json", query, TINY).stdout)
    assert [row["n"] for row in rows] == list(reversed(range(25000)))
    done = backspan("sql", query, TINY)
    assert done.stdout.splitlines()[:2] == ["    n  name", "24999   [31m"]
    assert (len(done.stdout.splitlines()), "first 1,000 rows" in done.stderr) == (1001, True)


@pytest.mark.slow
def test_a_query_that_fails_after_its_first_rows_prints_none_of_them():
    done = backspan("sql", "--json", "select if(range < 900000, 'x', error('too far')) from range(1000000)", TINY)
    assert (done.returncode, "too far" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert '"x"' not in done.stdout


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("selec 1", "syntax error"),
        ("select duration from events", "duration_us"),
        ("select * from event", "events"),
        ("select * from scratch", "does not exist"),
        (" -- nothing", "The query is empty"),
        ("select '\udcff'", "not valid UTF-8"),
    ],
    ids=["syntax", "column", "table", "variable", "empty", "bytes"],
)
def test_a_mistake_is_refused_with_its_cause_before_the_run_is_read(tmp_path, query, cause):
    (tmp_path / "damaged.json").touch()
    with pytest.raises(api.InputError, match=cause):
        api.sql(query, tmp_path / "damaged.json")


def test_a_query_of_the_events_alone_builds_no_report(monkeypatch):
    count = api.report(TINY).steps.count
    monkeypatch.setattr("backspan.pipeline.assemble_report", lambda *_: pytest.fail("A report was built."))
    query = "select rest, count(distinct step) as steps from charges ops where rest = 'Python and idle' group by rest"
    assert api.sql(query, TINY).to_pylist() == [{"rest": "Python and idle", "steps": count}]


def test_a_rank_that_cannot_be_read_is_left_out_of_the_events_with_a_warning(job):
    (job / "1.json").write_text('{"distributedInfo": {"rank": 1, "world_size": 3}, "traceEvents": []}')
    with pytest.warns(UserWarning) as warned:  # noqa: PT030
        assert api.sql("select distinct rank from events order by rank", job)["rank"].to_pylist() == [0, 2]
    assert any("Rank 1 was left out" in str(warning.message) for warning in warned)


def test_a_table_is_filled_however_the_query_names_it(tmp_path):
    count = len(api.tables(TINY)["events"])
    api.sql(f"copy EVENTS to '{tmp_path}/out.parquet'", TINY)
    for source in ("query_table('eve' || 'nts')", f"'{tmp_path}/out.parquet'"):
        assert api.sql(f"set threads = 1; select count(*) as n from {source}", TINY).to_pylist() == [{"n": count}]
    assert sorted(api.sql("show tables", TINY)["name"].to_pylist()) == sorted(TABLE_NAMES)


@pytest.mark.slow
def test_without_duckdb_the_command_says_how_to_install_it():
    program = "import sys; sys.modules['duckdb'] = None; from backspan.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "sql", "select 1", TINY], capture_output=True, text=True)
    assert (done.returncode, "pip install duckdb" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


@pytest.mark.slow
def test_ctrl_c_ends_a_query_that_would_run_for_hours(tmp_path):
    query = f"copy (select 1) to '{tmp_path}/began.csv'; select sum(hash(range)) from range(10000000000000)"
    # A test run in the background may have inherited an ignored SIGINT.
    command = ["env", "--default-signal=INT", BACKSPAN, "sql", query, TINY]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            until((tmp_path / "began.csv").exists, "the query to begin")
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in errors) == (130, False)
