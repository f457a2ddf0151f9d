"""The process beside a watched script, a turn at a time."""

import json
import os
from dataclasses import asdict
from unittest.mock import Mock

import psutil

from backspan.watching.agent import Agent
from backspan.watching.folder import WatchFolder, encode_report
from support.watched import simulated_report


def test_the_link_is_printed_once_although_another_rank_reports_before_rank_0(tmp_path, capfd):
    folder = WatchFolder(tmp_path)
    reporter = Mock(links={"job": "http://server/watches/1"}, latest_request=lambda key: None)
    agent = Agent(folder, psutil.Process(), Mock(), reporter, keep_source=True)
    printed = []
    for turn, rank in enumerate((1, 0, 1, 0)):
        folder.publish(simulated_report(world_size=2, rank=rank, pid=(os.getpid(), os.getppid())[rank]))
        os.utime(next(folder.reports()), (turn, turn))
        agent._take_turn(is_over=False)
        printed.append(capfd.readouterr().err)
    assert printed == ["", "backspan: watching at http://server/watches/1\n", "", ""]


def test_a_report_is_the_same_json_whether_or_not_its_ranges_were_encoded_before():
    report = simulated_report(name='é "quoted"')
    expected = json.loads(json.dumps(asdict(report)))
    assert any(expected["history"].values())
    assert [json.loads(encode_report(report)) for _ in range(2)] == [expected, expected]
