"""Reads what every run file has, whatever recorded it: the manifest, the source files and the repeats."""

import re
from typing import Annotated, TypeVar

import msgspec

from backspan.errors import InputError, LimitError
from backspan.files.source import Content, Source, whole
from backspan.model.fingerprint import Fingerprint
from backspan.model.origin import Origin
from backspan.model.recording import Recording
from backspan.model.text import shortened
from backspan.runfile import layout

MAX_MANIFEST_BYTES = 16 << 20
# The limit for a label table or for Julia's samples.
MAX_MEMBER_BYTES = 128 << 20
# Decoded, a list or an object takes twenty times the space of its text, and a number ten times.
MAX_CONTAINERS = 2_000_000
MAX_VALUES = 20_000_000
# These limits hold for one process, and again for the distinct files of a whole run.
MAX_SOURCE_BYTES = 32 << 20
MAX_SOURCE_LINES = 1_000_000
MAX_SOURCE_FILES = 10_000
# A longer command is refused and not truncated, since a rerun would run the truncated command.
MAX_COMMAND_CHARS = 2 << 20
MAX_REPEATS = 100
# Release 0.1 wrote the manifest's `page_fault_bytes` only as this warning.
_RELEASED_PAGE_FAULTS = re.compile(r"Under the profiler the steps took (\d{1,6}\.\d) GiB more fresh memory")
# It wrote `script_failed` only as a warning that begins like this.
_RELEASED_FAILURES = ("The script failed ", "The block raised an exception ")

Members = dict[str, Source]
_Model = TypeVar("_Model")


class _Header(msgspec.Struct):
    format: str = ""
    version: int = 0


class _Git(msgspec.Struct):
    commit: str | None
    dirty: bool


class Manifest(msgspec.Struct, kw_only=True):
    name: str
    command: list[str]
    step_on: str | None
    hardware: str
    environment: dict[str, str]
    git: _Git | None
    sources: dict[str, str]
    warnings: list[str]
    branch: str | None = None
    seed: int | None = None
    fingerprint: Fingerprint | None = None
    repeats: list[str] = []
    pairing: str | None = None
    # The member that holds the samples, where Julia recorded it.
    samples: str | None = None
    packages: list[str] | None = None
    installed_sources: list[str] = []
    written_files: list[str] | None = None
    script_failed: bool = False
    stalled: bool = False
    compiled_lines: bool = False
    page_fault_bytes: Annotated[int, msgspec.Meta(ge=0, le=2**60)] = 0


class RunSources:
    """The distinct source files of a run's processes. They are in memory together, so they share the limits."""

    def __init__(self) -> None:
        self._texts: dict[tuple[str, str], str] = {}
        self._chars = self._lines = 0

    def share(self, sources: dict[str, str]) -> dict[str, str]:
        """Add one process's files, and return them with known texts replaced by the copy that is already held."""
        new = {file: file[1] for file in sources.items() if file not in self._texts}
        chars = self._chars + sum(len(name) + len(text) for name, text in new)
        lines = self._lines + sum(text.count("\n") for text in new.values())
        if chars > MAX_SOURCE_BYTES or lines > MAX_SOURCE_LINES or len(self._texts) + len(new) > MAX_SOURCE_FILES:
            raise _too_much_source()
        self._texts |= new
        self._chars, self._lines = chars, lines
        return {file[0]: self._texts[file] for file in sources.items()}


def detect(members: Members) -> bool:
    """Return whether an archive is a run file. A manifest alone does not prove it: other archives have one too."""
    return layout.MANIFEST in members and (
        layout.LABELS in members or layout.FORMAT.encode() in members[layout.MANIFEST].head()
    )


def read_manifest(members: Members, model: type[_Model]) -> _Model:
    header = read_member(members, layout.MANIFEST, _Header)
    if header.format != layout.FORMAT:
        raise InputError("This zip archive is not a Backspan run file.")
    if header.version > layout.NEWEST_VERSION:
        raise InputError(
            f"The run file has format version {header.version}, and this Backspan reads up to "
            f"{layout.NEWEST_VERSION}. Upgrade Backspan."
        )
    return read_member(members, layout.MANIFEST, model)


def repeats(members: Members) -> list[Source]:
    """Return the run files of the repeats, which are nested in this one."""
    return listed_sources(members, read_manifest(members, Manifest).repeats, MAX_REPEATS, "repeats")


