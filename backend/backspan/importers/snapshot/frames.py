"""Reduces each stack of a snapshot to the user's line and the activity that it shows."""

import re
from typing import Any, Literal, NamedTuple

Activity = Literal["", "backward", "optimizer", "model", "data", "native"]
_MOST_CHARS = 2000
_OF_TORCH = re.compile(r"(^|/)torch/|/torchinductor_|^<")
_STANDARD = re.compile(r"/[Ll]ib/(python\d\.\d+/)?(?!.*(site|dist)-packages/)")
_INSTALLED = re.compile(r".*[/\\](site|dist)-packages[/\\]")
_NODE = re.compile(r"torch::autograd::(?:generated::)?(\w+(?:Backward\d*|Grad))::apply")
_BUILT_IN = re.compile(r"at::_ops::(\w+)::call")
# The Python functions that autograd's own thread calls.
_ENGINE_CALLS = re.compile(r"torch/(autograd/function|utils/checkpoint)\.py$")
_MOVES_MODEL = {"_apply", "_load_from_state_dict", "reset_parameters"}


class _Frame(NamedTuple):
    site: tuple[str, int, str] | None
    is_python: bool
    activity: Activity
    op: str | None
    may_be_engines: bool = False


class Stack(NamedTuple):
    # Indexes into the sites and the names of ops, or -1.
    site: int
    op: int
    # `native` is a stack with no Python, and the empty text one that shows no activity.
    activity: Activity


class Stacks:
    """A snapshot's entries share their frames and often their lists, so each is read once."""

    def __init__(self) -> None:
        self.sites: dict[tuple[str, int, str], int] = {}
        self.ops: dict[str, int] = {}
        self._frames: dict[int, _Frame] = {}
        self._stacks: dict[int, Stack] = {}

    def of(self, frames: Any) -> Stack:
        if not frames:
            return Stack(-1, -1, "native")
        if id(frames) not in self._stacks:
            self._stacks[id(frames)] = self._read(frames)
        return self._stacks[id(frames)]

    def _read(self, frames: Any) -> Stack:
        """The frames are innermost first."""
        known = self._frames
        read = [known.get(id(one)) or known.setdefault(id(one), _read_frame(one)) for one in frames]
        python = [one for one in read if one.is_python]
        activities = {one.activity for one in read}
        if python and python[-1].may_be_engines:
            activities.add("backward")
        order: tuple[Activity, ...] = ("backward", "optimizer", "data", "model")
        activity = next((one for one in order if one in activities), "" if python else "native")
        site = next((one.site for one in python if one.site), None)
        op = next((one.op for one in reversed(read) if one.op), None)
        return Stack(
            -1 if site is None else self.sites.setdefault(site, len(self.sites)),
            -1 if op is None else self.ops.setdefault(op, len(self.ops)),
            activity,
        )


def _read_frame(frame: Any) -> _Frame:
    filename, name = (_text(frame.get(key) or "") for key in ("filename", "name"))
    path = filename.replace("\\", "/")
    if not (path.endswith(".py") or path.startswith("<") or "ipykernel" in path):
        node, op = _NODE.search(name), _BUILT_IN.search(name)
        is_backward = node or "torch::autograd::Engine::" in name
        return _Frame(None, False, "backward" if is_backward else "", node[1] if node else op and f"aten::{op[1]}")
    is_torch = bool(_OF_TORCH.search(path)) and not path.startswith(("<ipython", "<stdin", "<string"))
    is_own = not is_torch and not ("python" in path.lower() and _STANDARD.search(path))
    activity: Activity = ""
    if is_torch and "torch/optim/" in path:
        activity = "optimizer"
    elif is_torch and "torch/utils/data/" in path:
        activity = "data"
    elif is_torch and "torch/nn/" in path and (name in _MOVES_MODEL or name == "__init__"):
        activity = "model"
    site = (_INSTALLED.sub("", filename), min(max(int(frame.get("line") or 0), 0), 2**31 - 1), name) if is_own else None
    return _Frame(site, True, activity, None, bool(_ENGINE_CALLS.search(path)))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("a frame's name is not text")
    return value[:_MOST_CHARS].encode(errors="replace").decode()
