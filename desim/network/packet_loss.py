"""Which packets a link loses, at the cost of a draw for each loss and not for each packet."""

import math
from collections.abc import Callable

import numpy as np

from desim.arrays import Array
from desim.network.link import GilbertElliott

MOST_PACKETS_DRAWN = 1000  # Beyond these, one draw stands for all of a message's packets on a bursty link.


class PacketLoss:
    """`clear` packets will get through before the next is lost. Whoever sends some of those takes them off."""

    __slots__ = ("_bad", "_stay", "_uniform", "clear", "loss")

    def __init__(self, loss: float | GilbertElliott, uniform: Callable[[], float]) -> None:
        self.loss, self._uniform = loss, uniform
        if isinstance(loss, GilbertElliott):
            self._bad = uniform() < loss.bad_share
            self._stay = 1 + self._misses(loss.p_good if self._bad else loss.p_bad)  # Packets left in this state.
        self.clear = self._gap()

    @property
    def runs_per_packet(self) -> float:
        """About how often a loss or a burst of them begins."""
        loss = self.loss
        if not isinstance(loss, GilbertElliott):
            return loss
        return loss.bad_share * min(loss.loss_bad, loss.p_good or 1.0) + (1 - loss.bad_share) * loss.loss_good

    def send(self, packets: int) -> tuple[int, int]:
        """How many of these are lost, and how many follow the last that is."""
        lost = 0
        while self.clear < packets:
            packets -= int(self.clear) + 1
            lost, self.clear = lost + 1, self._gap()
        self.clear -= packets
        return lost, packets

    def _misses(self, chance: float) -> float:
        """The failures before the first success."""
        if not 0 < chance < 1:
            return 0 if chance else math.inf
        return math.log1p(-self._uniform()) // math.log1p(-chance)

    def _gap(self) -> float:
        loss, gap = self.loss, 0.0
        if not isinstance(loss, GilbertElliott):
            return self._misses(loss)
        if not loss.loss_bad and not loss.loss_good:
            return math.inf
        while (clear := self._misses(loss.loss_bad if self._bad else loss.loss_good)) >= self._stay:
            if (gap := gap + self._stay) == math.inf:
                return gap
            self._bad = not self._bad
            self._stay = 1 + self._misses(loss.p_good if self._bad else loss.p_bad)
        self._stay -= clear + 1
        return gap + clear


def outcome_bounds(loss: GilbertElliott, bad: bool, packets: int) -> Array:
    """They divide one draw among a message's four outcomes: whole and then lost, each ending good and then bad."""
    moves = np.array([[1 - loss.p_bad, loss.p_bad], [loss.p_good, 1 - loss.p_good]])
    whole, any_fate = (
        np.linalg.matrix_power(step, packets)[int(bad)]
        for step in (moves * [1 - loss.loss_good, 1 - loss.loss_bad], moves)
    )
    return np.cumsum([*whole, any_fate[0] - whole[0]])
