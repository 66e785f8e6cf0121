"""Rules that turn a gradient into a step. An optimiser holds only settings, so all clients can share one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.errors import SettingError

State = dict[str, Any]


class Optimizer(ABC):
    @abstractmethod
    def move(self, x: Array, gradient: Array, step: float, state: State) -> Array:
        """What to subtract from `x`. The caller keeps `state`, which starts as an empty dict and is changed here."""


@dataclass(frozen=True)
class SGD(Optimizer):
    """With g = gradient + weight_decay · x: m ← momentum · m + g, and x ← x − step · m.

    With `nesterov`, x ← x − step · (g + momentum · m). These are the equations of torch.optim.SGD.
    """

    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        _keep(self, "momentum", _below_one)
        _keep(self, "weight_decay", checks.non_negative)
        if checks.flag("nesterov", self.nesterov) and not self.momentum:
            raise SettingError("nesterov needs a momentum above 0")

    def move(self, x: Array, gradient: Array, step: float, state: State) -> Array:
        if self.weight_decay:
            gradient = gradient + self.weight_decay * x
        if self.momentum:
            velocity = state["velocity"] = self.momentum * state.get("velocity", 0) + gradient
            gradient = gradient + self.momentum * velocity if self.nesterov else velocity
        return step * gradient


@dataclass(frozen=True)
class AdamW(Optimizer):
    """x ← x − step · (m̂ / (√v̂ + eps) + weight_decay · x), after Loshchilov and Hutter (2019).

    m̂ and v̂ are the unbiased running means of the gradient and its square, which forget at the rates `betas`. The
    defaults are those of torch.optim.AdamW, and `weight_decay=0` gives Adam.
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise SettingError(f"AdamW's betas must be a pair, not {self.betas!r}. A step is given to the algorithm")
        object.__setattr__(self, "betas", tuple(_below_one("each of AdamW's betas", beta) for beta in self.betas))
        _keep(self, "eps", checks.positive)
        _keep(self, "weight_decay", checks.non_negative)

    def move(self, x: Array, gradient: Array, step: float, state: State) -> Array:
        (first, second), count = self.betas, state.get("count", 0) + 1
        mean = first * state.get("mean", 0) + (1 - first) * gradient
        square = second * state.get("square", 0) + (1 - second) * np.square(gradient)
        state.update(count=count, mean=mean, square=square)
        move = step / (1 - first**count) * mean / (np.sqrt(square) / math.sqrt(1 - second**count) + self.eps)
        return move + step * self.weight_decay * x if self.weight_decay else move


def checked(name: str, optimizer: Optimizer | None) -> Optimizer:
    checks.instance(name, optimizer, Optimizer | None, "ds.SGD(…) or ds.AdamW(…)")
    return optimizer or PLAIN


def _keep(optimizer: Optimizer, name: str, check: Callable[[str, Any], float]) -> None:
    """As a Python float. NumPy's would make single-precision models double, and their messages twice as large."""
    object.__setattr__(optimizer, name, check(f"{type(optimizer).__name__}'s {name}", getattr(optimizer, name)))


def _below_one(name: str, value: Any) -> float:
    if checks.non_negative(name, value) >= 1:
        raise SettingError(f"{name} must be below 1, not {value!r}")
    return float(value)


PLAIN = SGD()
