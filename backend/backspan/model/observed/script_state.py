"""The debugging switches that were on, and what the script kept from step to step."""

from dataclasses import dataclass, field

from backspan.model.locations import Site


@dataclass
class Switch:
    """A switch that was on in the steps. A reader skips a name that it does not know."""

    name: str
    # None if no line of the program is known to have set it, as when the shell did.
    site: Site | None


@dataclass
class PiledHooks:
    """The hooks that one line registers in every step, and that are never removed."""

    site: Site | None
    # The method that the line calls, such as "register_forward_hook".
    method: str
    added_per_step: int
    # The copies of the hook at the end of the detail steps.
    count: int
    # The first and last line of the hook's function, if it is written in Python.
    function: Site | None
    last_line: int


@dataclass
class Keeper:
    """A line that keeps every step's graph alive."""

    site: Site | None
    # The type of the collection that it adds to, or None if it updates a tensor from that tensor's earlier value.
    collection: str | None
    # How many collections or tensors it does that with.
    count: int
    # The most items that the collection can hold, as a `deque` with a `maxlen` says. None if no limit is known.
    most_items: int | None = None


@dataclass
class KeptGraphs:
    """Autograd nodes that outlived their steps, in growing numbers."""

    # The nodes of earlier steps that were alive at the end, and how many more that was than a step before.
    nodes: int
    nodes_per_step: int
    # What one step's surviving nodes still hold for a backward pass. None if this torch does not expose it.
    saved_bytes_per_step: int | None
    # The line that keeps the most comes first.
    keepers: list[Keeper]

    @property
    def are_bounded(self) -> bool:
        return all(keeper.most_items for keeper in self.keepers)


@dataclass
class UnusedGraphs:
    """The graphs of a module's calls that were alive together, in a program with no backward pass."""

    site: Site | None
    count: int


@dataclass
class AveragedLeaves:
    """Leaves that get gradients although they are moving averages of an optimizer's parameters."""

    tensors: int
    elements: int
    all_elements: int
    # The sequence number of each node that works for them, and the share of its work that does.
    nodes: list[tuple[int, float]]


@dataclass
class ScriptState:
    switches: list[Switch] = field(default_factory=list)
    hooks: list[PiledHooks] = field(default_factory=list)
    graphs: KeptGraphs | None = None
    unused_graphs: UnusedGraphs | None = None
    averaged: AveragedLeaves | None = None
