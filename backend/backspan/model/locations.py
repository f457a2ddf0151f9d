"""Places in the user's code and in their model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class ModuleName:
    root: str  # Tells apart several outermost modules.
    path: str  # As in the root's `named_modules()`.
    type: str

    @property
    def title(self) -> str:
        return ".".join(filter(None, (self.root, self.path)))
