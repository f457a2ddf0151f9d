"""Puts a capture's notes on storages and module calls on the clock of its detail trace."""

import numpy as np

from backspan.errors import InputError
from backspan.model.blocks import NEVER, Census, ModuleCalls, Sightings
from backspan.model.columns import NONE, Ints
from backspan.model.text import shortened
from backspan.runfile.torch_reader import StoredCensus


def read_census(stored: StoredCensus, marks_ns: Ints, modules: int) -> Census:
    def times(mark: Ints, offset_ns: Ints) -> Ints:
        """The two clocks can drift, so a time stays before the next mark."""
        if mark.max(initial=0) >= len(marks_ns):
            raise InputError("The run file is damaged: its notes on memory point to marks that it does not have.")
        following_ns = np.append(marks_ns[1:], NEVER)[mark]
        return np.where(mark == NONE, NEVER, np.minimum(marks_ns[mark] + offset_ns, following_ns))

    storages = np.array(stored.storages, np.int64).reshape(-1, 11).T
    calls = np.array([call[:-1] for call in stored.calls], np.int64).reshape(-1, 8).T
    if max(storages[4].max(initial=NONE), calls[0].max(initial=NONE)) >= modules:
        raise InputError("The run file is damaged: its notes on memory point to modules that it does not have.")
    device, address, size_bytes, kind, module, first_node, last_node = storages[:7]
    seen_ns, freed_ns = times(*storages[7:9]), times(*storages[9:])
    return Census(
        Sightings(device, address, size_bytes, kind, module, first_node, last_node, seen_ns, freed_ns),
        ModuleCalls(calls[0], times(*calls[1:3]), times(*calls[3:5]), calls[5], calls[6], calls[7] != 0),
        [call[-1] for call in stored.calls],
        stored.batch_size,
        stored.optimizer and shortened(stored.optimizer, 100),
    )
