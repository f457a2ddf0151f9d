"""Entry point of a captured process: `python boot.py FOLDER`, in any interpreter that has torch."""

import importlib.util
import sys
from pathlib import Path


def load_package() -> None:
    """Import Backspan by path. Putting its parent on `sys.path` would expose another environment's packages."""
    package = Path(__file__).resolve().parents[1]
    spec = importlib.util.spec_from_file_location("backspan", package / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["backspan"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if __name__ == "__main__":
    if sys.path[0] == str(Path(__file__).resolve().parent):
        del sys.path[0]
    load_package()
    from backspan.capture.runner import Runner

    Runner(Path(sys.argv[1])).run()
