"""The fingerprint of the first step's gradients, as it is stored in a run file and in a report."""

from dataclasses import dataclass, field
from typing import Literal

SUMS = 16


@dataclass
class TensorPrint:
    """A parameter's norm and two random projections (`value`), and its gradient's norm and projections (`sums`)."""

    name: str
    shape: list[int]
    value: list[float]
    # None where the gradient is not finite.
    norm: float | None
    sums: list[float]

    def __post_init__(self) -> None:
        if len(self.value) != 3 or len(self.sums) != SUMS or not all(0 < size < 2**40 for size in self.shape):
            raise ValueError("a fingerprint has the wrong size")


@dataclass
class InputPrint:
    """The data that entered a module, or that a variable held. Its figures do not depend on order or on batching."""

    source: Literal["module", "variable"]
    # What pairs it with another run's: the variable's name, or the shape of the module's first parameter.
    key: str
    name: str
    count: int
    total: float
    squares: float


@dataclass
class GraphConstants:
    """The tensors that the graph saved and that need no gradient. Dropout's masks are among them."""

    # A hash of their shapes, and a hash of their values, their order and the parameters next to each.
    shapes: str
    values: str
    # Whether the forward pass drew random numbers. None if that could not be seen.
    is_random: bool | None
    # Whether the whole graph could be read, and showed where such numbers went.
    is_complete: bool


@dataclass
class Fingerprint:
    # The lowest floating-point precision in the graph.
    precision: str
    # The sum of the losses that were differentiated.
    loss: float | None
    # A hash of the state of torch's generators. It is empty for Julia.
    generators: str
    # Whether a GradScaler's factor was divided out.
    scaled: bool
    tensors: list[TensorPrint]
    # Whether every repeat of the run gave the same gradients.
    is_repeatable: bool = True
    # Whether the gradients are those that an optimizer was given, or those that a backward pass left. Julia's recorder
    # and earlier releases store neither this nor the fields after it.
    read_at: Literal["optimizer", "backward"] | None = None
    # None if part of the step's data went unseen.
    inputs: list[InputPrint] | None = None
    constants: GraphConstants | None = None
    # The names of trained tensors that could not be read.
    left_out: list[str] = field(default_factory=list)
    # Why there are no tensors, as a clause.
    problem: str | None = None
