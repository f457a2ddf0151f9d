"""Masks the secrets in what a watched rank reports: its command, and the lines of source that it quotes."""

import functools
from dataclasses import replace

from backspan.masking.commands import mask_command
from backspan.masking.text import mask_log, mask_source
from backspan.model.watch import CodePlace, RankReport

_mask_line = functools.lru_cache(maxsize=4096)(mask_source)
_mask_command = functools.lru_cache(maxsize=64)(mask_command)
_mask_message = functools.lru_cache(maxsize=256)(mask_log)


def masked_report(report: RankReport, *, keep_source: bool = True) -> RankReport:
    def source(text: str | None) -> str | None:
        return _mask_line(text) if text and keep_source else None

    def place(one: CodePlace) -> CodePlace:
        return one if source(one.source) == one.source else replace(one, source=source(one.source))

    status = report.status
    status = replace(
        status,
        stack=list(map(place, status.stack)),
        own_lines=[replace(one, place=place(one.place)) for one in status.own_lines],
        findings=[replace(one, source=source(one.source)) for one in status.findings],
        slowdowns=[replace(one, place=one.place and place(one.place)) for one in status.slowdowns],
        captures=[replace(one, problem=_mask_message(one.problem)) if one.problem else one for one in status.captures],
    )
    return replace(report, command=_mask_command(tuple(report.command)), status=status)
