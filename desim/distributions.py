"""Random, non-negative quantities: latencies, computation times, slowdowns."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from desim import checks
from desim.errors import SettingError
from desim.seeds import stream
from desim.settings_text import Described

_BLOCK = 128
_PROBES = np.array([0, 0.25, 0.5, 0.99])


class Distribution(Described, ABC):
    """Subclass this and write `quantile`. That gives the draws, and the tails that default deadlines allow for."""

    @abstractmethod
    def quantile(self, share: Any) -> Any:
        """The value below which `share` of the draws fall, for 0 <= share < 1 or an array of such."""


@dataclass(frozen=True)
class Constant(Distribution):
    """Always `value`. A plain number means the same."""

    value: float

    def __post_init__(self) -> None:
        checks.non_negative("Constant's value", self.value)

    def quantile(self, share: Any) -> Any:
        return self.value + 0.0 * share


@dataclass(frozen=True)
class Uniform(Distribution):
    """Evenly spread between `low` and `high`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if checks.non_negative("Uniform's low", self.low) > checks.non_negative("Uniform's high", self.high):
            raise SettingError(f"Uniform's low ({self.low}) is above its high ({self.high})")

    def quantile(self, share: Any) -> Any:
        return self.low + share * (self.high - self.low)


@dataclass(frozen=True)
class Exponential(Distribution):
    """Memoryless, with the given `mean`."""

    mean: float

    def __post_init__(self) -> None:
        checks.positive("Exponential's mean", self.mean)

    def quantile(self, share: Any) -> Any:
        return -self.mean * np.log1p(-share)


@dataclass(frozen=True)
class LogNormal(Distribution):
    """Its logarithm is normal, with mean log(`median`) and standard deviation `sigma`."""

    median: float
    sigma: float

    def __post_init__(self) -> None:
        checks.positive("LogNormal's median", self.median)
        checks.non_negative("LogNormal's sigma", self.sigma)

    def quantile(self, share: Any) -> Any:
        return self.median * np.exp(self.sigma * ndtri(np.maximum(share, 5e-324)))


@dataclass(frozen=True)
class Pareto(Distribution):
    """Heavy-tailed: P(X > x) = (`minimum` / x) ** `shape`."""

    minimum: float
    shape: float

    def __post_init__(self) -> None:
        checks.positive("Pareto's minimum", self.minimum)
        checks.positive("Pareto's shape", self.shape)

    def quantile(self, share: Any) -> Any:
        return self.minimum * np.power(1 - share, -1 / self.shape)


@dataclass(frozen=True, repr=False, eq=False)
class Empirical(Distribution):
    """One of the measured `samples`, each as likely as any other."""

    samples: Sequence[float]

    def __post_init__(self) -> None:
        samples = checks.listed("Empirical's samples", self.samples, "[0.02, 0.05]")
        ordered = np.sort([checks.non_negative("each of Empirical's samples", value) for value in samples])
        if not len(ordered):
            raise SettingError("Empirical needs at least one sample")
        object.__setattr__(self, "samples", ordered)

    def quantile(self, share: Any) -> Any:
        return np.take(self.samples, np.multiply(share, len(self.samples)).astype(int))

    def __repr__(self) -> str:
        return f"Empirical({len(self.samples)} samples, mean {np.mean(self.samples):g})"


class _FromScipy(Distribution):
    def __init__(self, frozen: Any) -> None:
        self._frozen = frozen
        self._inverse = frozen.ppf if hasattr(frozen, "ppf") else frozen.icdf

    def quantile(self, share: Any) -> Any:
        return self._inverse(np.maximum(share, 5e-324))  # At 0, a discrete one gives a value below its least.

    def __repr__(self) -> str:
        if not hasattr(self._frozen, "dist"):
            return str(self._frozen)
        settings = [*map(str, self._frozen.args), *(f"{name}={value}" for name, value in self._frozen.kwds.items())]
        return f"scipy.stats.{self._frozen.dist.name}({', '.join(settings)})"


Quantity = float | Distribution  # Or one of scipy's distributions, with its parameters given.


def as_quantity(name: str, given: Any) -> Quantity:
    """A checked number, or a distribution whose values are."""
    if hasattr(given, "ppf") or hasattr(given, "icdf"):
        given = _FromScipy(given)
    elif not isinstance(given, Distribution):
        return checks.non_negative(name, given)
    elif type(given).__module__ == __name__:
        return given
    try:
        values = np.asarray(given.quantile(_PROBES), dtype=float)
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"{name}: {given} must give quantiles for an array of shares, but raised {error!r}"
        ) from error
    if values.shape != _PROBES.shape or not np.isfinite(values).all() or values[0] < 0 or (np.diff(values) < 0).any():
        raise SettingError(
            f"{name} needs a distribution whose quantiles are finite, rise, and are never negative. "
            f"For the shares {_PROBES.tolist()}, {given} gives {values.tolist()}"
        )
    return given


def as_distribution(name: str, given: Any) -> Distribution:
    quantity = as_quantity(name, given)
    return quantity if isinstance(quantity, Distribution) else Constant(quantity)


def slowest(distributions: Iterable[Distribution]) -> float:
    """The largest 99th percentile. Most lists repeat one object, which need not be hashable."""
    return float(max(each.quantile(0.99) for each in {id(each): each for each in distributions}.values()))


def draws(quantity: Quantity, seed: int, purpose: str, *place: int) -> Callable[[], float]:
    """A function that gives the next draw of a random stream. Blocks are ten times cheaper than single draws."""
    if not isinstance(quantity, Distribution):
        return itertools.repeat(float(quantity)).__next__
    if isinstance(quantity, Constant):
        return draws(quantity.value, seed, purpose)

    def blocks() -> Iterator[Any]:
        rng = stream(seed, purpose, *place)
        while True:
            yield np.asarray(quantity.quantile(rng.random(_BLOCK)), dtype=float).data

    return itertools.chain.from_iterable(blocks()).__next__
