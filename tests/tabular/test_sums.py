"""Sums by SQL over the events and the charges equal the report's tables."""

from pathlib import Path

import duckdb
import pytest

import backspan
from backspan.runfile.joining import join_repeats
from backspan.tabular import events
from support.ranks import JOB

FIXTURES = Path(__file__).parents[1] / "fixtures"
PASSES = """
    coalesce(sum(us / steps) filter (phase is distinct from 'backward'), 0),
    coalesce(sum(us / steps) filter (phase = 'backward'), 0)
"""
# For each table: its key and times, the same key in `charges`, and which charges it holds.
BREAKDOWNS = {
    "lines": ("file, line, forward_us, backward_us", "file, line", "line is not null"),
    "functions": ("file, function, forward_us, backward_us", "file, function", "function is not null"),
    "ops": ("name, forward_us, backward_us", "op", "op is not null"),
    "shapes": ("line, op, shape, forward_us, backward_us", "line, op, shape", "op is not null"),
    "modules": ("module, self_forward_us, self_backward_us", "module", "module is not null"),
    "ranges": (
        "array_to_string(list_append(within, name), ' > '), self_forward_us, self_backward_us",
        "range",
        "range is not null",
    ),
}


class Run:
    def __init__(self, *paths):
        self.tables, self._connection = backspan.tables(*paths), duckdb.connect()
        for name, table in self.tables.items():
            self._connection.register(name, table)

    def rows(self, query):
        return self._connection.execute(query).fetchall()

    def value(self, query):
        return self.rows(query)[0][0]

    def assert_same(self, query, other, times=1):
        """The last `times` columns are times, and the others their key. A row of zeros may be missing."""
        ours, theirs = {}, {}
        for found, rows in ((ours, self.rows(query)), (theirs, self.rows(other))):
            for row in rows:
                for index, us in enumerate(row[-times:]):
                    found[key] = found.get(key := (*row[:-times], index), 0) + us
        zeros = dict.fromkeys(ours | theirs, 0)
        assert zeros | ours == pytest.approx(zeros | theirs, abs=0.01), query
        return any(ours.values())

    def matching_tables(self):
        """Check every breakdown, and return the names of those that hold any time."""
        assert self.assert_same(
            "select rank, repeat, step, sum(us) from charges group by all", "select rank, repeat, step, us from steps"
        )
        self.assert_same(
            "select rank, rest, sum(us / steps) from charges join summary using (rank) where op is null group by all",
            "select rank, name, us from rest where name not like '% ops with no line'",
        )
        return {
            table
            for table, (columns, key, held) in BREAKDOWNS.items()
            if self.assert_same(
                f"select rank, {key}, {PASSES} from charges join summary using (rank) where {held} group by all",
                f"select rank, {columns} from {table}",
                times=2,
            )
        }

    def assert_device_work_matches(self):
        work = "from events join summary using (rank) where device is not null and step is not null"
        assert self.assert_same(
            f"select rank, name, sum(duration_us / steps) {work} group by all", "select rank, name, us from kernels"
        )
        labels = "rank, step, phase, op, file, line, function, module, shape"
        self.assert_same(
            f"select {labels}, sum(duration_us) {work} and op is not null group by all",
            f"select {labels}, sum(us) from charges where op is not null group by all",
        )


def test_a_run_file_on_the_host_clock(run_file):
    run = Run(run_file)
    assert run.value("select clock from summary") == "host"
    assert run.matching_tables() >= {"lines", "functions", "ops", "shapes", "modules"}
    assert run.assert_same(
        "select phase, sum(us / steps) from charges, summary group by all", "select name, us from phases"
    )
    # On one thread, the self times of the events are another way to the same figures.
    assert run.assert_same(
        f"select file, line, {PASSES} from (select *, self_us as us from events), summary "
        "where line is not null and step is not null group by all",
        "select file, line, forward_us, backward_us from lines",
        times=2,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ranks"),
    [("a100_resnet_ddp.json.gz", [0]), ("v100_compiled_training.json.gz", [1]), ("dlrm_8_ranks", range(8))],
)
def test_a_real_trace_on_the_device_clock(real_traces, name, ranks):
    run = Run(real_traces / name)
    assert run.rows("select rank, clock from summary") == [(rank, "device") for rank in ranks]
    assert "ops" in run.matching_tables()
    run.assert_device_work_matches()
    totals = backspan.report(real_traces / name).totals
    kernels = run.rows("select count(*), sum(duration_us) from events where kind = 'kernel'")
    assert kernels == [(totals.kernel_count, pytest.approx(totals.kernel_us))]


def test_ranks_are_a_column_and_an_id_is_unique_among_them(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "BATCH_ROWS", 3)
    for rank, trace in enumerate(JOB.values()):
        (tmp_path / f"{rank}.json").write_bytes(trace)
    run = Run(tmp_path)
    assert "ops" in run.matching_tables()
    run.assert_device_work_matches()
    for table in ("events", "charges", "ops", "ranks"):
        assert run.rows(f"select distinct rank from {table} order by rank") == [(0,), (1,), (2,)]
    assert run.value("select count(*) from ranks") == 3
    assert run.value("select count(*) - count(distinct id) from events") == 0
    parents = "from events work join events parent on work.parent_id = parent.id where work.kind = 'kernel'"
    assert run.rows(f"select distinct parent.kind, work.rank - parent.rank {parents}") == [("launch", 0)]


def test_the_events_of_every_repeat_are_there(run_file, tmp_path):
    join_repeats([run_file, FIXTURES / "format-3/tiny.backspan"], joined := tmp_path / "joined.backspan", None)
    run = Run(joined)
    assert run.rows("select distinct repeat from events order by repeat") == [(0,), (1,)]
    assert {"lines", "ops"} <= run.matching_tables()


@pytest.mark.parametrize(
    ("pattern", "lack", "kinds"),
    [
        ("light-1/*.backspan", "recorded lightly", {"op", "node"}),
        ("zygote/causes/recorded/mlp-workload.backspan", "sampled profile", {"sample"}),
    ],
)
def test_a_light_recording_and_a_julia_profile_add_up_and_say_what_they_lack(pattern, lack, kinds):
    run = Run(path := next(FIXTURES.glob(pattern)))
    with pytest.warns(UserWarning) as warned:  # noqa: PT030
        backspan.sql("select count(*) from events", path)
    assert any(lack in str(warning.message) for warning in warned)
    assert {"lines", "ops"} <= run.matching_tables()
    assert {kind for (kind,) in run.rows("select kind from events")} - {"range", "backward_pass"} == kinds
    assert lack in " ".join(run.tables.warnings)
    assert run.value(f"select count(*) from warnings where text like '%{lack}%'") == 1


def test_a_backward_node_leads_to_the_op_that_made_it(run_file):
    pairs = Run(run_file).rows(
        "select distinct node.name, op.name, op.phase, (op.line, op.step) = (node.line, node.step) "
        "from events node join events op on node.op_id = op.id "
        "where node.kind = 'node' and node.name like '%AddmmBackward0' and node.step is not null"
    )
    assert pairs == [("autograd::engine::evaluate_function: AddmmBackward0", "aten::addmm", "forward", True)]
