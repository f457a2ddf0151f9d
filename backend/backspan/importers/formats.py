"""The table of profile formats. To add a format, write its importer and give it a row in `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass

from backspan.errors import InputError
from backspan.files.source import Content, Progress, Source
from backspan.importers import julia, snapshot
from backspan.importers.identity import Identity
from backspan.importers.kineto import trace
from backspan.model.recording import Recording


@dataclass(frozen=True)
class SeveralFiles:
    """What an importer adds if a run in its format can consist of several files."""

    # Returns the process that wrote a file, or raises InputError. If the second argument is true, it may read the
    # whole file to find out.
    identify: Callable[[Source, bool], Identity]
    # Reads all the files of one process into one recording.
    read_process: Callable[[list[Source], Progress], Recording]


@dataclass(frozen=True)
class Format:
    # What messages call a file in this format, with its article.
    title: str
    # The file name suffix of a download, with no leading dot.
    suffix: str
    # Recognises the format from the start of a file's content.
    detect: Callable[[Source], bool]
    read: Callable[[Source, Progress], Recording]
    several_files: SeveralFiles | None = None


# The first format that recognises a file reads it.
FORMATS = [
    Format(
        "a PyTorch profiler trace", "json", trace.detect, trace.read, SeveralFiles(trace.identify, trace.read_process)
    ),
    Format("a memory snapshot", "pickle", snapshot.detect, snapshot.read),
    Format("a Julia profile", "tree.txt", julia.is_tree, julia.read_tree),
    Format("a Julia profile", "pb", julia.is_pprof, julia.read_pprof),
]


def detect_format(source: Source) -> Format | None:
    return next((one for one in FORMATS if one.detect(source)), None)


def format_of(source: Source) -> Format:
    """Return a file's format. Raises InputError with the cause if it has none."""
    if found := detect_format(source):
        return found
    from backspan.importers.unreadable import refusal_of

    if refusal := refusal_of(source):
        raise refusal
    content = Content(source)
    if not next(content.text(), b"").strip():
        raise InputError(
            f"The compressed file is damaged or cut off: {content.damage}." if content.damage else "The file is empty."
        )
    raise InputError(f"This is neither a Backspan run file nor {titles(FORMATS, ', nor ')}.")


def titles(formats: list[Format], conjunction: str = " or ") -> str:
    return conjunction.join(dict.fromkeys(one.title for one in formats))
