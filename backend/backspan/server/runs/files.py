"""A run's files: the upload or its ranks' parts, and the events."""

import shutil
import zipfile
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from backspan.importers.suffix import suffix_of
from backspan.runfile.layout import PART_PREFIX
from backspan.server.runs.tables import PartRecord, RunRecord
from backspan.server.storage.blobs import Blobs

# The blob id of each rank that was uploaded separately. It is empty for a run that came as one file.
Parts = dict[int, str]


def parts_of(session: Session, run_id: str) -> Parts:
    return {part.rank: part.blob_id for part in session.scalars(select(PartRecord).where(PartRecord.run_id == run_id))}


def fetch_upload(blobs: Blobs, run_id: str, parts: Parts, scratch: Path) -> Path:
    """Return a local file, or a folder of ranks, that the importers can read as the run."""
    if not parts:
        return blobs.fetch(blobs.upload(run_id), scratch)
    (folder := scratch / "ranks").mkdir()
    for rank, blob_id in parts.items():
        (folder / f"{PART_PREFIX}{rank}").symlink_to(blobs.fetch(blobs.part(blob_id), scratch))
    return folder


def has_files(blobs: Blobs, run_id: str, parts: Parts) -> bool:
    return all(map(blobs.size_of, [blobs.part(blob_id) for blob_id in parts.values()] or [blobs.upload(run_id)]))


def replace_upload(blobs: Blobs, run: RunRecord, copy: Path) -> None:
    run.size_bytes = copy.stat().st_size
    blobs.keep(copy, blobs.upload(run.id))


def replace_part(blobs: Blobs, session: Session, run_id: str, rank: int, copy: Path) -> None:
    part, size_bytes = session.get_one(PartRecord, (run_id, rank)), copy.stat().st_size
    blobs.keep(copy, blobs.part(part.blob_id))
    # Other ranks may be replaced at the same time, so the database does the sum.
    grown = RunRecord.size_bytes + size_bytes - part.size_bytes
    session.execute(update(RunRecord).where(RunRecord.id == run_id).values(size_bytes=grown))
    part.size_bytes = size_bytes


def as_one_file(upload: Path, scratch: Path) -> Path:
    if not upload.is_dir():
        return upload
    with zipfile.ZipFile(scratch / "ranks.zip", "w") as archive:
        for part in sorted(upload.iterdir()):
            # The member gets no timestamp, so that every download has the same bytes.
            member = zipfile.ZipInfo(f"{part.name}.{suffix_of(part)}")
            with part.open("rb") as content, archive.open(member, "w", force_zip64=True) as stored:
                shutil.copyfileobj(content, stored)
    return scratch / "ranks.zip"


def delete_files(blobs: Blobs, run_id: str, parts: Parts) -> None:
    for blob_id in parts.values():
        blobs.delete(blobs.part(blob_id))
    blobs.delete_run(run_id)
