"""The few things that any fault comes down to, as plain data for an engine to play."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from desim.network.attacks import Attack
from desim.seeds import stream

Site = int | str
Spell = tuple[float, float]  # From start_s until just before end_s. Spells come in order, and may never run out.


class Down(NamedTuple):
    node: int
    kind: str  # As in the trace: "crash", "pause" or "absent".
    spells: Iterable[Spell]


class Slow(NamedTuple):
    node: int
    factor: float
    spells: Iterable[Spell]


class Cut(NamedTuple):
    src: int
    dst: int
    spells: Iterable[Spell]


class CutEach(NamedTuple):
    """Spells for every link. They are asked for at its first use, since a changing graph may use any of n² links."""

    spells_of: Callable[[int, int], Iterable[Spell]]


class Split(NamedTuple):
    side: list[int]
    one_way: bool
    spell: Spell


class Lie(NamedTuple):
    node: int
    attack: Attack
    spells: Iterable[Spell]


Effect = Down | Slow | Cut | CutEach | Split | Lie


class Stage(NamedTuple):
    """What a fault knows of the run, and its own `position` among the network's faults and among those of its type."""

    number: Callable[[Site], int]
    clients: int
    nodes: int
    seed: int
    position: int
    position_in_type: int

    def present(self, sites: Iterable[Site] | None) -> list[int]:
        """The numbers of these sites, or of all clients. An algorithm may have no server."""
        if sites is None:
            return list(range(self.clients))
        return [node for node in map(self.number, sites) if node < self.nodes]

    def rng(self, purpose: str, *place: int) -> np.random.Generator:
        return stream(self.seed, purpose, self.position, *place)
