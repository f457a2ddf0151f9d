"""Numbers the labels. A label is a line of the user's code together with the module that was running."""

import itertools
import re
from collections import Counter
from types import FrameType
from typing import Any, NamedTuple

from torch.nn import Module

from backspan.capture.hooks.instances import instances_of
from backspan.capture.lines.frame_variables import variables_of
from backspan.runfile.contents import ModulePath

NO_LABEL = -1
# From this mark on, another trace function had replaced the tracer.
LOST_LABEL = -2
# The attribute in which a replica of `nn.DataParallel` has a weak reference to the module that it stands for.
ORIGINAL = "_backspan_original"
# Matches the name that Dynamo gives to the rest of a function after a graph break.
RESUMED_FUNCTION = re.compile(r"(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)+$")


class CodeLine(NamedTuple):
    filename: str
    line: int
    function: str


class LabelRegistry:
    def __init__(self) -> None:
        self.ids: dict[tuple[CodeLine | None, int | None, CodeLine | None], int] = {}
        # Modules are keyed by id, since they may define equality. Holding them keeps the ids unique.
        self.modules: dict[int, Module] = {}
        # Whether a debugger or coverage traced too, and whether Inductor ran kernels that had no provenance.
        self.had_other_tracer = False
        self.lacks_compiled_lines = False
        # Every module in the process, once the detail steps have looked for them.
        self.all_modules: list[Module] = []
        self._variables: dict[int, str] = {}
        self._numbers = itertools.count()

    def id_of(self, site: CodeLine | None, module_id: int | None, caller: CodeLine | None) -> int:
        """`caller` is the program's own line that led to a site in an installed package."""
        key = site, module_id, caller
        # Several threads may be traced at once.
        return self.ids[key] if key in self.ids else self.ids.setdefault(key, next(self._numbers))

    def note_module(self, module: Module, user_frame: FrameType | None) -> None:
        """Remember a module, and the variables that hold modules in the frame that calls an outermost one."""
        if id(module) in self.modules:
            return
        self.modules[id(module)] = module
        for scope in (user_frame.f_globals, variables_of(user_frame)) if user_frame else ():
            for name, value in list(scope.items()):
                if issubclass(type(value), Module) and name != "self":
                    self._variables.setdefault(id(value), name)

    def module_names(self) -> dict[int, ModulePath]:
        return {id(module): path for module, path in self.named_modules()}

    def named_modules(self) -> list[tuple[Module, ModulePath]]:
        """Name each noted module and its ancestors, also where the outermost one is never called itself."""
        if not self.modules:
            return []
        names: dict[int, tuple[Module, ModulePath]] = {}
        taken: Counter[str] = Counter()
        for root, members in _trees(
            [*self.all_modules, *self.modules.values()] if self.all_modules else instances_of(Module)
        ):
            if all(id(member) in names or id(member) not in self.modules for _, member in members):
                continue
            title = self._variables.get(id(root), type(root).__name__)
            # Stateless modules are often made anew for each call, and are then one row.
            if next(root.parameters(), None) is not None:
                taken[title] += 1
                title += f" ({taken[title]})" if taken[title] > 1 else ""
            for path, member in members:
                names.setdefault(id(member), (member, ModulePath(title, path, type(member).__name__)))
        return list(names.values())


def outermost_modules(objects: list[Any]) -> list[Module]:
    """Return the modules among the objects that are not part of another module."""
    modules = [item for item in objects if issubclass(type(item), Module) and "_modules" in vars(item)]
    contained = {id(child) for module in modules for child in module.children()}
    return [module for module in modules if id(module) not in contained]


def _trees(modules: list[Module]) -> list[tuple[Module, list[tuple[str, Module]]]]:
    """Return every outermost module with its submodules, largest first."""
    trees = [
        (root, list(root.named_modules()))
        for root in outermost_modules(list({id(one): one for one in modules}.values()))
    ]
    return sorted(trees, key=lambda tree: -len(tree[1]))


def code_line_of(frame: FrameType) -> CodeLine:
    """Return a frame's current line. A comprehension takes the name of the function that it is in."""
    named = frame
    while named.f_code.co_name.endswith(("comp>", "<genexpr>")) and named.f_back:
        if named.f_back.f_code.co_filename != frame.f_code.co_filename:
            break
        named = named.f_back
    code = frame.f_code
    return CodeLine(code.co_filename, frame.f_lineno or code.co_firstlineno, function_name(named.f_code.co_name))


def function_name(name: str) -> str:
    resumed = RESUMED_FUNCTION.match(name)
    return resumed[1] if resumed else name
