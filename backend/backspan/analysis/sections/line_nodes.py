"""Counts the backward nodes that each line's ops made and that ran."""

import numpy as np

from backspan.analysis.attribution.build import Attribution
from backspan.model.columns import NONE, Ints, pick


def nodes_by_site(attribution: Attribution) -> list[float] | None:
    """Return the nodes in a step for each site, or None where the recording has no nodes, as a sampled one."""
    links, labels, steps = attribution.structure.links, attribution.labels, attribution.structure.recording.steps
    nodes = np.flatnonzero(links.is_node)
    if not len(nodes):
        return None
    nodes = nodes[steps.containing(attribution.structure.recording.events.start_ns[nodes]) != NONE]
    sites: Ints = pick(labels.line, links.origin[nodes])
    counts = np.bincount(sites[sites != NONE], minlength=len(labels.sites))
    return [round(count / len(steps), 3) for count in counts.tolist()]
