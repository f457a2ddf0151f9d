"""Recognises communication, compiled regions and graph launches."""

import re
from dataclasses import dataclass
from enum import IntEnum

from backspan.analysis.links import Links
from backspan.recording import NODE_WRAPPER_PREFIX, NONE, Kind, Mask, Recording, distinct

_COMMUNICATION = ("nccl", "rccl", "gloo:", "c10d::", "_c10d_functional::", "record_param_comms", "torch.distributed.")
_COMMUNICATION_KERNEL = re.compile(r"(void )?(\w+::)*(nccl|rccl|msccl|oneccl)")
_COMPILED = ("CompiledFunction", "Torch-Compiled Region", NODE_WRAPPER_PREFIX + "CompiledFunction")
_INDUCTOR_KERNEL = re.compile(r"triton_(_|(poi|red|per|tem|for)_|$)")


class Role(IntEnum):
    """Work that is not what its op's name suggests."""

    RECOMPUTATION = 0
    ACCUMULATION = 1
    COMPILED = 2
    GRAPH_LAUNCH = 3


ROLE_NAMES = ["recomputation", "gradient accumulation", "compiled region", "graph launch"]


@dataclass
class Roles:
    """Columns over the recording's events. A host event has the role of those around it too."""

    communicates: Mask
    is_compiled: Mask
    is_graph_launch: Mask


def find_roles(recording: Recording, links: Links) -> Roles:
    events = recording.events
    communicates = links.ops.inside(recording.named(lambda name: name.startswith(_COMMUNICATION)))
    is_compiled = links.ops.inside(recording.named(lambda name: name.startswith(_COMPILED)))
    is_kernel = events.kind == Kind.KERNEL
    return Roles(
        communicates | (is_kernel & recording.named(_COMMUNICATION_KERNEL.match)),
        is_compiled | (is_kernel & recording.named(_INDUCTOR_KERNEL.match)),
        (events.kind == Kind.LAUNCH) & recording.named(lambda name: "GraphLaunch" in name),
    )


def roles_by_op_name(recording: Recording, links: Links, roles: Roles) -> dict[int, str]:
    """The ops that are a compiled region, or that launch a graph themselves."""
    name = recording.events.name
    launchers = links.owner[roles.is_graph_launch]
    return {
        **dict.fromkeys(distinct(name[launchers[launchers != NONE]]).tolist(), ROLE_NAMES[Role.GRAPH_LAUNCH]),
        **{
            index: ROLE_NAMES[Role.COMPILED] for index, text in enumerate(recording.names) if text.startswith(_COMPILED)
        },
    }
