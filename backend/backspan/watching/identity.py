"""Gives all ranks of a launch the same key for their watch."""

from __future__ import annotations

import os
import secrets
from collections import Counter
from concurrent.futures import Future
from typing import Literal

from backspan.uploader import launch_id
from backspan.uploader.ranks import RankInfo, current_rank

# A program may watch several loops under one name.
_watches: Counter[str] = Counter()


class Identity:
    def __init__(self, name: str, group: str | Literal[False] | None) -> None:
        _watches[name] += 1
        self.name = name
        self.rank_info = RankInfo(0, 1)
        self._group, self._number = group, _watches[name]
        self._alone = secrets.token_hex(12)
        self._launch: Future[str | None] | None = None

    def look_up_if_launched(self) -> None:
        """Where torchrun has named the rank, a watch can report before its first step, which may never come."""
        if launch_id.is_under_torchrun():
            self.look_up()

    def look_up(self) -> None:
        """Call this on the training thread, once the process has joined its group if it ever does."""
        if self._launch is not None:
            return
        group = os.environ.get("BACKSPAN_GROUP") if self._group is None else self._group
        if group is False or (rank_info := current_rank()) is None:
            self._launch = launch_id.resolved(None)
        else:
            self.rank_info = rank_info
            self._launch = launch_id.from_user_name(group) if group else launch_id.lookup(rank_info)

    @property
    def key(self) -> str | None:
        """None until the launch is known. A rank that cannot find the others is a job of its own."""
        if self._launch is None or not self._launch.done():
            return None
        if (launch := self._launch.result()) is None:
            self.rank_info = RankInfo(0, 1)
            return self._alone
        return launch_id.group_name(launch, self.name, f"watch-{self._number}")

    def settle(self, timeout_s: float, *, has_steps: bool) -> None:
        """At the end, wait briefly for the launch, and then do without it."""
        if has_steps:
            self.look_up()
        if self._launch is not None and self.key is None:
            launch_id.finish_lookups(timeout_s)
        if self.key is None:
            self._launch = launch_id.resolved(None)
