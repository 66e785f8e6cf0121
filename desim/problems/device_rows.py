"""A single-precision matrix on a torch device, with a row for each client."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from desim.arrays import Array

_FUNCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: torch.add,
    np.subtract: torch.subtract,
    np.multiply: torch.multiply,
    np.divide: torch.divide,
    np.negative: torch.negative,
    np.absolute: torch.absolute,
    np.square: torch.square,
    np.sqrt: torch.sqrt,
    np.maximum: torch.maximum,
    np.minimum: torch.minimum,
}


class DeviceRows:
    """Its numbers never change, so it can be shared without a copy."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def outline(self) -> Array:
        """Zeros of its shape and type, which take no memory."""
        return np.broadcast_to(np.float32(0), tuple(self.tensor.shape))

    def fetch(self) -> Array:
        return self.tensor.to("cpu", copy=True).numpy()

    def take(self, rows: Sequence[int]) -> "DeviceRows":
        return DeviceRows(self.tensor[self._beside(rows, np.int64)])

    def with_rows(self, places: Sequence[int], parts: Sequence["DeviceRows"]) -> "DeviceRows":
        """A copy that has the rows of the `parts` at these `places`."""
        tensor = self.tensor.clone()
        tensor[self._beside(places, np.int64)] = torch.cat([part.tensor for part in parts])
        return DeviceRows(tensor)

    @staticmethod
    def can_apply(ufunc: np.ufunc) -> bool:
        return ufunc in _FUNCTIONS

    def apply(self, ufunc: np.ufunc, *operands: Any) -> "DeviceRows":
        """On its device. An operand is such rows, or an array or number that broadcasts to them."""
        tensors = (each.tensor if type(each) is DeviceRows else self._beside(each, np.float32) for each in operands)
        return DeviceRows(_FUNCTIONS[ufunc](*tensors))

    def weighted(self, matrix: Any) -> "DeviceRows":
        """A sparse `matrix` times it: every row's first term, then every second one, and so on.

        A dense product would spread a NaN through weights of zero, and torch may round its operands to 10 bits.
        """
        matrix, total = sparse.csr_array(matrix), torch.zeros_like(self.tensor)
        counts = np.diff(matrix.indptr)
        for term in range(counts.max()):
            rows = np.flatnonzero(counts > term)
            places = matrix.indptr[rows] + term
            weights = self._beside(matrix.data[places, None], np.float32)
            total[self._beside(rows, np.int64)] += weights * self.take(matrix.indices[places]).tensor
        return DeviceRows(total)

    def has_finite_norms(self) -> bool:
        return bool(self.tensor.square().sum(dim=1).isfinite().all())

    def _beside(self, values: Any, dtype: type) -> Tensor:
        return uploaded(np.asarray(values, dtype), self.tensor.device)


def uploaded(array: Array, device: torch.device) -> Tensor:
    return torch.tensor(np.asarray(array, order="C"), device=device)  # torch refuses negative strides.
