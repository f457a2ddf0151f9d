"""Turns parameters and their gradients into a fingerprint's entries, reading each tensor as seldom as it can."""

import math
import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from backspan.capture.autograd.graph_survey import is_readable
from backspan.capture.autograd.sketch import Sketch, Sketcher
from backspan.capture.hooks.graph_internals import tensor_version
from backspan.model.fingerprint import SUMS, TensorPrint


@dataclass
class _Reading:
    tensor: weakref.ref[Tensor]
    state: object
    sketch: Sketch
    is_final: bool = False


class GradientReader:
    def __init__(self) -> None:
        self._sketch_gradient, self._sketch_value = Sketcher(SUMS), Sketcher(2)
        self._gradients: dict[int, _Reading] = {}
        self._values: dict[int, _Reading] = {}

    def pass_begins(self) -> None:
        self._gradients = {}

    def keep(self, gradients: Iterable[Tensor]) -> None:
        """Read gradients that are about to be clipped. Clipping would hide an error of scale."""
        for gradient in filter(is_readable, gradients):
            self._gradient(gradient).is_final = True

    def entry(self, name: str, tensor: Tensor, gradient: Tensor | None, scale: float) -> TensorPrint:
        norm, sums = (0.0, [0.0] * SUMS) if gradient is None else self._gradient(gradient).sketch
        size, projections = _read(self._values, tensor, tensor_version(tensor), self._sketch_value).sketch
        return TensorPrint(
            name=name,
            shape=list(tensor.shape),
            value=[rounded(one) or 0.0 for one in (size, *projections)],
            norm=rounded(norm / scale),
            sums=[rounded(one / scale) or 0.0 for one in sums],
        )

    def _gradient(self, gradient: Tensor) -> _Reading:
        known = self._gradients.get(id(gradient))
        if known and known.is_final and known.tensor() is gradient:
            return known
        # A change through `.data`, or by a GradScaler, leaves the version as it is. The norm shows it.
        is_dense = gradient.layout == torch.strided
        state = (tensor_version(gradient), float(torch.linalg.vector_norm(gradient))) if is_dense else object()
        return _read(self._gradients, gradient, state, self._sketch_gradient)


def _read(readings: dict[int, _Reading], tensor: Tensor, state: object, sketch: Sketcher) -> _Reading:
    known = readings.get(id(tensor))
    if known is None or known.tensor() is not tensor or known.state != state:
        known = readings[id(tensor)] = _Reading(weakref.ref(tensor), state, sketch(tensor))
    return known


def rounded(value: float) -> float | None:
    return float(f"{value:.11g}") if math.isfinite(value) else None
