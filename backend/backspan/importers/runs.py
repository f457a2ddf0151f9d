"""Opens files, folders and archives as one run, whose ranks can then be read one at a time."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from backspan.errors import InputError, LimitError
from backspan.files.archives import Unpacker
from backspan.files.source import Progress, Source
from backspan.importers.formats import detect_format, format_of
from backspan.importers.identity import MAX_RANKS, MergedRanks
from backspan.importers.ranks import sort_into_ranks
from backspan.model.notices import first_warnings
from backspan.model.recording import Recording
from backspan.runfile.layout import PART_PREFIX, TRACES
from backspan.runfile.reader import Manifest, Members, RunSources, detect, read_manifest, repeats

_PART = re.compile(rf"{PART_PREFIX}(\d{{1,9}})(\.[\w.]*)?")


@dataclass
class RankInput:
    """A rank that has not been read yet. Reading on demand keeps only one rank in memory at a time."""

    # None for a single file, which may name its rank itself.
    number: int | None
    sources: list[Source]
    read: Callable[[Progress], Recording]

    @property
    def size_bytes(self) -> int:
        return sum(source.size_bytes for source in self.sources)


@dataclass
class RunInput:
    ranks: list[RankInput]
    warnings: list[str] = field(default_factory=list)
    # Further processes that repeated a single rank's measurement.
    repeats: list[RankInput] = field(default_factory=list)
    # Whether something that may have held a further rank could not be read.
    has_unread_files: bool = False


@contextlib.contextmanager
def open_run(paths: Sequence[Path]) -> Iterator[RunInput]:
    """Find the ranks in files, folders and archives. They can be read until the context ends."""
    with Unpacker() as unpacker:
        run = _find_run(unpacker, paths)
        if len(run.ranks) > MAX_RANKS:
            raise LimitError(f"The run is over the limit of {MAX_RANKS:,} ranks. Name the files of fewer.")
        yield _within_limits(run)


@contextlib.contextmanager
def open_rank(number: int, files: Sequence[tuple[str, Path]], processes: int) -> Iterator[RankInput]:
    """Open one of the ranks that `open_run` found, perhaps in another process, from its sources' names and paths."""
    with Unpacker() as unpacker:
        sources = [replace(unpacker.file(path), name=name) for name, path in files]
        several = (
            None if len(sources) == 1 and _PART.fullmatch(sources[0].name) else format_of(sources[0]).several_files
        )
        read = partial(several.read_process, sources) if several else partial(_read_part, unpacker, sources[0])
        yield RankInput(number, sources, partial(_read_within_run_limits, read, processes, RunSources()))


def split_run(run: RunInput, merged: MergedRanks) -> RunInput:
    """Return the run that a single file of merged ranks really is."""
    ranks = [RankInput(number, run.ranks[0].sources, read) for number, read in merged.readers.items()]
    has_unread_files = run.has_unread_files or merged.has_lost_events
    return _within_limits(RunInput(ranks, run.warnings + merged.warnings, has_unread_files=has_unread_files))


def _within_limits(run: RunInput) -> RunInput:
    run.warnings = first_warnings(run.warnings)
    processes, sources = [*run.ranks, *run.repeats], RunSources()
    for process in processes:
        process.read = partial(_read_within_run_limits, process.read, len(processes), sources)
    return run


def _find_run(unpacker: Unpacker, paths: Sequence[Path]) -> RunInput:
    files = []
    for path in paths:
        if path.is_dir():
            files += unpacker.expanded(unpacker.folder(path))
            continue
        source = unpacker.file(path)
        members = unpacker.members(source)
        if members is None and len(paths) == 1:
            return RunInput([_single_file(source)])
        if members is None:
            _require_known_format(source)
        by_name = {member.name: member for member in members or []}
        if detect(by_name) or (unpacker.warnings and by_name.keys() & TRACES):
            if len(paths) > 1:
                raise InputError(f"{path} is a run file, which is a whole run and no rank of another.")
            return _open_run_file(unpacker, source, by_name)
        files += [source] if members is None else members
    return _open_files(unpacker, files)


def _single_file(source: Source) -> RankInput:
    return RankInput(None, [source], partial(format_of(source).read, source))


def _open_run_file(unpacker: Unpacker, source: Source, members: Members) -> RunInput:
    if unpacker.warnings:
        raise InputError("The run file is damaged or cut off.")
    nested = [
        RankInput(None, [one], partial(_read_run_file, {it.name: it for it in unpacker.members(one) or []}))
        for one in repeats(members)
    ]
    return RunInput([RankInput(None, [source], partial(_read_run_file, members))], repeats=nested)


def _open_files(unpacker: Unpacker, files: list[Source]) -> RunInput:
    numbered = {int(found[1]): file for file in files if (found := _PART.fullmatch(file.name))}
    if files and len(numbered) == len(files):
        parts = [
            RankInput(rank, [file], partial(_read_part, unpacker, file)) for rank, file in sorted(numbered.items())
        ]
        return RunInput(parts, unpacker.warnings, has_unread_files=bool(unpacker.warnings))
    if len(files) == 1 and detect_format(files[0]):
        return RunInput([_single_file(files[0])], unpacker.warnings)
    ranks = sort_into_ranks(files)
    read = ranks.importer.read_process
    return RunInput(
        [RankInput(number, sources, partial(read, sources)) for number, sources in ranks.sources.items()],
        unpacker.warnings + ranks.warnings,
        has_unread_files=bool(unpacker.warnings) or ranks.has_unread_files,
    )


def _read_within_run_limits(
    read: Callable[[Progress], Recording], processes: int, sources: RunSources, progress: Progress
) -> Recording:
    """Read one process under the limits that it shares with the others of its run."""
    recording = read(progress)
    recording.sources, recording.processes = sources.share(recording.sources), processes
    return recording


def _read_part(unpacker: Unpacker, source: Source, progress: Progress) -> Recording:
    """Read a rank that was uploaded separately, as a trace or as a run file."""
    members = unpacker.members(source)
    if members is None:
        return format_of(source).read(source, progress)
    by_name = {member.name: member for member in members}
    if not detect(by_name):
        raise InputError("A rank must be one trace or one run file, not an archive.")
    return _read_run_file(by_name, progress)


def _read_run_file(members: Members, progress: Progress) -> Recording:
    manifest = read_manifest(members, Manifest)
    if manifest.samples is None:
        # These imports are late so that a stock trace does not pay for them.
        from backspan.importers.torch_capture import run_file

        return run_file.read(members, progress)
    from backspan.importers.julia import recorded

    return recorded.read(members, manifest, manifest.samples)


def _require_known_format(source: Source) -> None:
    try:
        format_of(source)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from error
