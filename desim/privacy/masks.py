"""Masks: what a user asks for, and the terms on which a run gets them."""

from dataclasses import dataclass
from typing import NamedTuple

from desim import checks
from desim.errors import SettingError

MAX_RATIO = 1000.0  # Beyond this, rounding eats into the accounting and into float32 models.


@dataclass(frozen=True)
class Masks:
    """Noise that neighbours add with opposite signs, so that it cancels in their average (DECOR: Allouah et al., 2024).

    ε then holds against an eavesdropper on all links and any `colluders` other clients. `ratio` is a mask's scale over
    that of a client's own noise. By default it is chosen for the graph and the number of rounds.
    """

    colluders: int = 0
    ratio: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "colluders", checks.count("colluders", self.colluders, 0))
        if self.ratio is not None:
            object.__setattr__(self, "ratio", checks.between("the masks' ratio", self.ratio, 1e-3, MAX_RATIO))


class MaskTerms(NamedTuple):
    """To the eavesdropper and the worst `colluders`, a client's own noise counts `gain` times over.

    Unless it is `exact`, the gain is a lower bound. Each of the `liars` takes the place of one colluder.
    """

    colluders: int
    ratio: float
    gain: float
    exact: bool
    pairs: int  # Of clients who share a seed.
    liars: int = 0


def adversary(colluders: int) -> str:
    return "an eavesdropper" + (f" and {colluders} colluder{'s' * (colluders > 1)}" if colluders else "")


def check_usable(masks: Masks | None, mechanism: str, per_round: int) -> None:
    if masks is None:
        return
    checks.instance("masks", masks, Masks, "a ds.Masks, such as ds.Masks(colluders=0)")
    if mechanism != "gaussian":
        raise SettingError(f"masks need Gaussian noise, not mechanism={mechanism!r}")
    if per_round != 1:
        raise SettingError(f"masks allow for one private gradient a round, not {per_round}: run more rounds instead")
