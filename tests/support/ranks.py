"""The traces of a job of three ranks, of which the last is slow."""

import json

from support.pictures import events_of

_WAITS = """
    main  [step..................................................]
    main   [mul.............]
    main    [launch @1]        [launch @2]
    gpu           [k @1]                        [nccl @2.........]
"""
_SLOW = """
    main  [step..................................................]
    main   [mul.............]
    main    [launch @1]        [launch @2]
    gpu           [k @1.................................][nccl @2]
"""


def rank_trace(rank, *, slow=None, later_us=0, step=1, pid=None, declared=True):
    """Each rank's clock is a day ahead of the last one's."""
    events = []
    for event in events_of(_SLOW if (rank == 2 if slow is None else slow) else _WAITS):
        event["ts"] += rank * 86_400 * 10**6 + later_us
        event["name"] = event["name"].replace("#1", f"#{step}")
        event["args"] = {key: value + 10 * step for key, value in event["args"].items()}
        events.append(event | ({"pid": pid} if pid and event["pid"] else {}))
    label = {"ph": "X", "cat": "user_annotation", "name": "nccl:all_reduce", "pid": pid or 1, "tid": "main", "dur": 12}
    launch = next(event for event in reversed(events) if event["name"] == "launch")
    events.append({**label, "ts": launch["ts"] - 1, "args": {"Input Dims": [[256]], "Input type": ["float"]}})
    header = {"distributedInfo": {"rank": rank, "world_size": 3}} if declared else {}
    return json.dumps({**header, "traceEvents": events}).encode()


JOB = {f"logs/host{rank}_77.1700000000.pt.trace.json": rank_trace(rank) for rank in range(3)}
