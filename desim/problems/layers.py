"""The common layers in NumPy, forward and backward, arranged for small networks on a CPU.

Clients run along the first axis of weights and values alike, and records along the last: between them, images are
height × channels × width, and the rest are features.
Every copy and comparison then covers long contiguous runs, and a convolution is one small matrix product per image row.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from desim.arrays import Array


class PerRecord(NamedTuple):
    """The gradients of one layer's parameters, record by record."""

    powers: Array  # For each record, the sum of |entry| ** norm.
    weighted_sum: Callable[[Array], list[Array]]  # From a factor per record to a sum per parameter.


class Layer(ABC):
    """Holds no weights: `weights` are views into the clients' flat models, in torch's order and shapes."""

    @abstractmethod
    def forward(self, weights: Sequence[Array], x: Array, training: bool) -> tuple[Array, Any]:
        """The output, and what the other methods need as `saved`."""

    @abstractmethod
    def backward(self, weights: Sequence[Array], saved: Any, upstream: Array) -> Array:
        """The gradient at the input, from the one at the output."""


class Affine(Layer):
    """A layer with parameters."""

    @abstractmethod
    def summed(self, weights: Sequence[Array], saved: Any, upstream: Array) -> list[Array]:
        """Each parameter's gradient, summed over records."""

    @abstractmethod
    def per_record(self, weights: Sequence[Array], saved: Any, upstream: Array, norm: int) -> PerRecord:
        """For a single client."""


def _powers(array: Array, norm: int) -> Array:
    """Each row's sum of |entry| ** norm."""
    return np.abs(array).sum(axis=1) if norm == 1 else np.einsum("ij,ij->i", array, array)


