"""Takes the fingerprint of the first step's gradients. docs/gradients.md describes it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer

from backspan.capture.autograd.gradient_reader import GradientReader, rounded
from backspan.capture.autograd.graph_survey import GraphSurvey, is_readable
from backspan.capture.autograd.sketch import sketch
from backspan.capture.autograd.step_inputs import StepInputs, generators
from backspan.capture.autograd.tensor_names import TensorNames
from backspan.capture.hooks.func_tensors import unwrapped, without_own_level
from backspan.capture.hooks.graph_internals import tensor_version
from backspan.capture.hooks.instances import instances_of
from backspan.capture.hooks.optimizers import OptimizerTracker
from backspan.capture.lines.labels import LabelRegistry
from backspan.model.fingerprint import Fingerprint, GraphConstants, TensorPrint

_MOST_TENSORS = 5000
_MOST_LEFT_OUT = 20
# Until an optimizer steps, the gradients are read after each pass in case none ever does. These limit how often.
_MOST_READINGS = 64
_MOST_READINGS_WITH_OPTIMIZER = 16
_PRECISIONS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)

# A tensor's name, the tensor, and its gradient.
_Named = tuple[str, Tensor, Tensor | None]
Returned = list[tuple[Any, Tensor | None]]


def no_fingerprint(problem: str) -> Fingerprint:
    return Fingerprint("float32", None, "", False, [], problem=problem)


def note_later_draws(fingerprint: Fingerprint) -> None:
    """With no module, nothing marks the start of the forward pass. It may be random if later steps drew numbers."""
    if fingerprint.constants and fingerprint.constants.is_random is None and generators() != fingerprint.generators:
        fingerprint.constants.is_random = True


def is_inner(returned: Returned) -> bool:
    """Return whether `autograd.grad` gave gradients that are worked on further: differentiated, or mapped over."""
    plain = [without_own_level(gradient) for _, gradient in returned if gradient is not None]
    return any(one is None or one.requires_grad for one in plain)


class FingerprintRecorder:
    """Reads each optimizer's parameters at its first step. If none steps, it keeps what the backward passes left."""

    def __init__(
        self, labels: LabelRegistry, optimizers: OptimizerTracker, variables: Callable[[], dict[str, Any]]
    ) -> None:
        self.fingerprint: Fingerprint | None = None
        self.inputs = StepInputs()
        self.reader = GradientReader()
        # The factor by which a GradScaler multiplied the loss.
        self._scale = 1.0
        self._labels = labels
        self._optimizers = optimizers
        self._variables = variables
        self._survey = GraphSurvey()
        self._loss: float | None = None
        self._trained: dict[int, Tensor] = {}
        self._readings = 0
        self._was_returned = False
        # Says, when the next pass begins, whether it adds to the gradients that were read last.
        self._accumulates: Callable[[], bool] = lambda: True
        self._is_settled = False

    @property
    def has_update(self) -> bool:
        return bool(self._trained)

    @property
    def has_every_update(self) -> bool:
        """Whether all optimizers have been read. If they were made before the capture, more may follow."""
        made = self._optimizers.made_here()
        return bool(made) and all(not self._trained.keys().isdisjoint(map(id, _held(one))) for one in made)

    @property
    def needs_passes(self) -> bool:
        """Whether a later pass could change the fingerprint. With no optimizer, only those of the first step can."""
        return not self._is_settled or self._was_returned or bool(self._trained or self._optimizers.made_here())

    def step_ended(self) -> None:
        """Keep the gradients that were read. Steps are timed from now on, so let go of what was kept to read more."""
        self._is_settled |= self.fingerprint is not None
        self.reader = GradientReader()

    def loss_is_scaled(self, scaler: Any) -> None:
        self._scale = float(scaler.get_scale())

    def before_pass(self, roots: Sequence[Any], *, is_transformed: bool) -> None:
        self.inputs.forward_ended()
        self._is_settled = self._is_settled or not self._accumulates()
        self.reader.pass_begins()
        self._survey.add(roots, self._to_train(), reads_constants=not is_transformed)

    def after_pass(self, roots: Sequence[Any], returned: Returned) -> None:
        """`returned` pairs the inputs of `autograd.grad` with its results. It is empty after `backward`."""
        losses = [unwrapped(root) for root in roots if isinstance(root, Tensor) and is_readable(root)]
        self._loss = (self._loss or 0) + sum(map(_size, losses)) / self._scale
        self.inputs.note_variables(self._variables())
        # What `backward` leaves outranks an earlier `autograd.grad`, such as that of an adversarial attack.
        if self._was_returned and not returned:
            self._is_settled, self._readings = False, 0
        if not (self._is_settled or self._trained):
            self._read_pass(returned)
        self._survey.leaves = []

    def update_begins(self, optimizer: Optimizer) -> None:
        new = [one for one in _held(optimizer) if id(one) not in self._trained]
        if all(one.grad is None for one in new):
            return
        variables = self._variables()
        self.inputs.forward_ended()
        self.inputs.note_variables(variables)
        names = TensorNames(variables, self._labels.modules.values())
        named = [
            (name, one, one.grad)
            for name, one in names.of_parameters(optimizer)
            if id(one) not in self._trained and (one.requires_grad or one.grad is not None)
        ]
        # A fused optimizer divides by the GradScaler's factor itself.
        scale = getattr(optimizer, "grad_scale", None)
        earlier = self.fingerprint if self._trained else None
        self._trained |= {id(one): one for _, one, _ in named}
        self._store(named, float(scale) if isinstance(scale, Tensor) else 1.0, "optimizer", names, earlier)

    def _to_train(self) -> list[Tensor]:
        return [one for optimizer in self._optimizers.made_here() for one in _held(optimizer)]

    def _read_pass(self, returned: Returned) -> None:
        trained = self._to_train()
        self._was_returned = bool(returned)
        self._readings += 1
        if self._readings > (_MOST_READINGS_WITH_OPTIMIZER if trained else _MOST_READINGS):
            self.fingerprint = no_fingerprint("gradients were still accumulating, and no optimizer was seen to step")
            self._accumulates, self._is_settled = lambda: False, True
            return
        names = TensorNames(self._variables(), self._labels.modules.values())
        named: list[_Named] = []
        if returned:
            for at, (given, gradient) in enumerate(returned):
                if isinstance(given, Tensor):
                    tensor = unwrapped(given)
                    named.append(
                        (
                            names.of(tensor, f"inputs[{at}]"),
                            tensor,
                            gradient if gradient is None else unwrapped(gradient),
                        )
                    )
            self._accumulates = lambda: False
        else:
            tensors = self._differentiated(trained, names)
            # A leaf that is no parameter and has no name is an input, such as the point at which a PINN differentiates.
            tensors = [one for one in tensors if isinstance(one, Parameter) or names.of(one, "")] or tensors
            named = [(names.of(one, f"the unnamed leaf of shape {list(one.shape)}"), one, one.grad) for one in tensors]
            before = _state(tensors)
            self._accumulates = lambda: _state(tensors) == before
        self._store(named, self._scale, "backward", names, None)

    def _differentiated(self, trained: list[Tensor], names: TensorNames) -> list[Tensor]:
        """Return the tensors whose gradients a `backward` was for, when no optimizer's step has said so."""
        in_graph = set(map(id, self._survey.leaves))
        found = trained
        if all(one.grad is None for one in trained):
            # The graph's leaves are not enough: a reentrant checkpoint hides its parameters, and a detached one is
            # not in the graph.
            found = [one for module in self._labels.modules.values() for one in module.parameters(recurse=False)]
            found += self._survey.leaves if self._survey.has_all_leaves else _leaves_with_gradients(names)
        # A leaf of the graph has no gradient if the pass left it out, or if a hook has consumed the gradient.
        kept = (
            one for one in found if one.requires_grad and one.is_leaf and not (one.grad is None and id(one) in in_graph)
        )
        return list({id(one): one for one in kept}.values())

    def _store(
        self,
        named: list[_Named],
        scale: float,
        read_at: Literal["optimizer", "backward"],
        names: TensorNames,
        earlier: Fingerprint | None,
    ) -> None:
        rows: list[TensorPrint] = list(earlier.tensors) if earlier else []
        left_out = list(earlier.left_out) if earlier else []
        for name, tensor, gradient in named:
            if is_readable(tensor) and (gradient is None or is_readable(gradient)) and len(rows) < _MOST_TENSORS:
                rows.append(self.reader.entry(name, tensor, gradient, scale))
                self._survey.dtypes.add(tensor.dtype)
            elif tensor.numel():
                left_out.append(name)
        survey = self._survey
        is_random = survey.has_mask or self.inputs.is_random
        # With no module, random numbers may be a batch or noise. Only noise that is added leaves no trace.
        is_explained = not survey.has_term if is_random is None else survey.has_factor or not is_random
        is_complete = survey.is_complete and self.inputs.is_complete and is_explained
        self.fingerprint = Fingerprint(
            precision=str(next((one for one in _PRECISIONS if one in survey.dtypes), torch.float32)).split(".")[1],
            loss=None if self._loss is None else rounded(self._loss),
            generators=generators(),
            scaled=self._scale != 1,
            tensors=rows,
            read_at=read_at,
            inputs=self.inputs.result(names),
            constants=GraphConstants(*survey.hashes(), is_random, is_complete),
            left_out=left_out[:_MOST_LEFT_OUT],
        )
        if not rows:
            kinds = ", ".join(sorted({type(tensor).__name__ for _, tensor, _ in named}))
            problem = f"its parameters, of the type {kinds}, cannot be read" if left_out else "no tensor got a gradient"
            self.fingerprint = replace(self.fingerprint, problem=problem)


def _held(optimizer: Optimizer) -> list[Tensor]:
    return [one for group in optimizer.param_groups for one in group["params"]]


def _size(loss: Tensor) -> float:
    return float(loss.detach()) if loss.numel() == 1 and not loss.is_complex() else sketch(loss, 1)[0]


def _state(tensors: Iterable[Tensor]) -> list[object]:
    """Return something that changes when a tensor is updated, or when its gradient is dropped or zeroed."""
    return [(tensor_version(one), one.grad is None or (id(one.grad), tensor_version(one.grad))) for one in tensors]


def _leaves_with_gradients(names: TensorNames) -> list[Tensor]:
    """Search the heap, which takes less time than a walk over a huge graph."""
    tensors = (one for one in instances_of(Tensor) if type(one) is Tensor or type(one) is Parameter)
    leaves = [one for one in tensors if one.is_leaf and one.grad is not None]
    # One that no variable leads to may be garbage, or belong to an earlier model.
    return [one for one in leaves if names.of(one, "")] or leaves
