"""The launcher's folder shows the progress of its lowest rank."""

from backspan.capture.processes.launchers import RankLaunches
from backspan.capture.progress import Progress


def start_ranks(launches, *indexes):
    folders = [launches._register(index, lambda: None) for index in indexes]
    for folder in folders:
        folder.mkdir()
    return folders


def test_the_launcher_shows_the_lowest_rank_of_its_latest_launch_until_it_takes_steps_itself(tmp_path):
    launches = RankLaunches(tmp_path, lambda: None, ranks_unwind=True)
    Progress("warm-up").write(tmp_path)
    for _ in range(2):
        lowest, other = start_ranks(launches, 8, 9)
        assert Progress.read(tmp_path) == Progress("starting")
        Progress("profiled", 2, 5).write(lowest)
        Progress("detail").write(other)
        assert Progress.read(tmp_path) == Progress("profiled", 2, 5)
    Progress("unprofiled").write(tmp_path)
    assert (Progress.read(tmp_path).stage, Progress.read(lowest).stage) == ("unprofiled", "profiled")