def listed_sources(members: Members, names: list[str], most: int, what: str) -> list[Source]:
    """Return the members that a list in the manifest names.

    Duplicates are refused, since they would let a small file cause a lot of reading.
    """
    if len(names) > most:
        raise LimitError(f"The run file is over the limit of {most:,} {what}.")
    if len(set(names)) < len(names):
        raise LimitError(f"The run file lists one member several times among its {what}. The limit is once.")
    return [member_source(members, name) for name in names]


def member_source(members: Members, name: str) -> Source:
    if name not in members:
        raise InputError(f"The archive is incomplete: it has no {shortened(name, 200)}.")
    return members[name]


def read_bytes(members: Members, name: str) -> bytes:
    """Return one member, decompressed. Raises LimitError if it is too large to hold in memory."""
    most_bytes = MAX_MANIFEST_BYTES if name == layout.MANIFEST else MAX_MEMBER_BYTES
    refusal = LimitError(f"The run file's {shortened(name, 200)} is over the limit of {most_bytes >> 20} MiB.")
    return _read_up_to(members, name, most_bytes, refusal)


def _read_up_to(members: Members, name: str, most_bytes: int, refusal: LimitError) -> bytes:
    """Check the declared size first, and then count the bytes, since a member may itself be compressed."""
    source = member_source(members, name)
    if source.size_bytes > most_bytes:
        raise refusal
    content = Content(source)
    held = whole(content.decompressed(), most_bytes, refusal)
    if content.damage:
        raise InputError(f"The run file's {name} is damaged: {content.damage}.")
    return held


def read_member(members: Members, name: str, model: type[_Model]) -> _Model:
    held = read_bytes(members, name)
    if held.count(b"[") + held.count(b"{") > MAX_CONTAINERS or held.count(b",") > MAX_VALUES:
        raise LimitError(
            f"The run file's {name} is over the limit of {MAX_VALUES:,} values or {MAX_CONTAINERS:,} lists and objects."
        )
    try:
        return msgspec.json.decode(held, type=model)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"The run file's {name} is damaged: {error}.") from error


def read_sources(manifest: Manifest, members: Members) -> dict[str, str]:
    """Return each source file's text. A member counts towards the limits once for each name that points to it."""
    declared_bytes = sum(member_source(members, member).size_bytes for member in manifest.sources.values())
    if declared_bytes > MAX_SOURCE_BYTES or len(manifest.sources) > MAX_SOURCE_FILES:
        raise _too_much_source()
    texts, room_bytes, room_lines = {}, MAX_SOURCE_BYTES, MAX_SOURCE_LINES
    for name, member in manifest.sources.items():
        held = _read_up_to(members, member, room_bytes, _too_much_source())
        room_bytes, room_lines = room_bytes - len(held), room_lines - held.count(b"\n")
        if room_lines < 0:
            raise _too_much_source()
        texts[shortened(name)] = held.decode(errors="replace")
    return texts


def _too_much_source() -> LimitError:
    return LimitError(
        f"The run's source files are together over the limit of {MAX_SOURCE_BYTES >> 20} MiB, "
        f"{MAX_SOURCE_LINES:,} lines or {MAX_SOURCE_FILES:,} files."
    )


def describe(recording: Recording, manifest: Manifest, members: Members) -> None:
    """Add what the manifest says to the recording."""
    if sum(len(word) + 1 for word in manifest.command) > MAX_COMMAND_CHARS:
        raise LimitError(f"The run's command is over the limit of {MAX_COMMAND_CHARS:,} characters.")
    recording.page_fault_bytes = manifest.page_fault_bytes
    for warning in manifest.warnings:
        if found := _RELEASED_PAGE_FAULTS.match(warning):
            recording.page_fault_bytes = round(float(found[1]) * 2**30)
        else:
            recording.warnings.append(warning)
    recording.sources = read_sources(manifest, members)
    has_failed = manifest.script_failed or any(one.startswith(_RELEASED_FAILURES) for one in manifest.warnings)
    git = manifest.git
    recording.origin = Origin(
        recorder="julia_capture" if manifest.samples else "torch_capture",
        name=shortened(manifest.name),
        command=manifest.command,
        hardware=manifest.hardware,
        environment=manifest.environment,
        git_commit=git.commit if git else None,
        git_dirty=git.dirty if git else None,
        step_on=manifest.step_on,
        git_branch=manifest.branch,
        seed=manifest.seed,
        pairing=manifest.pairing,
        packages=manifest.packages,
        installed_sources=manifest.installed_sources,
        written_files=manifest.written_files,
        compiled_lines=manifest.compiled_lines,
        flaw="script_failed" if has_failed else "stalled" if manifest.stalled else recording.origin.flaw,
    )
    recording.fingerprint = manifest.fingerprint
