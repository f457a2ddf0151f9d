"""What each loop of train.py should show, and the files in which its results are kept."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCRIPT = Path(__file__).with_name("train.py")
VARIANTS = ("fault", "fix")


@dataclass(frozen=True)
class Case:
    name: str
    # The kind of finding that the fault should draw, or None if the fault ends the script.
    finding: str | None
    # Whether the GPU is never idle, so that its work takes as long as the step.
    is_device_bound: bool = False
    # The time that one of its processes may take.
    limit_s: float = 60


# The compiler's case is last, since its time is the least certain.
CASES = (
    Case("hidden_sync", "hidden_sync"),
    Case("transformer", "fp32_products", is_device_bound=True),
    Case("convnet", "host_device_copies"),
    Case("cuda_graph", "launch_bound"),
    Case("slow_loader", "data_loading"),
    Case("out_of_memory", None),
    Case("compiled", "elementwise_chain", is_device_bound=True, limit_s=150),
)


@dataclass(frozen=True)
class Saved:
    """The folder of one case. It holds all that the checks need, so that another machine can make them."""

    folder: Path

    def run_file(self, variant: str) -> Path:
        return self.folder / f"{variant}.backspan"

    def read(self, name: str) -> dict[str, Any]:
        """`name` is a variant, for how its capture ended, or `bare`, for the times with no Backspan, or `lines`."""
        found: dict[str, Any] = json.loads((self.folder / f"{name}.json").read_text())
        return found

    def write(self, name: str, facts: dict[str, Any]) -> None:
        (self.folder / f"{name}.json").write_text(json.dumps(facts, indent=1))
