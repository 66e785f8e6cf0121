"""What a liar knows, and the built-in ways to lie."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from desim.arrays import Array


@dataclass(frozen=True)
class View:
    """What the liar `src` knows as it makes up the value `name` for `dst`, in a message of this `round`."""

    name: str
    round: int
    src: int
    dst: int
    rng: np.random.Generator
    liars: int  # How many send this value to `dst`, this one included.
    liars_weight: float  # What `dst` gives to all of those.
    weights: Array  # What it gives to each row of `honest`.
    _honest: list[Array]
    _theirs: Array | None

    @cached_property
    def honest(self) -> Array:
        """A row for each honest node that sent this value to `dst`, and for `dst`. Without any, the liar's own."""
        return np.array(self._honest)

    @property
    def theirs(self) -> Array:
        """What `dst` itself last sent under this name, or else the honest mean."""
        return self.honest.mean(axis=0) if self._theirs is None else self._theirs


def _sign_flip(value: Array, view: View, strength: float | None) -> Array:
    return -(strength or 1.0) * value


def _noise(value: Array, view: View, strength: float | None) -> Array:
    return (strength or 10.0) * view.rng.standard_normal(value.shape)


def _alie(value: Array, view: View, strength: float | None) -> Array:
    """A little is enough (Baruch, Baruch and Goldberg, 2019): as far out as still leaves a majority on its side."""
    honest = len(view.honest)
    supporters = max(1, (honest + view.liars) // 2 + 1 - view.liars)
    z = strength or float(ndtri(max(0.5, 1 - supporters / honest)))
    return view.honest.mean(axis=0) - z * view.honest.std(axis=0, ddof=honest > 1)


def _ipm(value: Array, view: View, strength: float | None) -> Array:
    """Inner product manipulation (Xie, Koyejo and Gupta, 2019)."""
    return -(strength or 1.0) * view.honest.mean(axis=0)


def _dissensus(value: Array, view: View, strength: float | None) -> Array:
    """He, Karimireddy and Jaggi (2022): at strength 1 the liars cancel the pull of the honest neighbours."""
    pull = np.tensordot(view.weights, view.honest - view.theirs, 1)
    return view.theirs - (strength or 1.5) * pull / (view.liars_weight or 1.0)


ATTACKS: dict[str, Callable[[Array, View, float | None], Array] | None] = {
    "sign_flip": _sign_flip,
    "label_flip": None,
    "noise": _noise,
    "alie": _alie,
    "ipm": _ipm,
    "dissensus": _dissensus,
}


class Attack(NamedTuple):
    kind: str  # As in the trace: a key of ATTACKS, or "function".
    forge: Callable[[Array, View], Array] | None  # Without one, it works honestly on flipped labels.
    tampers: bool
