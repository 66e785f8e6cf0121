"""What an election rule is given, and what a client is told."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Ballot(NamedTuple):
    """What an election rule knows. `degrees` and `last_led` (a round; 0 for never) go by client number."""

    round: int
    candidates: Sequence[int]
    degrees: Sequence[int]
    last_led: Sequence[int]
    rng: np.random.Generator


class Election(NamedTuple):
    """The `leader`, and the hops of the longest route: to or from it, and back to it from an out-neighbour."""

    leader: int
    hops: int
    hops_back: int


Rule = Callable[[Ballot], int]
