"""One client's end of compressed links."""

import math
from typing import Any, NamedTuple

import numpy as np

from desim.arrays import Array
from desim.client.message import RUNNING_SUM, Message
from desim.compression import Compression, Patch

EVERYONE = -1  # The peer of a message that several hear in one transmission.
_Key = tuple[int, str, int]  # The peer, and the value's name and size.


class Packed(NamedTuple):
    patch: Patch
    shape: tuple[int, ...]
    number: int  # Of the message, among all that its source has encoded.


class Codec:
    """With error feedback, keeps state for each peer and name. The sender cannot tell which messages were lost.

    A peer could not know if this end had forgotten its state, so the state survives a crash, as `client.storage` does.
    """

    def __init__(self, compression: Compression, initial_model: Array, rng: np.random.Generator) -> None:
        self._compression, self._initial_model, self._rng = compression, initial_model, rng
        self._encoded = 0
        self._memories: dict[_Key, Array] = {}
        self._estimates: dict[_Key, tuple[Array, Array]] = {}  # Each entry, and the number of the message that set it.

    def _start(self, name: str, size: int, dtype: Any) -> Array:
        """What a receiver assumes before it hears anything: the initial model for one named "x", and else zero."""
        is_model = self._compression.error_feedback and name == "x" and size == len(self._initial_model)
        return self._initial_model if is_model else np.zeros(size, dtype)

    def _compression_of(self, name: str, round: int) -> Compression:
        return self._compression.for_sum(round) if name.startswith(RUNNING_SUM) else self._compression

    def encode(self, message: Message, dst: int) -> Message:
        values, size_bytes = dict(message.values), message.bytes
        self._encoded += 1
        for name, value in message.values.items():
            if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
                continue
            compression, packed_bytes = self._compression_of(name, message.round), value.nbytes
            if value.size > 1:
                key, start = (dst, name, value.size), self._start(name, value.size, value.dtype)
                patch, memory = compression.compress(value.ravel(), start, self._memories.get(key), self._rng)
                if compression.error_feedback:
                    self._memories[key] = memory
                values[name], packed_bytes = Packed(patch, value.shape, self._encoded), patch.size_bytes
            if message.entries is None or (entries := message.entries.get(name)) is None:
                size_bytes += packed_bytes - value.nbytes
            elif entries > 1:
                size_bytes += compression.scaled_bytes(value, packed_bytes, entries) - entries * value.itemsize
        return message.rewritten(values, size_bytes)

    def decode(self, message: Message) -> Message:
        values = dict(message.values)
        for name, value in message.values.items():
            if isinstance(value, Packed):
                array = self._unpacked(message, name, value)
                array.setflags(write=False)
                values[name] = array.reshape(value.shape)
        return message.rewritten(values, message.bytes)

    def _unpacked(self, message: Message, name: str, packed: Packed) -> Array:
        patch, size = packed.patch, math.prod(packed.shape)
        if patch.positions is None:
            return patch.values
        if not self._compression_of(name, message.round).error_feedback:
            return patch.applied_to(np.zeros(size, patch.values.dtype))
        key = message.src, name, size
        known, numbers = self._estimates.get(key) or (self._start(name, size, patch.values.dtype), np.zeros(size, "u4"))
        estimate = read = patch.applied_to(known)
        newer = numbers[patch.positions] < packed.number
        if not newer.all():  # A late patch reads as it was sent, but the estimate keeps the entries of later ones.
            estimate = Patch(patch.values[newer], patch.positions[newer], 0).applied_to(known)
        numbers[patch.positions[newer]] = packed.number
        self._estimates[key] = estimate, numbers
        return read
