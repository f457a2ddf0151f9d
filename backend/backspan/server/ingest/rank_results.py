"""The file that keeps a rank's result until its run is joined. Only child processes write or read it.

It is a pickle, because a result's parts refer to each other and the join changes them in place. A child that parsed an
upload wrote it, so it may name only the analysis' own data types and NumPy's arrays.
"""

import dataclasses
import enum
import pickle
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from backspan.combine.ranks import RankResult
from backspan.files.source import zstd

_OWN = ("backspan.model.", "backspan.analysis.", "backspan.findings.", "backspan.combine.", __name__)
_NUMPY = ("dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar")
_OPTIONS: dict[int, int] = {zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.checksum_flag: 1}


class DamagedResultError(Exception):
    """The file is not as it was written."""


@dataclass
class StoredRank:
    # The text says why the rank's files are of several runs, which fails the whole upload.
    result: RankResult | str
    name: str | None = None
    sources: dict[str, str] = field(default_factory=dict)


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # The launcher has imported all that a result can hold, so nothing is imported here.
        found = getattr(sys.modules.get(module), name, None)
        is_data = isinstance(found, type) and (dataclasses.is_dataclass(found) or issubclass(found, (enum.Enum, tuple)))
        if (is_data and found.__module__.startswith(_OWN)) or (found and module.startswith("numpy") and name in _NUMPY):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a rank's result.")


def write_result(rank: StoredRank, path: Path) -> None:
    with zstd.ZstdFile(path, "w", options=_OPTIONS) as file:
        pickle.dump(rank, file, protocol=4)


def read_result(path: Path) -> StoredRank:
    try:
        with zstd.ZstdFile(path) as file:
            rank = _DataUnpickler(file).load()
            # The checksum is verified at the end.
            file.read()
    except MemoryError:
        raise
    except Exception as error:
        raise DamagedResultError from error
    if not isinstance(rank, StoredRank):
        raise DamagedResultError
    return rank
