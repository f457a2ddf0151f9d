"""What keeps Julia from inferring the types in a differentiated function, as the recorder found it."""

from dataclasses import dataclass
from enum import Enum


class ObstacleKind(Enum):
    BRANCH = "branch"
    LOOP = "loop"
    # A global that is not `const`.
    GLOBAL = "global"
    # A struct's fields of an abstract type.
    FIELD = "field"
    # A captured variable that Julia keeps in a box.
    BOX = "box"
    # An array, a dictionary or a reference whose elements have an abstract type.
    CONTAINER = "container"
    # A name that is reached through its module.
    MODULE_PATH = "module_path"
    # A call with keyword arguments, which Julia lowers to branches.
    KEYWORDS = "keywords"
    # A package's function that has branches and no rule.
    PACKAGE_CALL = "package_call"


@dataclass(frozen=True)
class Span:
    """The lines `first` to `last` of the function that is defined at `function_line`."""

    file: str
    function_line: int
    first: int
    last: int


@dataclass(frozen=True)
class Obstacle:
    kind: ObstacleKind
    # The thing at fault, and its type, struct or module. They are empty where the kind has none.
    name: str
    type: str
    # The line to change, such as a global's definition.
    file: str
    line: int
    # The line of `reach[0]` at which the differentiated function meets it, and that function's further branches.
    used_line: int
    more_lines: list[int]
    # In one gradient: that function's calls, and the pullbacks whose types the obstacle may hide.
    calls: int
    pullbacks: int
    # That function, and then the callers that run as often.
    reach: list[Span]
