"""Decides from the size of a step's graph how it is recorded, and how many steps fit into one recording."""

from dataclasses import dataclass

from backspan.capture.hooks.accelerator import accelerator_in_use

# Torch's profiler makes about ten events of each autograd node, which cost 17 kB and, until they are read, 100 µs.
_NODES_PER_WINDOW = 30_000
_NODES_PER_LIGHT_WINDOW = 300_000
# A loop of more nodes than this is recorded lightly, unless its nodes are so slow that the profiler adds little.
MANY_NODES, _QUICK_NODE_S = 12_000, 150e-6
# No step of more nodes than this is given to torch's profiler, whatever is lost by that.
MOST_NODES = 250_000
# One call of torch that makes more nodes than this for each of Python's events has a loop inside, as an RNN does.
# Only torch's profiler can name that call.
_NODES_PER_EVENT = 16


@dataclass(frozen=True)
class GraphSize:
    """The nodes that a stretch of the program made, its time, and the events that the line tracer had in it."""

    nodes: int
    seconds: float
    trace_events: int

    @property
    def is_huge(self) -> bool:
        is_quick_loop = self.seconds < _QUICK_NODE_S * self.nodes and self.nodes < _NODES_PER_EVENT * self.trace_events
        # A light recording has no kernels.
        return self.nodes > MOST_NODES or (self.nodes > MANY_NODES and is_quick_loop and not accelerator_in_use())


def affordable_steps(nodes_per_step: int, *, is_light: bool) -> int:
    return max((_NODES_PER_LIGHT_WINDOW if is_light else _NODES_PER_WINDOW) // max(nodes_per_step, 1), 1)
