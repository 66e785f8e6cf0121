"""Random, non-negative quantities: latencies, computation times, slowdowns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from desim import checks
from desim.errors import SettingError

_normal_quantile = NormalDist().inv_cdf


class Distribution(ABC):
    """Sampled through its quantile function, so one stream of uniform numbers serves any mix of distributions."""

    @abstractmethod
    def quantile(self, share: float) -> float:
        """The value below which `share` of the draws fall, for 0 <= share < 1."""


@dataclass(frozen=True)
class Constant(Distribution):
    """Always `value`. A plain number means the same."""

    value: float

    def __post_init__(self) -> None:
        checks.non_negative("Constant's value", self.value)

    def quantile(self, share: float) -> float:
        return self.value


@dataclass(frozen=True)
class Uniform(Distribution):
    """Evenly spread between `low` and `high`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if checks.non_negative("Uniform's low", self.low) > checks.non_negative("Uniform's high", self.high):
            raise SettingError(f"Uniform's low ({self.low}) is above its high ({self.high})")

    def quantile(self, share: float) -> float:
        return self.low + share * (self.high - self.low)


@dataclass(frozen=True)
class Exponential(Distribution):
    """Memoryless, with the given `mean`."""

    mean: float

    def __post_init__(self) -> None:
        checks.positive("Exponential's mean", self.mean)

    def quantile(self, share: float) -> float:
        return -self.mean * math.log1p(-share)


@dataclass(frozen=True)
class LogNormal(Distribution):
    """Its logarithm is normal, with mean log(`median`) and standard deviation `sigma`."""

    median: float
    sigma: float

    def __post_init__(self) -> None:
        checks.positive("LogNormal's median", self.median)
        checks.non_negative("LogNormal's sigma", self.sigma)

    def quantile(self, share: float) -> float:
        return self.median * math.exp(self.sigma * _normal_quantile(share or 5e-324))


@dataclass(frozen=True)
class Pareto(Distribution):
    """Heavy-tailed: P(X > x) = (`minimum` / x) ** `shape`."""

    minimum: float
    shape: float

    def __post_init__(self) -> None:
        checks.positive("Pareto's minimum", self.minimum)
        checks.positive("Pareto's shape", self.shape)

    def quantile(self, share: float) -> float:
        return self.minimum * math.pow(1 - share, -1 / self.shape)


@dataclass(frozen=True, repr=False)
class Empirical(Distribution):
    """One of the measured `samples`, each as likely as any other."""

    samples: Sequence[float]

    def __post_init__(self) -> None:
        ordered = tuple(sorted(checks.non_negative("each of Empirical's samples", value) for value in self.samples))
        if not ordered:
            raise SettingError("Empirical needs at least one sample")
        object.__setattr__(self, "samples", ordered)

    def quantile(self, share: float) -> float:
        return self.samples[int(share * len(self.samples))]

    def __repr__(self) -> str:
        return f"Empirical({len(self.samples)} samples, mean {fmean(self.samples):g})"


Quantity = float | Distribution


def as_distribution(name: str, quantity: Quantity) -> Distribution:
    return quantity if isinstance(quantity, Distribution) else Constant(checks.non_negative(name, quantity))
