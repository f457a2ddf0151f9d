"""The launcher's folder shows the progress of its lowest rank."""

from backspan.capture.processes.launchers import RankLaunches
from backspan.capture.progress import Progress


def start_ranks(launches, *indexes):
    folders = [launches._register(index, lambda: None) for index in indexes]
    for folder in folders:
        folder.mkdir()
    return folders


def test_the_launcher_shows_the_lowest_rank_of_its_latest_launch(tmp_path):
    launches = RankLaunches(tmp_path, lambda: None, ranks_unwind=True)
    Progress("warm-up").write(tmp_path)
    for _ in range(2):
        lowest, other = start_ranks(launches, 8, 9)
        assert Progress.read(tmp_path) == Progress("starting")
        Progress("profiled", 2, 5).write(lowest)
        Progress("detail").write(other)
        assert Progress.read(tmp_path) == Progress("profiled", 2, 5)


def test_a_spawned_helper_that_makes_no_folder_leaves_the_launchers_own_progress(tmp_path):
    RankLaunches(tmp_path, lambda: None, ranks_unwind=True)._register(0, lambda: None)
    Progress("unprofiled").write(tmp_path)
    assert Progress.read(tmp_path).stage == "unprofiled"
