"""One client's end of compressed links."""

import math
from typing import Any, NamedTuple

import numpy as np

from desim.arrays import Array
from desim.client.message import Message
from desim.compression import Compression, Patch


class _Packed(NamedTuple):
    patch: Patch
    shape: tuple[int, ...]


class Codec:
    """With error feedback, keeps state for each peer and name. The sender cannot tell which messages were lost."""

    def __init__(self, compression: Compression, initial_model: Array, rng: np.random.Generator) -> None:
        self._compression, self._initial_model, self._rng = compression, initial_model, rng
        self._memories: dict[tuple[int, str, int], Array] = {}
        self._estimates: dict[tuple[int, str, int], Array] = {}

    def _start(self, name: str, size: int, dtype: Any) -> Array:
        """What a receiver assumes before it hears anything: the initial model for one named "x", and else zero."""
        is_model = self._compression.error_feedback and name == "x" and size == len(self._initial_model)
        return self._initial_model if is_model else np.zeros(size, dtype)

    def encode(self, message: Message, dst: int) -> Message:
        values, size_bytes = dict(message.values), message.bytes
        for name, value in message.values.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 1:
                key, start = (dst, name, value.size), self._start(name, value.size, value.dtype)
                patch, memory = self._compression.compress(value.ravel(), start, self._memories.get(key), self._rng)
                if self._compression.error_feedback:
                    self._memories[key] = memory
                values[name] = _Packed(patch, value.shape)
                size_bytes += patch.size_bytes - value.nbytes
        return Message(message.src, message.round, message.stamp, values, size_bytes)

    def decode(self, message: Message) -> Message:
        values = dict(message.values)
        for name, value in message.values.items():
            if isinstance(value, _Packed):
                key = message.src, name, math.prod(value.shape)
                known = self._estimates.get(key)
                estimate = value.patch.applied_to(
                    self._start(*key[1:], value.patch.values.dtype) if known is None else known
                )
                estimate.setflags(write=False)
                if self._compression.error_feedback:
                    self._estimates[key] = estimate
                values[name] = estimate.reshape(value.shape)
        return Message(message.src, message.round, message.stamp, values, message.bytes)