def _windows(array: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """An overlapping view of a contiguous array. Unlike as_strided, this checks bounds and is quick to call."""
    return np.ndarray(shape, array.dtype, array, 0, strides)


def _strides(array: Array) -> tuple[int, ...]:
    """Those of a contiguous array. NumPy's own are arbitrary along an axis of length one."""
    return tuple(math.prod(array.shape[axis + 1 :]) * array.itemsize for axis in range(array.ndim))


def _row_windows(array: Array, rows: int) -> Array:
    """From clients × height × m × n, each run of `rows` rows as one (rows · m) × n matrix, without a copy."""
    clients, height, m, n = array.shape
    return _windows(array, (clients, height - rows + 1, rows * m, n), _strides(array))


class Dense(Affine):
    def forward(self, weights: Sequence[Array], x: Array, training: bool) -> tuple[Array, Any]:
        y = weights[0] @ x
        if len(weights) > 1:
            y += weights[1][..., None]
        return y, x

    def backward(self, weights: Sequence[Array], saved: Any, upstream: Array) -> Array:
        return weights[0].swapaxes(1, 2) @ upstream

    def summed(self, weights: Sequence[Array], saved: Any, upstream: Array) -> list[Array]:
        return [upstream @ saved.swapaxes(1, 2), upstream.sum(axis=2)][: len(weights)]

    def per_record(self, weights: Sequence[Array], saved: Any, upstream: Array, norm: int) -> PerRecord:
        # A record's gradient is an outer product, whose norm is the product of two norms: it is never formed.
        powers = _powers(upstream[0].T, norm) * (_powers(saved[0].T, norm) + (len(weights) > 1))
        return PerRecord(powers, lambda factors: self.summed(weights, saved, upstream * factors))


class Convolution(Affine):
    """Two dimensions, a stride of one, and zero padding. Its bias is a layer of its own."""

    def __init__(self, padding: tuple[int, int]) -> None:
        self.padding = padding

    def forward(self, weights: Sequence[Array], x: Array, training: bool) -> tuple[Array, Any]:
        clients, filters, channels, tall, wide = weights[0].shape
        top, left = self.padding
        x = np.ascontiguousarray(np.pad(x, ((0, 0), (top, top), (0, 0), (left, left), (0, 0))) if top or left else x)
        _, height, _, width, records = x.shape
        run = (width - wide + 1) * records
        # Only the sideways shifts are copied. The downward ones are overlapping views of that copy.
        shifted = _windows(x, (clients, height, channels, wide, run), _strides(x)).copy()
        patches = _row_windows(shifted.reshape(clients, height, channels * wide, run), tall)
        y = weights[0].swapaxes(2, 3).reshape(clients, 1, filters, -1) @ patches
        return y.reshape(*y.shape[:3], -1, records), (x, patches)

    def backward(self, weights: Sequence[Array], saved: Any, upstream: Array) -> Array:
        clients, filters, channels, tall, wide = weights[0].shape
        (_, height, _, width, records), (top, left) = saved[0].shape, self.padding
        _, rows, _, columns, _ = upstream.shape
        flipped = weights[0][..., ::-1, :].transpose(0, 4, 2, 3, 1).reshape(clients, wide * channels, tall * filters)
        stacked = upstream.reshape(clients, rows * filters, -1)
        shifted = np.empty((clients, height, wide * channels, columns * records), upstream.dtype)
        for row in range(height):
            first, end = max(row - tall + 1, 0), min(row + 1, rows)  # The output rows that saw this input row.
            taps = flipped[..., (first - row + tall - 1) * filters : (end - row + tall - 1) * filters]
            np.matmul(taps, stacked[:, first * filters : end * filters], out=shifted[:, row])
        parts = shifted.reshape(clients, height, wide, channels, columns, records)
        result = np.zeros_like(saved[0])
        for shift in range(wide):
            result[..., shift : shift + columns, :] += parts[:, :, shift]
        return result[:, top : height - top, :, left : width - left]

    def summed(self, weights: Sequence[Array], saved: Any, upstream: Array) -> list[Array]:
        clients, filters, channels, tall, wide = weights[0].shape
        rows = upstream.reshape(*upstream.shape[:3], -1)
        kernel = (saved[1] @ rows.swapaxes(2, 3)).sum(axis=1).reshape(clients, tall, channels, wide, filters)
        return [kernel.transpose(0, 4, 2, 1, 3)]

    def per_record(self, weights: Sequence[Array], saved: Any, upstream: Array, norm: int) -> PerRecord:
        _, filters, channels, tall, wide = weights[0].shape
        _, rows, _, columns, records = upstream.shape
        # Records come first here. A row of outputs is as wide as the input, so a tap meets one contiguous run.
        x = np.ascontiguousarray(saved[0][0].transpose(3, 1, 0, 2))
        width = x.shape[3]
        run, strides = (rows - 1) * width + columns, (*_strides(x), x.itemsize)
        patches = _windows(x, (records, channels, tall, wide, run), strides).copy().reshape(records, -1, run)
        spread = np.zeros((records, rows, width, filters), upstream.dtype)
        spread[:, :, :columns] = upstream[0].transpose(3, 0, 2, 1)
        outputs = spread.reshape(records, -1, filters)[:, :run]
        kernels = (patches @ outputs).reshape(records, -1)
        return PerRecord(
            _powers(kernels, norm),
            lambda factors: [(factors @ kernels).reshape(-1, filters).T.reshape(weights[0].shape)],
        )


class ChannelBias(Affine):
    def forward(self, weights: Sequence[Array], x: Array, training: bool) -> tuple[Array, Any]:
        return x + weights[0][:, None, :, None, None], None

    def backward(self, weights: Sequence[Array], saved: Any, upstream: Array) -> Array:
        return upstream

    def summed(self, weights: Sequence[Array], saved: Any, upstream: Array) -> list[Array]:
        return [np.einsum("khcwr->kc", upstream)]

    def per_record(self, weights: Sequence[Array], saved: Any, upstream: Array, norm: int) -> PerRecord:
        biases = np.einsum("hcwr->rc", upstream[0])
        return PerRecord(_powers(biases, norm), lambda factors: [factors @ biases])


class MaxPool(Layer):
    """Over 2 × 2 squares. As in torch, an odd last row or column is left out, and a tie has one winner."""

    def forward(self, weights: Sequence[Array], x: Array, training: bool) -> tuple[Array, Any]:
        upper, lower = x[:, :-1:2], x[:, 1::2]
        rows = np.maximum(upper, lower)
        left, right = rows[..., :-1:2, :], rows[..., 1::2, :]
        return np.maximum(left, right), (x.shape, upper >= lower, left >= right) if training else None

    def backward(self, weights: Sequence[Array], saved: Any, upstream: Array) -> Array:
        shape, upper_won, left_won = saved
        rows = np.zeros(upper_won.shape, upstream.dtype)
        to_left = upstream * left_won
        rows[..., :-1:2, :] = to_left
        rows[..., 1::2, :] = upstream - to_left
        result = np.empty(shape, upstream.dtype)
        result[:, 2 * rows.shape[1] :] = 0
        np.subtract(rows, np.multiply(rows, upper_won, out=result[:, :-1:2]), out=result[:, 1::2])
        return result


class ReLU(Layer):
    def forward(self, weights: Sequence[Array], x: Array, training: bool) -> tuple[Array, Any]:
        return np.maximum(x, 0), x

    def backward(self, weights: Sequence[Array], saved: Any, upstream: Array) -> Array:
        return upstream * (saved > 0)


class Tanh(Layer):
    def forward(self, weights: Sequence[Array], x: Array, training: bool) -> tuple[Array, Any]:
        y = np.tanh(x)
        return y, y

    def backward(self, weights: Sequence[Array], saved: Any, upstream: Array) -> Array:
        return upstream * (1 - saved * saved)


class Flatten(Layer):
    """From images to features, in torch's order."""

    def forward(self, weights: Sequence[Array], x: Array, training: bool) -> tuple[Array, Any]:
        return x.swapaxes(1, 2).reshape(len(x), -1, x.shape[-1]), x.shape

    def backward(self, weights: Sequence[Array], saved: Any, upstream: Array) -> Array:
        clients, height, channels, width, records = saved
        return np.ascontiguousarray(upstream.reshape(clients, channels, height, width, records).swapaxes(1, 2))
