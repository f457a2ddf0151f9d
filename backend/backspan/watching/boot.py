"""The entry point of a watched script: `python boot.py FOLDER`, in any interpreter that has torch.

A rank also gets a folder that it does not use, and its script's command line.
"""

import runpy
import sys
from collections.abc import Callable
from pathlib import Path


def load_package() -> None:
    if "backspan" not in sys.modules:
        runpy.run_path(str(Path(__file__).resolve().parents[1] / "capture" / "boot.py"))["load_package"]()


def run_spawned(launcher: str, own: str, function: Callable[..., object], *args: object) -> None:
    """Run the function that `mp.spawn` was given, under a watch."""
    load_package()
    from backspan.watching.script import WatchedScript

    WatchedScript(Path(launcher)).run_function(lambda: function(*args))


if __name__ == "__main__":
    if sys.path[0] == str(Path(__file__).resolve().parent):
        del sys.path[0]
    load_package()
    from backspan.watching.script import WatchedScript

    script = WatchedScript(Path(sys.argv[1]))
    script.run_rank(sys.argv[3:]) if len(sys.argv) > 2 else script.run_main()
