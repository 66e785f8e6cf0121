"""What every feasible set offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from desim.arrays import Array
from desim.errors import SettingError


class Constraint(ABC):
    """A closed convex set of flat vectors. Methods keep their argument's dtype and never change it in place."""

    @abstractmethod
    def oracle(self, direction: Array) -> Array:
        """A point of the set that minimises ⟨direction, ·⟩. A zero direction gives a finite, feasible point."""

    @abstractmethod
    def project(self, x: Array) -> Array:
        """The point of the set nearest to `x`."""

    @property
    @abstractmethod
    def diameter(self) -> float:
        """The largest Euclidean distance between two points of the set."""

    def violation(self, x: Array) -> float:
        """The Euclidean distance from `x` to the set."""
        return float(np.linalg.norm(x - self.project(x)))

    def fit(self, layers: Sequence[Array]) -> "Constraint":
        """This set, sized for a model whose shaped parameters start as `layers`. A misfit is a SettingError."""
        return self


@dataclass(frozen=True)
class Unconstrained(Constraint):
    """The whole space."""

    def oracle(self, direction: Array) -> Array:
        raise SettingError(
            "a Frank–Wolfe step needs a bounded set: give the problem a constraint, such as ds.L2Ball(10)"
        )

    def project(self, x: Array) -> Array:
        return x

    @property
    def diameter(self) -> float:
        return math.inf
