"""Who may transmit on a shared channel: ideal carrier sense, with no collisions and no overhead.

A transmission starts once its sender and its receivers hear nothing, and nobody in its range is receiving. So senders
that cannot hear each other still take turns at a common receiver, and distant ones transmit at the same time.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection
from heapq import heapify, heappop, heappush

from desim.distributions import Uniform, draws
from desim.engine.clock import DEADLINE, Clock

_AFTER_ALL_CLAIMS = DEADLINE + 0.5


class Claim:
    """`needs` and `holds` are places: a node's number for what it hears, and its complement for what it receives."""

    __slots__ = ("holds", "needs", "on_air", "src", "withdrawn")

    def __init__(self, src: int, receivers: Collection[int], in_range: Collection[int]) -> None:
        hearers = {src, *receivers, *in_range}
        self.needs = [src, *receivers, *(~node for node in hearers)]
        self.holds = [*hearers, *(~node for node in receivers)]
        self.src, self.on_air, self.withdrawn = src, False, False


_Entry = tuple[float, float, int, Claim]


class Air:
    """The claim that has waited longest goes first. Ties are drawn, or the same nodes would always be last."""

    def __init__(self, clock: Clock, seed: int, on_start: Callable[[Claim], None]) -> None:
        self._clock, self._on_start = clock, on_start
        self._draw, self._order = draws(Uniform(0, 1), seed, "queue"), itertools.count()
        self._held: defaultdict[int, int] = defaultdict(int)
        self._waiting: defaultdict[int, list[_Entry]] = defaultdict(list)  # Heaps, by one place that is in the way.
        self._changed: set[int] = set()

    def claim(self, claim: Claim) -> None:
        heappush(self._waiting[claim.src], (self._clock.now, self._draw(), next(self._order), claim))
        self._look_again([claim.src])

    def release(self, claim: Claim) -> None:
        claim.withdrawn = True
        if claim.on_air:
            for place in claim.holds:
                self._held[place] -= 1
            self._look_again(claim.holds)

    def _look_again(self, places: list[int]) -> None:
        if not self._changed:
            self._clock.call_at(self._clock.now, _AFTER_ALL_CLAIMS, self._contend)
        self._changed.update(places)

    def _contend(self, _: None) -> None:
        held, waiting = self._held, self._waiting
        firsts = [(waiting[place][0], place) for place in self._changed if waiting[place] and not held[place]]
        self._changed = set()
        heapify(firsts)
        while firsts:
            place = heappop(firsts)[1]
            if held[place]:
                continue
            entry = heappop(waiting[place])
            if not entry[3].withdrawn:
                self._try(entry)
            if waiting[place]:
                heappush(firsts, (waiting[place][0], place))

    def _try(self, entry: _Entry) -> None:
        claim = entry[3]
        for place in claim.needs:
            if self._held[place]:
                return heappush(self._waiting[place], entry)
        for place in claim.holds:
            self._held[place] += 1
        claim.on_air = True
        self._on_start(claim)
