"""All observations of one capture."""

from dataclasses import dataclass, field

from backspan.model.observed.batches import Batches
from backspan.model.observed.compiler import CompilerEvents
from backspan.model.observed.memory import ObservedMemory
from backspan.model.observed.python_calls import PythonCalls
from backspan.model.observed.roofs import CpuRoofs
from backspan.model.observed.script_state import ScriptState


@dataclass
class Observed:
    roofs: CpuRoofs | None = None
    python: PythonCalls = field(default_factory=PythonCalls)
    state: ScriptState = field(default_factory=ScriptState)
    compiler: CompilerEvents = field(default_factory=CompilerEvents)
    batches: Batches = field(default_factory=Batches)
    memory: ObservedMemory = field(default_factory=ObservedMemory)
