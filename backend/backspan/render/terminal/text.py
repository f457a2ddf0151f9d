"""Makes text from a run safe to print. Importing this file does not import Rich."""

import re
from pathlib import Path

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Replace control characters with spaces, so that a name in a trace cannot send escape codes to the terminal."""
    return _CONTROL.sub(" ", text)


def title_of(paths: list[Path]) -> str:
    return paths[0].absolute().name + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
