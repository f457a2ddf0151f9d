"""Names the functions outside the program that its lines call. No attribute hook of the program's objects is run."""

import re
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

# The time of torch's other built-in functions is that of their ops, which the trace has.
_TORCH_BUILT_INS = ("torch.Tensor.tolist", "torch.Tensor.item")
_PUBLIC_NAMES = {
    "torch.serialization.save": "torch.save",
    "torch.serialization.load": "torch.load",
    "torch.nn.Module._wrapped_call_impl": "torch.nn.Module.__call__",
    "posix": "os",
    "nt": "os",
    "builtins": "",
}
_ARRAY_PACKAGES = ("numpy", "scipy", "pandas", "sklearn", "cv2")
_DOTTED_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.\w+)*")
_PRIVATE = re.compile(r"_[a-z]")
_OPERATOR = re.compile(r"[-+*/@%<>]")
_TEXT_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|#.*""")
_WAIT = re.compile(r"\bwait(_all)?\(")


def python_callee(frame: FrameType) -> str:
    """Return the name of a Python function, or an empty one if its time is not to be kept."""
    code = frame.f_code
    return _public(frame.f_globals.get("__name__"), getattr(code, "co_qualname", code.co_name))


def built_in_callee(function: Any) -> str:
    module, name, owner = function.__module__, function.__qualname__, function.__self__
    if module is None and owner is not None:
        kind = owner if isinstance(owner, type) else type(owner)
        # A method belongs to the class that defines it, and not to the program's subclass.
        kind = next((base for base in kind.__mro__ if function.__name__ in vars(base)), kind)
        module, name = kind.__module__, f"{kind.__name__}.{function.__name__}"
    public = _public(module, name)
    return "" if public.startswith("torch.") and public not in _TORCH_BUILT_INS else public


def _public(module: object, name: str) -> str:
    """Leave out private modules: `numpy.linalg._linalg.solve` is known as `numpy.linalg.solve`."""
    if not isinstance(module, str):
        return ""
    package, *inner = module.split(".")
    package = package.lstrip("_").removeprefix("frozen_").removesuffix("_external")
    inner = inner[: next((at for at, part in enumerate(inner) if part.startswith("_")), len(inner))]
    inner = ["nn"] if package == "torch" and inner[:2] == ["nn", "modules"] else inner
    # A private function or a decorator's inner one is not what the line called.
    name = (
        ""
        if "<locals>" in name or (package != "torch" and _PRIVATE.match(name))
        else re.sub(r"^_?TensorBase\.", "Tensor.", name)
    )
    full = ".".join(filter(None, (_PUBLIC_NAMES.get(package, package), *inner, name)))
    return "" if package == "backspan" else _PUBLIC_NAMES.get(full, full)


def calls_wait(text: str) -> bool:
    return bool(_WAIT.search(_TEXT_OR_COMMENT.sub("", text)))


def array_use(text: str, names: dict[str, Any]) -> str | None:
    """Return what a line's global names show of work on arrays, such as `numpy.exp`.

    The interpreter reports no call for a ufunc or an operator. With several of them, only the package is named.
    """
    text = _TEXT_OR_COMMENT.sub("", text)
    found = set(_array_names(text, names))
    functions = {name for name in found if "." in name}
    if len(functions) == 1 and not _OPERATOR.search(text):
        return functions.pop()
    return min(name.partition(".")[0] for name in found) if found else None


def _array_names(text: str, names: dict[str, Any]) -> Iterator[str]:
    for dotted in _DOTTED_NAME.findall(text):
        first, *others = dotted.split(".")
        value, inside = names.get(first), None
        while others and type(value) is ModuleType:
            inside, last = value.__name__, others.pop(0)
            value = vars(value).get(last)
        package = str(inside or type(value).__module__).partition(".")[0]
        if package not in _ARRAY_PACKAGES:
            continue
        if type(value).__name__ in ("ndarray", "DataFrame", "Series"):
            yield package
        elif callable(value) and not isinstance(value, type):
            yield f"{inside}.{last}" if inside else package
