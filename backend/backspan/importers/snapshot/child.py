"""Opens a pickle under limits on memory and time: `python -m ...child PICKLE`. It prints the snapshot's blocks as JSON.

Even with no globals, a pickle of a few bytes can ask for gigabytes, hash for years or overflow the stack.
"""

import contextlib
import gc
import json
import pickle
import resource
import sys
from pathlib import Path
from typing import Any, NoReturn

from backspan.errors import InputError
from backspan.importers.snapshot.history import replay_snapshot

# Each limit has a fixed part, and one for each byte of the file. A real snapshot needs under half of either.
_MEMORY_BYTES, _MEMORY_PER_BYTE = 1 << 30, 24
_SECONDS, _SECONDS_PER_BYTE = 5, 1e-6


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(
            f"The pickle refers to {f'{module}.{name}'[:100]!r}. A memory snapshot holds only plain containers, and "
            "Backspan loads nothing else, since that could run code."
        )


def _limit(size_bytes: int) -> None:
    limits = {
        resource.RLIMIT_AS: _MEMORY_BYTES + _MEMORY_PER_BYTE * size_bytes,
        resource.RLIMIT_CPU: _SECONDS + round(_SECONDS_PER_BYTE * size_bytes),
        resource.RLIMIT_CORE: 0,
    }
    for name, most in limits.items():
        # This fails if a lower limit holds already.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(name, (most, most))


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _PlainUnpickler(file).load()
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"The pickle is damaged or cut off: {str(error)[:200] or 'it ends early'}.") from error


def _answer(path: Path) -> dict[str, Any]:
    try:
        return {"snapshot": replay_snapshot(_load(path))}
    except InputError as error:
        return {"refusal": str(error)}
    except MemoryError:
        return {"refusal": "The pickle takes far more memory to load than a snapshot of its size."}
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        return {"refusal": f"The snapshot is damaged: {type(error).__name__}: {str(error)[:200]}."}


if __name__ == "__main__":
    # The collector would walk the growing snapshot again and again.
    gc.disable()
    _limit(Path(sys.argv[1]).stat().st_size)
    print(json.dumps(_answer(Path(sys.argv[1])), separators=(",", ":")))
