"""Which links work. Nothing else keeps this."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from desim.arrays import Array
from desim.engine.clock import Clock
from desim.engine.news import News
from desim.network.effects import Split


class _Side(NamedTuple):
    nodes: frozenset[int]
    one_way: bool
    end_s: float

    def severs(self, src: int, dst: int) -> bool:
        return (src in self.nodes) != (dst in self.nodes) and (src in self.nodes or not self.one_way)


class Links:
    """Where links follow the clock, they are `cut_by_default`, and a contact counts against that."""

    def __init__(self, clock: Clock, *, cut_by_default: bool) -> None:
        self._clock, self.cut_by_default = clock, cut_by_default
        self.can_fail = cut_by_default
        self.changes = self.split_changes = 0
        self.cut: News[[int, int]] = News()
        self.split: News[[]] = News()  # A partition has begun.
        self.first_used: News[[int, int]] = News()
        self._used: set[tuple[int, int]] = set()
        # Partitions go by each node on their side, so that a message meets only those that could concern it.
        self._splits: dict[int, list[_Side]] = {}
        self._healed: defaultdict[int, list[_Side]] = defaultdict(list)  # In order of healing.
        self._exceptions: set[tuple[int, int]] = set()  # The links whose state is not the default.
        self._cuts: Counter[tuple[int, int]] = Counter()
        self._up_since_s: dict[tuple[int, int], float] = {}

    def use(self, src: int, dst: int) -> None:
        if (src, dst) not in self._used:
            self._used.add((src, dst))
            self.first_used.tell(src, dst)

    def switch_split(self, split: Split, begins: bool) -> None:
        self.split_changes += 1
        side = _Side(frozenset(split.side), split.one_way, split.spell[1])
        for node in side.nodes:
            if begins:
                self._splits.setdefault(node, []).append(side)
            else:
                sides = self._splits[node]
                self._healed[node].append(sides.pop(sides.index(side)))
                if not sides:
                    del self._splits[node]

    def switch(self, src: int, dst: int, cut: bool) -> bool:
        """Add a cause for the link to be down, or take one away. Returns whether that changed its state."""
        was_cut = self._is_cut(src, dst)
        self._cuts[src, dst] += 1 if cut else -1
        changed = self._is_cut(src, dst) != was_cut
        if changed:
            self._exceptions ^= {(src, dst)}
        if changed and not cut:
            self._up_since_s[src, dst] = self._clock.now
        elif changed:
            self.cut.tell(src, dst)
        return changed

    def _is_cut(self, src: int, dst: int) -> bool:
        return self._cuts[src, dst] + self.cut_by_default > 0

    def failed(self, src: int, dst: int, since_s: float) -> bool:
        """Whether the link has been down at any moment from `since_s` until now."""
        if self._is_cut(src, dst) or self._up_since_s.get((src, dst), 0.0) > since_s:
            return True
        for node in (src, dst):
            if node in self._splits and any(side.severs(src, dst) for side in self._splits[node]):
                return True
            for side in reversed(self._healed.get(node, ())):
                if side.end_s <= since_s:
                    break
                if side.severs(src, dst):
                    return True
        return False

    def uncut(self, src: Array, dst: Array, nodes: int) -> Array:
        """Which of these links, among so many `nodes`, have no outage now."""
        exceptions = np.array(list(self._exceptions), dtype=np.int64).reshape(-1, 2)
        return np.isin(src * (nodes + 1) + dst, exceptions @ [nodes + 1, 1]) == self.cut_by_default

    def unsevered(self, src: Array, dst: Array) -> Array:
        """Which of these links cross no partition now."""
        whole = np.ones(len(src), dtype=bool)
        for side in {side for sides in self._splits.values() for side in sides}:
            leaves, enters = np.isin(src, list(side.nodes)), np.isin(dst, list(side.nodes))
            whole &= (leaves == enters) | (enters & side.one_way)
        return whole
