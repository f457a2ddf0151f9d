"""What the server asks of a child, and the files in which the child answers. The server reads only typed JSON."""

import errno
from pathlib import Path

import msgspec

from backspan.model.report import Report

ORDER = "order.json"
# The child writes the reason here if the upload cannot be used.
REFUSAL = "refusal.txt"
PROGRESS = "progress.txt"
# A `Parsed`. It appears whole, once the reports and the schedule are written.
RESULT = "result.json"
# A `Split`, in the place of a result.
SPLIT = "ranks.json"
# The child's exit status when the disk is full, which may not be the upload's fault.
DISK_FULL = 75
# The key of a report's lists of steps among the digests of its tables.
STEPS = "steps"


class ReadUpload(msgspec.Struct, tag=True):
    """Read a whole upload, or split it if it is an archive of ranks."""

    upload: str


class ReadRank(msgspec.Struct, tag=True):
    number: int
    # Each file's name in the run, and its path.
    files: list[tuple[str, str]]
    processes: int
    is_lowest: bool
    # Whether the file is the stored upload itself, and so must be masked.
    is_part: bool


class RankToJoin(msgspec.Struct):
    number: int
    # The path of its result, or else why it has none.
    result: str | None
    error: str | None
    # The digests of its tables as they are stored.
    digests: dict[str, str]


class JoinRanks(msgspec.Struct, tag=True):
    ranks: list[RankToJoin]
    warnings: list[str]
    has_unread_files: bool


class MaskUpload(msgspec.Struct, tag=True):
    upload: str


Order = ReadUpload | ReadRank | JoinRanks | MaskUpload


class Split(msgspec.Struct):
    # The names of each rank's files.
    files: dict[int, list[str]]
    warnings: list[str]
    has_unread_files: bool


class ParsedRank(msgspec.Struct):
    number: int
    events: str
    digests: dict[str, str] = {}


class Parsed(msgspec.Struct):
    name: str | None = None
    # Lowest first. Each has a report, named by its index here.
    ranks: list[ParsedRank] = []
    # Only run files need masking, since a trace has no command and no source.
    has_run_file: bool = False
    # The source files of all ranks. If two ranks differ on a file, the lower rank's text is kept.
    sources: dict[str, str] = {}
    # Ranks whose stored results are damaged. If there are any, nothing was joined.
    to_read_again: list[int] = []


def report_name(position: int) -> str:
    """Return the name of a rank's report file. Separate files let the server hold one report at a time."""
    return f"report-{position}.json"


def result_name(rank: int) -> str:
    return f"rank-{rank}.result"


def input_name(rank: int, index: int) -> str:
    return f"rank-{rank}.input-{index}"


def rank_events(rank: int) -> str:
    return f"events-rank-{rank}"


def read_parsed(folder: Path) -> Parsed:
    return msgspec.json.decode((folder / RESULT).read_bytes(), type=Parsed)


def read_report(folder: Path, position: int) -> Report:
    return msgspec.json.decode((folder / report_name(position)).read_bytes(), type=Report)


def write_whole(path: Path, content: bytes) -> None:
    """Write a file that the server may read while the child still runs."""
    (partial := path.with_suffix(".partial")).write_bytes(content)
    partial.replace(path)


def is_disk_full(error: BaseException) -> bool:
    return any(getattr(one, "errno", None) in (errno.ENOSPC, errno.EDQUOT) for one in (error, error.__cause__))
