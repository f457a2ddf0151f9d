"""Builds the structure, labels and phases of a sampled recording, whose samples state them directly."""

import numpy as np

from backspan.analysis.attribution.callers import Callers
from backspan.analysis.attribution.labels import Labels
from backspan.analysis.attribution.links import Links
from backspan.analysis.attribution.nesting import Forest
from backspan.analysis.attribution.phases import Activities, Phase, PhaseLine
from backspan.analysis.attribution.roles import find_roles
from backspan.analysis.attribution.structure import Structure
from backspan.analysis.intervals import Intervals
from backspan.model.columns import NONE, all_unknown, no_ints, pick, row_numbers, unset
from backspan.model.recording import Recording
from backspan.model.samples import Samples


def sampled_structure(recording: Recording, samples: Samples) -> Structure:
    """A pullback's stack names its own line and rule, so each pullback becomes a node that is its own origin."""
    count = len(recording.events)
    everything, nothing = np.ones(count, np.bool_), np.zeros(count, np.bool_)
    ops = Forest(recording.events, everything)
    is_outermost = ops.parent == NONE
    is_node = is_outermost & samples.is_backward
    owner = ops.nearest(is_outermost & (samples.is_forward | samples.is_backward))
    origin = np.where(is_node, row_numbers(count), NONE)
    links = Links(ops, is_node, ops.nearest(is_node), origin, nothing, owner, nothing, unset(count))
    never = Intervals(no_ints(), no_ints())
    activities = Activities(never, Intervals.of(recording.events, is_node), never, never)
    return Structure(
        recording, links, activities, everything, find_roles(recording, links), np.zeros(len(recording.lanes), np.bool_)
    )


def sampled_labels(samples: Samples) -> Labels:
    site = pick(np.array([site for _, site in samples.calls], np.int32), samples.call)
    nothing, callers = all_unknown(len(site)), Callers(samples.call, samples.calls)
    return Labels(site, nothing, nothing, samples.sites, sites_are_lines=samples.sites_are_lines, callers=callers)


def sampled_phases(recording: Recording, samples: Samples) -> PhaseLine:
    phase = np.select([samples.is_forward, samples.is_backward], [Phase.FORWARD, Phase.BACKWARD], Phase.OTHER)
    changes = np.diff(phase, prepend=NONE) != 0
    return PhaseLine(recording.events.start_ns[changes], phase[changes].astype(np.int8))
