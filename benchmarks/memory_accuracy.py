"""How near the peak is to an independent count, and how near a plan's predictions are to its measured run.

    python benchmarks/memory_accuracy.py --python PYTHON [--plans N] [gpt2 resnet lora]

PYTHON needs torch, transformers, peft and accelerate. Each model is profiled and asked for a cut. The first plans are
then made in the script and run in turns with it, and `run --fit` tries the plan that only checkpoints.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from processes import BACKSPAN

FOLDER = Path(__file__).resolve().parent / "memory"
CUTS = {"gpt2": "60%", "resnet": "85%", "lora": "90%"}


def run(*command: object) -> Any:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def show(plan: dict[str, Any], fit: dict[str, Any], peak_bytes: int, ratio: float) -> None:
    methods = " and ".join(f"{one['method']} ({one['parts'] or len(one['modules'])})" for one in plan["changes"])
    predicted = plan["step_us"] / fit["step_us"]
    print(
        f"  {methods}: {'meets' if peak_bytes <= fit['limit_bytes'] else 'MISSES'} the limit; "
        f"peak {plan['peak_bytes'] / 2**20:.1f} MiB predicted, {peak_bytes / 2**20:.1f} measured "
        f"({plan['peak_bytes'] / peak_bytes - 1:+.1%}); "
        f"step {predicted:.2f}× predicted, {ratio:.2f}× measured ({predicted / ratio - 1:+.1%})",
        flush=True,
    )


def measure(model: str, python: str, plans: int, out: Path) -> None:
    script, capture = [FOLDER / "train.py", model], [BACKSPAN, "run", "--json", "--python", python, "--out", out]
    fit = run(*capture, "--fit", CUTS[model], "--time-budget", 30, *script)["fit"]
    counted = run(python, FOLDER / "live_storages.py", *script)
    print(
        f"{model}: peak {fit['peak_bytes'] / 2**20:.1f} MiB, {fit['peak_bytes'] / counted - 1:+.1%} from the count; "
        f"step {fit['step_us'] / 1e3:.0f} ms; asked for {CUTS[model]}",
        flush=True,
    )
    if trial := fit["trial"]:
        show(trial["plan"], fit, trial["peak_bytes"], trial["step_us"] / fit["step_us"])
        print(f"    tried on the unmodified script, gradients {trial['gradients']}")
    for plan in (one for one in fit["plans"][:plans] if not (trial and one == trial["plan"])):
        # Both sides would take `--checkpoint`, so a plan that has it among other changes cannot be timed this way.
        if not any(change["modules"] for change in plan["changes"]):
            changes = [f"--{it['method']}" + (f"={it['parts']}" if it["parts"] else "") for it in plan["changes"]]
            found = run(*capture, "--repeats", 2, "--against", shlex.join(map(str, script)), *script, *changes)
            show(plan, fit, found["new"]["peak_bytes"], found["ratio"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(CUTS))
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--plans", type=int, default=2, help="how many of the first plans to run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for model in options.models:
            measure(model, options.python, options.plans, Path(scratch, f"{model}.backspan"))


if __name__ == "__main__":
    main()
