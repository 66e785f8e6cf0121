"""Ways to shrink the arrays in messages."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.errors import SettingError
from desim.settings_text import Described

_SEED_BYTES = 8
_ORDER_BYTES = 4  # For each entry, a receiver notes which message last set it.
_MAX_BITS = 32


class Patch(NamedTuple):
    """A compressed flat array: new values at some `positions`, or for all. If `additive`, they are changes."""

    values: Array
    positions: Array | None
    size_bytes: int
    additive: bool = False

    def applied_to(self, estimate: Array) -> Array:
        if self.positions is None:
            return estimate + self.values if self.additive else self.values
        patched = estimate.copy()
        patched[self.positions] = self.values
        return patched


class Compression(Described, ABC):
    """Subclass this and write `encode`. With `error_feedback`, a link's next message makes up for one's error."""

    error_feedback: bool = False

    @abstractmethod
    def encode(self, x: Array, rng: np.random.Generator) -> tuple[Array, int]:
        """What a receiver would make of the flat array `x`, in its shape, and how many bytes that takes to send."""

    def compress(self, x: Array, start: Array, memory: Array | None, rng: np.random.Generator) -> tuple[Patch, Array]:
        """What to send to a receiver whose estimate began as `start`, and the `memory` for the next message."""
        wanted = x if memory is None else x + memory
        encoded, name = self.encode(wanted.copy(), rng), type(self).__name__
        if not isinstance(encoded, tuple) or len(encoded) != 2 or np.shape(encoded[0]) != x.shape:
            raise SettingError(f"{name}.encode must return a pair: an array of shape {x.shape}, and its bytes")
        sent = np.array(encoded[0], dtype=x.dtype)
        return Patch(
            sent, None, math.ceil(checks.non_negative(f"the bytes from {name}.encode", encoded[1]))
        ), wanted - sent

    def towards(self, x: Array, estimate: Array, rng: np.random.Generator) -> Patch:
        """What brings an `estimate` that both ends hold closer to `x`."""
        return self.compress(x - estimate, np.zeros_like(x), None, rng)[0]._replace(additive=True)

    def scaled_bytes(self, x: Array, size_bytes: int, entries: int) -> int:
        """For `model_bytes`: the bytes for an array of so many `entries`, where the small `x` took `size_bytes`."""
        return math.ceil(size_bytes * entries / x.size) if x.size else entries * x.itemsize

    def for_sum(self, terms: int) -> "Compression":
        """How to send a running sum of at most so many terms. The next sum makes up for its error."""
        plain = copy.copy(self)
        object.__setattr__(plain, "error_feedback", False)
        return plain

    @property
    def entries_sent(self) -> float:
        """The fraction of an array's entries that one message carries."""
        return 1.0

    def link_bytes(self, array: Array) -> int:
        """What the two ends of a link keep for one such array."""
        return self.error_feedback * array.nbytes


@dataclass(frozen=True)
class _Sparse(Compression):
    """Sends some entries as they are. The memory is the receiver's estimate, if nothing was lost."""

    fraction: float
    _: KW_ONLY
    error_feedback: bool = True

    def __post_init__(self) -> None:
        checks.fraction(f"{type(self).__name__}'s fraction", self.fraction)
        checks.flag("error_feedback", self.error_feedback)

    def compress(self, x: Array, start: Array, memory: Array | None, rng: np.random.Generator) -> tuple[Patch, Array]:
        estimate = start if memory is None else memory
        positions = self._choose(x - estimate, self._count(len(x)), rng)
        patch = Patch(x[positions], positions, self.scaled_bytes(x, 0, len(x)))
        return patch, patch.applied_to(estimate)

    def encode(self, x: Array, rng: np.random.Generator) -> tuple[Array, int]:
        patch, read = self.compress(x, np.zeros_like(x), None, rng)
        return read, patch.size_bytes

    def towards(self, x: Array, estimate: Array, rng: np.random.Generator) -> Patch:
        return self.compress(x, estimate, None, rng)[0]

    def scaled_bytes(self, x: Array, size_bytes: int, entries: int) -> int:
        count = self._count(entries)
        return count * x.itemsize + self._position_bytes(count, entries)

    def for_sum(self, terms: int) -> Compression:
        """An unsent entry must keep its value: read as zero, it would take back all that the link had carried."""
        return self if self.error_feedback else replace(self, error_feedback=True)

    @property
    def entries_sent(self) -> float:
        return self.fraction

    def link_bytes(self, array: Array) -> int:
        return self.error_feedback * (2 * array.nbytes + _ORDER_BYTES * array.size)

    def _count(self, entries: int) -> int:
        return max(1, round(self.fraction * entries))

    @abstractmethod
    def _choose(self, error: Array, count: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _position_bytes(self, count: int, entries: int) -> int: ...


class TopK(_Sparse):
    """The `fraction` of entries furthest from the receiver's estimate, each with a position of ⌈log₂ d⌉ bits."""

    def _choose(self, error: Array, count: int, rng: np.random.Generator) -> Array:
        return np.argpartition(np.abs(error), -count)[-count:]

    def _position_bytes(self, count: int, entries: int) -> int:
        return math.ceil(min(count * (entries - 1).bit_length(), entries) / 8)  # Or a bitmap, where that is shorter.


class RandomK(_Sparse):
    """A random `fraction` of the entries, and the seed that gives their positions."""

    def _choose(self, error: Array, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(len(error), count, replace=False)

    def _position_bytes(self, count: int, entries: int) -> int:
        return _SEED_BYTES


@dataclass(frozen=True)
class Quantise(Compression):
    """Each entry in `bits` bits, on an even grid whose two ends are sent too.

    With error feedback it rounds to the nearest and adds the error to the next message. Without, it rounds at random
    with no bias.
    """

    bits: int = 8
    _: KW_ONLY
    error_feedback: bool = True

    def __post_init__(self) -> None:
        checks.flag("error_feedback", self.error_feedback)
        if checks.count("Quantise's bits", self.bits) > _MAX_BITS:
            raise SettingError(f"Quantise's bits must be at most {_MAX_BITS}, not {self.bits}")

    def encode(self, x: Array, rng: np.random.Generator) -> tuple[Array, int]:
        sent, low = x, x.min()
        if spacing := (x.max() - low) / (2**self.bits - 1):
            offset = 0.5 if self.error_feedback else rng.random(len(x))
            sent = (low + spacing * np.floor((x - low) / spacing + offset)).astype(x.dtype)
        return sent, self._size_bytes(len(x), x.itemsize)

    def scaled_bytes(self, x: Array, size_bytes: int, entries: int) -> int:
        return self._size_bytes(entries, x.itemsize)

    def _size_bytes(self, entries: int, entry_bytes: int) -> int:
        return math.ceil(entries * self.bits / 8) + 2 * entry_bytes

    def for_sum(self, terms: int) -> Compression:
        """A sum's range grows with its terms, so it needs more bits to keep one term's grid. The next sum makes up for
        its rounding error, which must therefore not be fed back as well."""
        return Quantise(min(self.bits + (terms - 1).bit_length(), _MAX_BITS), error_feedback=False)
