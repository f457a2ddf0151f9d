"""The bundled example jobs."""

from dataclasses import dataclass

from backspan.packaged.folders import bundled


@dataclass(frozen=True)
class Example:
    name: str
    title: str
    file: str
    args: list[str]
    script: str
    # A bench example names its function in the file, and the argument to sweep.
    bench: str | None = None
    sweep: str | None = None


def list_examples() -> list[Example]:
    rows: list[tuple[str, str, str, list[str]]] = [
        ("mlp", "MLP with a DataLoader", "mlp.py", []),
        ("interpolation-slow", "Slow interpolation", "interpolation.py", []),
        ("interpolation-fixed", "Fixed interpolation", "interpolation.py", ["--fixed"]),
        ("two-ranks", "Two ranks, one of them late", "two_ranks.py", []),
    ]
    folder = bundled("examples")
    scripts = [Example(name, title, file, args, (folder / file).read_text("utf-8")) for name, title, file, args in rows]
    workloads = (folder / "strategies.py").read_text("utf-8")
    return [
        *scripts,
        Example("recurrence", "Strategies and a sweep", "strategies.py", [], workloads, "recurrence", "steps"),
    ]
