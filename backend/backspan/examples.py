"""The bundled example jobs."""

from dataclasses import dataclass

from backspan.bundled import bundled


@dataclass(frozen=True)
class Example:
    name: str
    title: str
    file: str
    args: list[str]
    script: str


def list_examples() -> list[Example]:
    rows: list[tuple[str, str, str, list[str]]] = [
        ("mlp", "MLP with a DataLoader", "mlp.py", []),
        ("interpolation-slow", "Slow interpolation", "interpolation.py", []),
        ("interpolation-fixed", "Fixed interpolation", "interpolation.py", ["--fixed"]),
    ]
    folder = bundled("examples")
    return [Example(name, title, file, args, (folder / file).read_text("utf-8")) for name, title, file, args in rows]
