"""One client's end of compressed links."""

from typing import Any, NamedTuple

import numpy as np

from desim.arrays import Array
from desim.compression import Compression, Patch
from desim.engine.message import Message


class _Packed(NamedTuple):
    patch: Patch
    shape: tuple[int, ...]


class Codec:
    """Keeps an estimate for each peer and name. A model named "x" starts at the initial model, and all else at zero."""

    def __init__(self, compression: Compression, initial_model: Array, rng: np.random.Generator) -> None:
        self._compression, self._initial_model, self._rng = compression, initial_model, rng
        self._sent: dict[tuple[int, str], Array] = {}
        self._received: dict[tuple[int, str], Array] = {}

    def _estimate(self, estimates: dict[tuple[int, str], Array], peer: int, name: str, size: int, dtype: Any) -> Array:
        if self._compression.error_feedback:
            known = estimates.get((peer, name), self._initial_model if name == "x" else None)
            if known is not None and len(known) == size:
                return known
        return np.zeros(size, dtype)

    def encode(self, message: Message, dst: int) -> Message:
        values, size_bytes = dict(message.values), message.bytes
        for name, value in message.values.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 1:
                estimate = self._estimate(self._sent, dst, name, value.size, value.dtype)
                patch = self._compression.patch(value.ravel(), estimate, self._rng)
                if self._compression.error_feedback:
                    self._sent[dst, name] = patch.applied_to(estimate)
                values[name] = _Packed(patch, value.shape)
                size_bytes += patch.size_bytes - value.nbytes
        return Message(message.src, message.round, message.stamp, values, size_bytes)

    def decode(self, message: Message) -> Message:
        values = dict(message.values)
        for name, value in message.values.items():
            if isinstance(value, _Packed):
                size, dtype = int(np.prod(value.shape)), value.patch.values.dtype
                estimate = value.patch.applied_to(self._estimate(self._received, message.src, name, size, dtype))
                estimate.setflags(write=False)
                if self._compression.error_feedback:
                    self._received[message.src, name] = estimate
                values[name] = estimate.reshape(value.shape)
        return Message(message.src, message.round, message.stamp, values, message.bytes)
