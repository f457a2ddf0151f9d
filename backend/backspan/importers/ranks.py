"""Sorts the files of a folder, an archive or a list into the ranks of one run."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backspan.errors import InputError
from backspan.files.source import Source
from backspan.importers.formats import FORMATS, Format, SeveralFiles, detect_format, titles
from backspan.importers.identity import Identity, SeveralRunsError

_RANK_IN_NAME = re.compile(r"(?<![a-z])(?<!local[-_])rank[-_]?(\d{1,9})(?!\d)", re.I)
_MOST_EXAMINED = 50


@dataclass
class RankFiles:
    importer: SeveralFiles
    # Each rank's files, in order of rank.
    sources: dict[int, list[Source]]
    warnings: list[str]
    has_unread_files: bool


@dataclass
class _File:
    source: Source
    format: Format
    importer: SeveralFiles
    identity: Identity


def declared_ranks(paths: Sequence[Path]) -> list[int] | None:
    """Return each file's rank, if there are several files and they name different ranks and the same world size."""
    if len(paths) < 2 or not all(path.is_file() for path in paths):
        return None
    try:
        found = [_identified(Source.of_path(path), thorough=False).identity for path in paths]
    except InputError:
        return None
    ranks, sizes = [one.rank for one in found if one.rank is not None], {one.world_size for one in found}
    return ranks if len(set(ranks)) == len(paths) and len(sizes) == 1 and None not in sizes else None


def sort_into_ranks(sources: list[Source]) -> RankFiles:
    """Take each file's rank from its content, or else from its path. Number the remaining processes by name."""
    files, warnings = _profiles(sorted(sources, key=lambda source: _natural_order(source.name)))
    _check_one_run(files)
    has_unread_files = bool(warnings)
    ranks: defaultdict[int, list[Source]] = defaultdict(list)
    unranked: defaultdict[str, list[Source]] = defaultdict(list)
    # A folder such as lora_rank16 names no rank, so folders count only if they differ in their numbers.
    in_folders = {tuple(_RANK_IN_NAME.findall(file.source.name.rpartition("/")[0])) for file in files}
    for source, identity in ((file.source, file.identity) for file in files):
        named = _RANK_IN_NAME.findall(source.name if len(in_folders) > 1 else source.name.rpartition("/")[2])
        if identity.rank is not None:
            ranks[identity.rank].append(source)
        elif named:
            ranks[int(named[-1])].append(source)
        else:
            unranked[source.name if identity.process is None else identity.process].append(source)
    numbered = dict(enumerate(unranked, max(ranks, default=-1) + 1))
    ranks.update({number: unranked[process] for number, process in numbered.items()})
    if unranked and len(ranks) > 1:
        listed = ", ".join(f"{number} is {process}" for number, process in list(numbered.items())[:8])
        warnings.append(
            f"Some traces do not name their rank, and may not be of one job. In the order of their names, rank "
            f"{listed}{', and so on' if len(numbered) > 8 else ''}."
        )
    return RankFiles(files[0].importer, dict(sorted(ranks.items())), warnings, has_unread_files)


def _check_one_run(files: list[_File]) -> None:
    first = files[0]
    if other := next((file for file in files if file.format is not first.format), None):
        raise SeveralRunsError(
            f"{first.source.name} and {other.source.name} are in different formats, so these are several runs. "
            "Name the files of one."
        )
    sizes = {file.identity.world_size: file.source.name for file in files if file.identity.world_size}
    if len(sizes) > 1:
        (size, name), (other_size, other_name) = list(sizes.items())[:2]
        raise SeveralRunsError(
            f"{name} is of a job with {size} ranks and {other_name} of one with {other_size}, so these are several "
            "runs. Name the files of one."
        )


def _profiles(sources: list[Source]) -> tuple[list[_File], list[str]]:
    """Return the files that are profiles, and warnings.

    A log folder holds other files too, so an unreadable file gets a warning only if it is named like a profile.
    """
    files, problems = [], []
    for source in sources:
        # macOS writes such a file of metadata next to each real one.
        if source.name.rpartition("/")[2].startswith("._"):
            continue
        try:
            files.append(_identified(source, thorough=True))
        except InputError as error:
            if _is_named_like_a_profile(source.name):
                problems.append(f"{source.name} was left out. {error}")
    if not files:
        run_files = [source.name for source in sources if source.name.endswith(".backspan")]
        hint = [f"Name a run file such as {run_files[0]} itself."] if run_files else _refusals(sources)
        hint = hint or problems[:3]
        raise InputError(" ".join([f"None of its {len(sources)} files is {titles(_multi_file_formats())}.", *hint]))
    return files, problems


def _refusals(sources: list[Source]) -> list[str]:
    """Name the first file that another tool wrote, if there is one."""
    from backspan.importers.unreadable import refusal_of

    for source in sources[:_MOST_EXAMINED]:
        with contextlib.suppress(InputError):
            if refusal := refusal_of(source):
                return [f"{source.name}: {refusal}"]
    return []


def _identified(source: Source, thorough: bool) -> _File:
    found = detect_format(source)
    if found is None or found.several_files is None:
        raise InputError(f"It is not {titles(_multi_file_formats())}." if source.size_bytes else "It is empty.")
    return _File(source, found, found.several_files, found.several_files.identify(source, thorough))


def _multi_file_formats() -> list[Format]:
    return [one for one in FORMATS if one.several_files]


def _is_named_like_a_profile(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    has_suffix = any(f".{one.suffix}" in name for one in _multi_file_formats())
    return has_suffix and ("trace" in name or bool(_RANK_IN_NAME.search(path)))


def _natural_order(name: str) -> list[tuple[int, str]]:
    """Return a sort key under which rank2 comes before rank10."""
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"(\d+)", name))]
