"""Reduces a tensor to a few numbers, from which its distance to another can be estimated.

Each number is the sum of the elements under pseudo-random signs, so the mean square of two sketches' difference
estimates the squared distance. A sign depends only on the element's index. So no generator is used, and a sparse tensor
has the same sketch as its dense form.
"""

import torch
from torch import Tensor

_WIDTH = 2048
# The elements that are converted to float64 at a time. They fit a CPU's cache, and on a GPU they need few launches.
_HOST_CHUNK = 64 * _WIDTH
_DEVICE_CHUNK = 1024 * _WIDTH
_MASK = 2**31 - 1

# A tensor's norm, and its signed sums.
Sketch = tuple[float, list[float]]


def sketch(tensor: Tensor, count: int) -> Sketch:
    """Return the tensor's norm and `count` signed sums. `count` is at most 30."""
    return Sketcher(count)(tensor)


class Sketcher:
    """Sketches many tensors. It keeps the signs between them, since making those costs more than a small sketch."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._signs: dict[torch.device, Tensor] = {}

    def __call__(self, tensor: Tensor) -> Sketch:
        tensor = tensor.detach()
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor.to_dense().resolve_conj())
        if tensor.device.type != "cuda":
            tensor = tensor.cpu()
        square, total = self._dense(tensor) if tensor.layout == torch.strided else self._sparse(tensor)
        return float(square) ** 0.5, total.tolist()

    def _dense(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        """The tensor is folded into rows of `_WIDTH`. An element's sign is its column's sign times its row's."""
        signs = self._first_signs(_WIDTH + -(-tensor.numel() // _WIDTH), tensor.device)
        squares, sums = [], []
        for part in tensor.reshape(-1).split(_DEVICE_CHUNK if tensor.is_cuda else _HOST_CHUNK):
            part = part.double()
            squares.append(part @ part)
            whole = len(part) - len(part) % _WIDTH
            if whole:
                sums.append(part[:whole].view(-1, _WIDTH) @ signs[:_WIDTH])
            if whole < len(part) or not whole:
                sums.append(part[None, whole:] @ signs[: len(part) - whole])
        rows = torch.cat(sums)
        return torch.stack(squares).sum(), (rows * signs[_WIDTH : _WIDTH + len(rows)]).sum(0)

    def _sparse(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        columns = self._first_signs(_WIDTH, tensor.device)
        total, square = columns.new_zeros(self._count), columns.new_zeros(())
        for places, values in zip(*(whole.split(_HOST_CHUNK // 8) for whole in _entries(tensor)), strict=True):
            rows, row_of = (places // _WIDTH).unique_consecutive(return_inverse=True)
            values = values.double()
            total += values @ (_signs(_WIDTH + rows, self._count)[row_of] * columns[places % _WIDTH])
            square += values @ values
        return square, total

    def _first_signs(self, length: int, device: torch.device) -> Tensor:
        if len(self._signs.get(device, ())) < length:
            self._signs[device] = _signs(torch.arange(max(length, 2 * _WIDTH), device=device), self._count)
        return self._signs[device]


def moments(tensor: Tensor) -> list[float]:
    """Return a dense tensor's count, sum and sum of squares. Those of a batch are the sums of those of its parts."""
    tensor = tensor.detach() if tensor.is_cuda else tensor.detach().cpu()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    total = square = 0.0
    for part in tensor.reshape(-1).split(_DEVICE_CHUNK if tensor.is_cuda else _HOST_CHUNK):
        # An additive attention mask holds infinities.
        part = part.double().nan_to_num(0, 1, -1)
        total, square = total + float(part.sum()), square + float(part @ part)
    return [tensor.numel(), total, square]


def _entries(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Return the flat indexes that a sparse tensor's values have in its dense form, and those values."""
    tensor = tensor.to_sparse_coo().coalesce()
    places = torch.zeros_like(tensor.indices()[0])
    for index, size in zip(tensor.indices(), tensor.shape, strict=False):
        places = places * size + index
    inner = tensor.shape[tensor.sparse_dim() :].numel()
    return (places[:, None] * inner + torch.arange(inner, device=places.device)).flatten(), tensor.values().flatten()


def _signs(numbers: Tensor, count: int) -> Tensor:
    mixed = numbers + 1 & _MASK
    for factor in (0x45D9F3B, 0x2C1B3C6D, 0x297A2D39):
        mixed = mixed * factor & _MASK
        mixed ^= mixed >> 15
    return (mixed[:, None] >> torch.arange(count, device=numbers.device) & 1).double() * 2 - 1
