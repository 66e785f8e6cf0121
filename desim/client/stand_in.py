"""Sizes messages as if the model were of another size than the one that learns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from desim.arrays import Array
from desim.client.message import Message
from desim.compression import Compression, Patch


class Piece(np.ndarray):
    """One of so many `parts` of a model. A small model cannot be cut as evenly as the one that it stands for."""

    parts = 1


def piece(values: Array, parts: int) -> Array:
    marked = values.view(Piece)
    marked.parts = parts
    return marked


class StandIn:
    """Every array grows as the model does. Numbers, lists of numbers, text and bytes keep their size."""

    def __init__(self, model_bytes: float, model: Array, compression: Compression | None) -> None:
        self._model, self._compression = model, compression
        self.entries = max(1, round(model_bytes / model.itemsize))

    def entries_of(self, values: Mapping[str, Any]) -> dict[str, int]:
        """How many entries each value stands for, of those that grow. Freezing hides which they are."""
        found = {}
        for name, value in values.items():
            if isinstance(value, Piece):
                found[name] = round(self.entries / value.parts)
            elif isinstance(value, Patch):
                found[name] = self.entries
            elif size := _growing_size(value):
                found[name] = max(1, round(size * self.entries / self._model.size))
        return found

    def resize(self, message: Message, entries: dict[str, int]) -> None:
        message.entries = entries
        for name, count in entries.items():
            value = message.values[name]
            if isinstance(value, Patch):
                message.bytes += self.sent_bytes(value.size_bytes) - value.size_bytes
            else:
                message.bytes += count * value.itemsize - value.nbytes

    def sent_bytes(self, small_bytes: int) -> int:
        """What the large model takes on the wire, where the small one takes `small_bytes`."""
        if self._compression is None:
            return self.entries * self._model.itemsize
        return self._compression.scaled_bytes(self._model, small_bytes, self.entries)


def _growing_size(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.size if value.ndim else 0
    return sum(map(_growing_size, value)) if isinstance(value, list | tuple) else 0
