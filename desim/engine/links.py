"""Which links work. Nothing else keeps this."""

from collections import Counter

from desim.engine.clock import Clock
from desim.engine.news import News
from desim.network.effects import Split


class Links:
    """Where links follow the clock, they are `cut_by_default`, and a contact counts against that."""

    def __init__(self, clock: Clock, *, cut_by_default: bool) -> None:
        self._clock, self.cut_by_default = clock, cut_by_default
        self.can_fail = cut_by_default
        self.changes = 0
        self.cut: News[[int, int]] = News()
        self.split: News[[]] = News()  # A partition has begun.
        self.first_used: News[[int, int]] = News()
        self._used: set[tuple[int, int]] = set()
        self._splits: list[tuple[Split, set[int]]] = []
        self._cuts: Counter[tuple[int, int]] = Counter()
        self._up_since_s: dict[tuple[int, int], float] = {}

    def use(self, src: int, dst: int) -> None:
        if (src, dst) not in self._used:
            self._used.add((src, dst))
            self.first_used.tell(src, dst)

    def add_split(self, split: Split) -> None:
        self._splits.append((split, set(split.side)))

    def switch(self, src: int, dst: int, cut: bool) -> bool:
        """Add a cause for the link to be down, or take one away. Returns whether that changed its state."""
        was_cut = self._is_cut(src, dst)
        self._cuts[src, dst] += 1 if cut else -1
        changed = self._is_cut(src, dst) != was_cut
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
        return any(
            split.spell[0] <= self._clock.now
            and since_s < split.spell[1]
            and (src in side) != (dst in side)
            and (src in side or not split.one_way)
            for split, side in self._splits
        )
