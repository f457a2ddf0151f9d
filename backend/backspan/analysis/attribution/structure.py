"""Finds what a recording shows without any labels: its links, steps, activities and roles."""

from dataclasses import dataclass

import numpy as np

from backspan.analysis.attribution.links import Links, link
from backspan.analysis.attribution.phases import Activities, find_activities
from backspan.analysis.attribution.roles import Roles, find_roles
from backspan.analysis.attribution.steps import with_steps
from backspan.model.columns import NONE, Mask, pick
from backspan.model.op_kinds import FrameworkKind, OpKind
from backspan.model.recording import Kind, Recording


@dataclass
class Structure:
    recording: Recording
    links: Links
    activities: Activities
    # The ops that carry a label of their own: those that Python or a compiled graph called, or that made a node.
    is_unit: Mask
    roles: Roles
    # For each lane, whether the steps' thread hands it a part of the forward pass, as under nn.DataParallel.
    is_worker: Mask


def find_structure(recording: Recording) -> Structure:
    links = link(recording)
    recording = with_steps(recording, links)
    activities = find_activities(recording, links)
    events = recording.events
    # An op directly inside a custom Function was called from Python. A compiled graph counts as one op.
    inside_built_in = pick(recording.of_kind(OpKind.BUILT_IN), links.ops.parent, False)
    is_graph = recording.of_kind(FrameworkKind.COMPILED_GRAPH) & recording.of_kind(FrameworkKind.COMPILED)
    compiled = pick(links.ops.inside(is_graph & ~recording.of_kind(FrameworkKind.NODE)), links.ops.parent, False)
    is_unit = (events.kind == Kind.OP) & (links.owner != NONE) & ~inside_built_in & ~compiled
    is_unit &= np.where(links.node == NONE, ~activities.backward.cover(events.start_ns), links.is_recomputed)
    is_unit &= ~(activities.data.cover(events.start_ns) | activities.optimizer.cover(events.start_ns))
    roles = find_roles(recording, links)
    is_worker = _workers(recording, links, roles)
    if len(recording.step_sequences):
        # A thread that prepares batches runs its ops at any time, so they would keep the steps from aligning.
        is_unit &= (links.node != NONE) | is_worker[events.lane] | (events.lane == recording.steps.lane)
    return Structure(recording, links, activities, is_unit | links.is_maker | roles.is_graph_part, roles, is_worker)


def _workers(recording: Recording, links: Links, roles: Roles) -> Mask:
    """Only Backspan's own capture knows that the steps' thread waits for such threads."""
    if not len(recording.step_sequences):
        return np.zeros(len(recording.lanes), np.bool_)
    is_forward = links.is_maker if links.is_node.any() else recording.of_kind(OpKind.BUILT_IN)
    is_worker = recording.lanes_of(is_forward & (links.node == NONE)) & ~recording.lanes_of(roles.communicates)
    is_worker[recording.steps.lane] = False
    return is_worker
