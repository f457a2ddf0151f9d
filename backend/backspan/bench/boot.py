"""Entry point of a bench: `python boot.py FOLDER`. With two descriptors more, of its measured process."""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    if sys.path[0] == str(here):
        del sys.path[0]
    runpy.run_path(str(here.parent / "capture" / "boot.py"))["load_package"]()
    folder, *descriptors = sys.argv[1:]
    if descriptors:
        from backspan.bench.answering import answer

        answer(Path(folder), *map(int, descriptors))
    else:
        from backspan.bench.conductor import conduct

        conduct(Path(folder))
