"""A folder's ranks, read on several cores."""

import pytest

from backspan.cli import rank_pool
from backspan.combine import ranks
from backspan.pipeline import read_run
from support.ranks import rank_trace


@pytest.fixture
def folder(tmp_path):
    for rank in range(3):
        (tmp_path / f"rank{rank}.json").write_bytes(rank_trace(rank))
    return tmp_path


@pytest.mark.slow
def test_a_pool_gives_the_reports_of_one_process_and_leaves_out_the_same_rank(folder, monkeypatch):
    (folder / "rank3.json").write_text('{"traceEvents": []}')
    monkeypatch.setattr(rank_pool, "_WORTH_A_PROCESS_BYTES", 1)
    monkeypatch.setattr(rank_pool, "usable_cores", lambda: 2)
    pooled = []

    def spread(*args):
        pooled.extend(rank_pool.spread(*args))
        return pooled

    reports = read_run([folder], spread=spread).reports
    assert (reports, [number for number, _ in pooled]) == (read_run([folder]).reports, [0, 1, 2, 3])
    assert reports[0].warnings[0].startswith("Rank 3 was left out.")


def test_a_small_folder_starts_no_process(folder):
    answers = []
    read_run([folder], spread=lambda *args: answers.append(rank_pool.spread(*args)))
    assert answers == [None]


@pytest.mark.parametrize("limit", ["MOST_JOINED_RANKS", "MOST_JOINED_PARTS"])
def test_a_run_that_is_too_large_to_replay_together_says_so_and_keeps_its_straggler(folder, monkeypatch, limit):
    assert len(read_run([folder]).schedule.ranks) == 3
    monkeypatch.setattr(ranks, limit, 2)
    run = read_run([folder])
    assert (len(run.schedule.ranks), run.reports[0].straggler.rank) == (1, 2)
    assert all("not replayed together" in report.critical_notes[0] for report in run.reports)
