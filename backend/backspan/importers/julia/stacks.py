"""Classifies one sampled stack: its phase, its kind of work, and the differentiation rule that was running."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from backspan.importers.julia.libraries import library_of
from backspan.importers.julia.profile import Frame
from backspan.model.op_kinds import FrameworkKind, KindTable, OpKind
from backspan.model.samples import DEFERRED, Work

_BACKWARD_NAMES = {"ZBack", "unthunk", "unthunk_tangent", "tailmemaybe", "_project_all", "∂"}
_RULE_ENTRY = re.compile(r"#?(rrule|adjoint)(#\d+)?")
_RULE_PLUMBING = ("chainrules.jl", "adjoint.jl", "thunks.jl", "rules.jl", "accumulation.jl")
_IDLE = re.compile(r"poptask$|i?jl_task_get_next|jl_(parallel_gc|gc_mark|concurrent_gc|gc_sweep)_threadfun")
_GC = re.compile(r"_?i?jl_gc_collect|jl_safepoint_wait_gc")
_COMPILE = re.compile(r"_?typeinf|i?jl_(compile_method_internal|type_infer|generate_fptr)|_generate_pullback")
_BLAS = re.compile(r"[sdcz](gemm|gemv|syrk|symm|trsm|trmm|getrf|potrf|axpy|dot|ger|scal|nrm2)\w*_|(exec_)?blas_|mkl_")
_DISPATCH = re.compile(
    r"_?i?jl_(apply|invoke|lookup|f_|get_nth_field|new_struct|subtype|isa|type_|egal|field_index|get_binding)"
    r"|do_apply|jfptr_|japi\d"
)
_ALLOCATION = re.compile(r"alloc|memalign|_new_array|jl_box_|jl_array_(grow|copy)")

# Parts of the names that `rule_of` gives to events.
_SUMMING = "Summing gradients (accum)"
_STACKLESS = ", with no stack"
ZYGOTE_KINDS: KindTable = {
    OpKind.PRODUCT: lambda name: name.startswith(("rrule(*)", "rrule in ChainRules/arraymath.jl")),
    OpKind.ADD: lambda name: name.startswith(_SUMMING),
    OpKind.CONCATENATE: re.compile(r"(rrule\(|@adjoint )(typed_)?(h?v|h|hvn)?cat\b").match,
    OpKind.ELEMENTWISE: lambda name: "broadcast" in name,
    FrameworkKind.RULE: lambda name: name.startswith(("rrule", "@adjoint")),
    FrameworkKind.MAPPING_RULE: re.compile(r"broadcast|\bmap|rrule\((sum|foldl)\)|Zygote/array\.jl").search,
    FrameworkKind.DEFERRED: lambda name: name.endswith(DEFERRED),
    FrameworkKind.STACKLESS: lambda name: name.endswith(_STACKLESS),
}


class Pass(Enum):
    FORWARD = auto()
    BACKWARD = auto()


@dataclass(frozen=True)
class ClassifiedFrame:
    """A frame with its classification, which is computed once because many stacks share the frame."""

    frame: Frame
    library: str | None
    marks: Pass | None
    is_generated: bool
    # The kind of work that this frame and all that it calls count as.
    work: Work | None

    @classmethod
    def of(cls, frame: Frame) -> "ClassifiedFrame":
        library = "C" if frame.is_c else library_of(frame.file)
        is_generated = frame.file.endswith("interface2.jl") and frame.name != "macro expansion"
        return cls(frame, library, None if frame.is_c else _marker(frame, library), is_generated, _work_below(frame))


def _marker(frame: Frame, library: str | None) -> Pass | None:
    name, in_interface = frame.name, library == "Zygote" and frame.file.endswith("interface.jl")
    if name == "_pullback" or (in_interface and name in ("pullback", "Pullback")):
        return Pass.FORWARD
    is_backward = (
        (library is not None and name in _BACKWARD_NAMES)
        or (name == "Pullback" and frame.file.endswith("interface2.jl"))
        or (name.startswith("#") and (in_interface or (name.endswith("#back") and frame.file.endswith("adjoint.jl"))))
    )
    return Pass.BACKWARD if is_backward else None


def _work_below(frame: Frame) -> Work | None:
    if _IDLE.match(frame.name):
        return Work.IDLE
    if frame.is_c and _GC.match(frame.name):
        return Work.GC
    if _COMPILE.match(frame.name):
        return Work.COMPILATION
    is_blas = frame.is_c and (_BLAS.match(frame.name) or re.search("blas|mkl", frame.file))
    return Work.BLAS if is_blas or frame.file.endswith(("/src/blas.jl", "/src/lapack.jl")) else None


def find_marker(stack: list[ClassifiedFrame]) -> int | None:
    """Return the position of the outermost frame that marks a pass.

    The outermost one decides, because a checkpoint runs forward code inside the backward pass.
    """
    return next((place for place, one in enumerate(stack) if one.marks), None)


def work_of(stack: list[ClassifiedFrame], has_c_frames: bool) -> Work:
    if below := [one.work for one in stack if one.work is not None]:
        return max(below)
    last = next((place for place in reversed(range(len(stack))) if not stack[place].frame.is_c), -1)
    for one in stack[last + 1 :]:
        if _DISPATCH.match(one.frame.name):
            return Work.DISPATCH
        if _ALLOCATION.search(one.frame.name):
            return Work.ALLOCATION
    # Generated code does no arithmetic itself, so a stack that ends there is in a call into the runtime.
    if not has_c_frames and any(one.is_generated for one in stack[-2:]) and stack[-1].library is None:
        return Work.DISPATCH
    # A stack that ends in the entry wrapper of a dynamic call is still part of the dispatch.
    is_entering = last > 0 and stack[last - 1].frame.name.startswith("jfptr_getindex")
    return Work.DISPATCH if is_entering else Work.COMPUTE


def rule_of(stack: list[ClassifiedFrame], work: Work, has_inlined: bool) -> str:
    """Name the innermost rule that is running, or else what Zygote itself is doing."""
    stack = [one for one in stack if not one.frame.is_c]
    if not stack:
        return ("BLAS" if work == Work.BLAS else "Native code") + _STACKLESS
    suffix = DEFERRED if any(one.frame.name == "unthunk" for one in stack) else ""
    is_summing = False
    for place in reversed(range(len(stack))):
        one = stack[place]
        if one.is_generated:
            generated = "Zygote's generated code" + ("" if has_inlined else ", or a rule inlined in it")
            return (_SUMMING if is_summing else generated) + suffix
        if name := _rule_name(one, stack[place - 1] if place else None):
            # For each element, Zygote's rules for `map` and broadcasts add up a gradient of all that the closure
            # captures.
            return (f"{_SUMMING} in {name}" if is_summing and one.library == "Zygote" else name) + suffix
        is_summing |= one.frame.name == "accum"
    return (_SUMMING if is_summing else "No known rule") + suffix


def _rule_name(one: ClassifiedFrame, caller: ClassifiedFrame | None) -> str | None:
    frame = one.frame
    if one.library == "Base" or (one.library and frame.file.endswith(_RULE_PLUMBING)):
        return None
    if one.library == "Zygote" and frame.name.startswith("∇") and not frame.rule:
        return f"@adjoint {frame.name[1:]}"
    is_entry = _RULE_ENTRY.fullmatch(frame.name) and one.library != "LinearAlgebra"
    is_called_as_one = caller is not None and caller.library and caller.frame.file.endswith(_RULE_PLUMBING)
    if frame.rule or not (is_entry or (is_called_as_one and frame.name != "accum")):
        return frame.rule
    is_adjoint = one.library == "Zygote" or "adjoint" in frame.name or bool(caller and caller.library == "ZygoteRules")
    file = frame.file.replace("\\", "/").rpartition("/")[2]
    return f"{'@adjoint' if is_adjoint else 'rrule'} in {f'{one.library}/' if one.library else ''}{file}"


def is_indexing(stack: list[ClassifiedFrame]) -> bool:
    """Return whether the stack is creating or accumulating the gradient of an indexing operation."""
    return any(
        (one.library == "ChainRules" and one.frame.file.endswith("indexing.jl"))
        or (one.frame.name == "accum" and "OneElement" in one.frame.signature)
        or (one.library == "Zygote" and one.frame.name in ("∇getindex", "_zero"))
        for one in stack
    )
