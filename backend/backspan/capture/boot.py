"""The entry point of a captured process: `python boot.py FOLDER`, in any interpreter that has torch.

A rank also gets its own folder and its script's command line. `boot.py --halt FOLDER` ends its parent process.
"""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path


def load_package() -> None:
    """Import Backspan by path. Putting its parent on `sys.path` would expose another environment's packages."""
    package = Path(__file__).resolve().parents[1]
    spec = importlib.util.spec_from_file_location("backspan", package / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["backspan"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def keep_to_own_code(folder: Path) -> None:
    """Redirect imports, if the request in `folder` is for one of two variants that lie in different folders."""
    from backspan.capture import own_imports
    from backspan.capture.request import Request

    if roots := Request.read(folder).roots:
        own_imports.install(roots, folder)


def run_main(folder: Path) -> None:
    from backspan.capture.processes.main_runner import MainRunner

    keep_to_own_code(folder)
    MainRunner(folder).run()


def run_spawned(launcher: str, own: str, function: Callable[..., object], *args: object) -> None:
    """Run the function that `mp.spawn` was given, under a rank's capture."""
    if "backspan" not in sys.modules:
        load_package()
        keep_to_own_code(Path(launcher))
    from backspan.capture.processes.rank_runner import RankRunner

    RankRunner(Path(launcher), Path(own)).run_function(lambda: function(*args))


if __name__ == "__main__":
    if sys.path[0] == str(Path(__file__).resolve().parent):
        del sys.path[0]
    load_package()
    if sys.argv[1] == "--halt":
        from backspan.capture.stopping.halting import halt_parent

        halt_parent(Path(sys.argv[2]))
    elif len(sys.argv) > 2:
        from backspan.capture.processes.rank_runner import RankRunner

        keep_to_own_code(Path(sys.argv[1]))
        RankRunner(Path(sys.argv[1]), Path(sys.argv[2])).run_script(sys.argv[3:])
    else:
        run_main(Path(sys.argv[1]))
