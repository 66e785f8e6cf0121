"""What clients send each other."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from desim.arrays import Array
from desim.compression import Patch
from desim.errors import AlgorithmError

EXCHANGES_PER_ROUND = 2**20
RUNNING_SUM = "running sum of "  # Begins the name of such a value, so that compression can treat it as one.
_NUMBER_BYTES = 8
_ARRAYS, _NUMBERS = (np.ndarray, list, tuple), (int, float, np.number, np.bool_)


class Message:
    """Named values from `src`, sent in its `round`. Read one as `message["x"]`; arrays are read-only."""

    __slots__ = ("bytes", "entries", "round", "src", "stamp", "statistics", "values")

    def __init__(self, src: int, round: int, stamp: int, values: dict[str, Any], size_bytes: int) -> None:
        self.src, self.round, self.values, self.bytes = src, round, values, size_bytes
        self.stamp = stamp  # Orders the exchanges of a run: round × EXCHANGES_PER_ROUND + the exchange in that round.
        self.statistics: Array | None = None  # BatchNorm's, which the engine sends beside a model.
        self.entries: dict[str, int] | None = None  # Under `model_bytes`, how many each array stands for.

    def rewritten(self, values: dict[str, Any], size_bytes: int) -> "Message":
        other = Message(self.src, self.round, self.stamp, values, size_bytes)
        other.statistics, other.entries = self.statistics, self.entries
        return other

    def __getitem__(self, name: str) -> Any:
        try:
            return self.values[name]
        except KeyError:
            names = list(self.values)
            raise AlgorithmError(f"the message from client {self.src} has no {name!r}, only {names}") from None

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def __repr__(self) -> str:
        return f"Message(src={self.src}, round={self.round}, values={list(self.values)})"


def is_frozen(array: Array) -> bool:
    """Whether it is safe to keep without a copy, as a message's arrays are. A view can change through its base."""
    return array.base is None and not array.flags.writeable


def freeze(values: dict[str, Any]) -> int:
    """Replace each array by a read-only copy, which all receivers share. Returns the bytes on the wire."""
    size_bytes = 0
    for name, value in values.items():
        if isinstance(value, _ARRAYS) and type(value) is not Patch:
            value = values[name] = np.array(value)
            if value.dtype.hasobject:
                raise _unsendable(name, value.flat[0])
            value.setflags(write=False)
            size_bytes += value.nbytes
        elif isinstance(value, _NUMBERS):
            size_bytes += _NUMBER_BYTES
        elif isinstance(value, str | bytes):
            size_bytes += len(value.encode() if isinstance(value, str) else value)
        elif isinstance(value, Patch):
            values[name] = value._replace(values=np.array(value.values))
            size_bytes += value.size_bytes
        else:
            raise _unsendable(name, value)
    return size_bytes


def _unsendable(name: str, value: object) -> AlgorithmError:
    hint = " Send each entry under a name of its own." if isinstance(value, Mapping) else ""
    return AlgorithmError(f"a message holds arrays, numbers and text, but {name!r} is a {type(value).__name__}.{hint}")
