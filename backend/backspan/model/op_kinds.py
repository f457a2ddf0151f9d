"""What an event does, in terms that belong to no framework.

An importer supplies a table that recognises each kind in its framework's names, and analyses ask for kinds. A name
can have several kinds or none, and a kind that an importer leaves out matches nothing.
"""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray


class OpKind(Enum):
    """What an op does to tensors. The indexing kinds also apply to the backward nodes of such ops."""

    # Arithmetic. These are the ops that do the work, not wrappers such as a linear layer.
    PRODUCT = auto()
    CONVOLUTION = auto()
    ATTENTION = auto()
    RECURRENT = auto()

    # Passes over memory.
    ELEMENTWISE = auto()  # An op or kernel that a compiler could fuse with its neighbours.
    BASIC_MATH = auto()  # Adds, subtracts, multiplies, divides, interpolates or takes a square root.
    ADD = auto()  # Adds two tensors, which is also how two gradients are summed.

    # Copying and filling.
    COPY = auto()
    CONCATENATE = auto()
    FILL = auto()
    ZERO_FILL = auto()

    # Indexing.
    SLICE = auto()  # Reads a regular part of a tensor.
    GATHER = auto()  # Reads the elements that a tensor of indexes names.
    EMBEDDING = auto()  # Reads rows of an embedding table.
    SCATTER = auto()  # Writes to a part of a tensor.

    # Bookkeeping.
    VIEW = auto()  # Describes the same memory in another way.
    DISPATCH_ONLY = auto()  # Does no work itself: a view, an allocation, a query, or a wrapper around other ops.
    ALLOCATION = auto()  # Returns memory that it has not written.

    READ_NUMBER = auto()  # Reads a tensor's one element as a Python number.

    # How an op runs.
    BUILT_IN = auto()  # A tensor op of the framework itself, as opposed to a custom function or a node.
    IN_PLACE = auto()  # Overwrites its input, or is the node of such a write through a view.
    MULTI_TENSOR = auto()  # Applies one op to a list of tensors.
    GRADIENT = auto()  # A built-in op that computes another op's gradient.
    FUSED = auto()  # Does the work of several ops at once.


class FrameworkKind(Enum):
    """The part of the framework that an op or a range belongs to."""

    # Automatic differentiation.
    NODE = auto()  # A backward node.
    BUILT_IN_NODE = auto()  # The backward node of a built-in op.
    NODE_WRAPPER = auto()  # The engine's span around a node. It also covers hooks and the summing of gradients.
    GRADIENT_ACCUMULATION = auto()  # The node that stores a parameter's gradient, or its wrapper.
    GRADIENT_SEED = auto()  # The op with which a backward pass creates its first gradient.
    CHECKPOINT = auto()
    DETACH = auto()  # Cuts a tensor off from its graph, as a checkpoint does with what it recomputes.
    INTERNAL_FUNCTION = auto()  # A custom function that the framework defines to run other work.
    RULE = auto()  # A hand-written rule of differentiation, in either pass.
    MAPPING_RULE = auto()  # A rule that differentiates a given function for each element.
    DEFERRED = auto()  # A lazy gradient that was computed later.
    STACKLESS = auto()  # Native code in which the sampler could take no stack.
    ANOMALY_CHECK = auto()  # The op in which anomaly mode learns whether a gradient has a NaN.

    # The training loop.
    LOADER_FETCH = auto()
    WORKER_FETCH = auto()  # A fetch from a loader whose worker processes make the batches.
    OPTIMIZER_STEP = auto()
    ZERO_GRAD = auto()

    # Distributed training.
    COMMUNICATION = auto()  # Any call into a communication library.
    HOST_COLLECTIVE = auto()  # A collective that runs on a host thread.
    COLLECTIVE_LABEL = auto()  # A range around a collective's launch, whose name says which collective it is.
    COLLECTIVE_RECORD = auto()  # An op around a collective's launch, whose arguments give its size and group.
    SHARDING = auto()  # A range in which sharded parameters are gathered or their gradients scattered.

    # The compiler.
    COMPILATION = auto()  # The compiler at work.
    COMPILED = auto()  # Compiled code at work.
    COMPILED_REGION = auto()  # A compiled Python function. It may call several graphs.
    COMPILED_GRAPH = auto()  # One compiled graph, forward or backward.
    GUARD = auto()  # The check of whether compiled code fits its inputs.


class DeviceKind(Enum):
    """How an event involves a device."""

    # Calls on the host.
    KERNEL_LAUNCH = auto()
    GRAPH_LAUNCH = auto()
    COPY_CALL = auto()
    BLOCKING_CALL = auto()  # Returns only when the device has caught up.
    DEVICE_SYNC = auto()  # A blocking call that waits for all of a device's streams.
    STREAM_SYNC = auto()  # A blocking call that waits for one stream.
    FREE_CALL = auto()  # Frees memory, which also waits for the device.
    QUERY_CALL = auto()  # Asks whether the device has caught up.
    NEEDS_DEVICE = auto()  # An op or a range that exists only for devices.

    # Work on the device.
    COLLECTIVE_KERNEL = auto()
    BACKWARD_KERNEL = auto()  # A kernel whose name says that it computes a gradient.
    GENERATED_KERNEL = auto()  # A kernel that the compiler wrote.
    MATRIX_KERNEL = auto()  # A product, a convolution or attention.
    TF32_KERNEL = auto()  # Runs on tensor cores, which take a `float` input as TF32.
    MEMORY_KERNEL = auto()  # Passes over memory, as an elementwise op, a reduction or a norm does.
    COPY_KERNEL = auto()  # Copies or fills.
    COPY_TO_DEVICE = auto()
    COPY_TO_HOST = auto()
    PAGEABLE_COPY = auto()  # A copy from or to host memory that is not pinned.


NameKind: TypeAlias = OpKind | FrameworkKind | DeviceKind
KindTable: TypeAlias = Mapping[NameKind, Callable[[str], object]]


class KindIndex:
    """Applies an importer's table to a recording's names, and tests each name at most once for each kind."""

    def __init__(self, table: KindTable | None = None) -> None:
        self._table = table or {}
        self._names: list[str] = []
        self._masks: dict[NameKind, NDArray[np.bool_]] = {}

    def matching(self, names: list[str], kinds: tuple[NameKind, ...]) -> NDArray[np.bool_]:
        """Return, for each name, whether it has any of the kinds."""
        # An importer may still rename events after it has built the recording.
        if names != self._names:
            self._names, self._masks = list(names), {}
        found = np.zeros(len(names), np.bool_)
        for kind in kinds:
            if kind not in self._masks and (test := self._table.get(kind)):
                self._masks[kind] = np.fromiter(map(bool, map(test, names)), np.bool_, len(names))
            found |= self._masks.get(kind, False)
        return found
