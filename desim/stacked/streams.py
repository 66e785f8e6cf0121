"""Many random streams of one purpose, read side by side. Each gives the numbers that the event engine draws."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from desim.arrays import Array
from desim.distributions import Distribution
from desim.seeds import stream
from desim.stacked.columns import ranges

_LEAST_BLOCK, _READS_A_BLOCK, _MOST_SPARE = 16, 24, 1024
_STREAMS_AT_ONCE = 4096


class Streams:
    """Each has a block in `values`, of which the part from `_next` to `_end` is unread."""

    def __init__(self, seed: int, purpose: str) -> None:
        self._seed, self._purpose = seed, purpose
        self._sources: list[tuple[np.random.Generator, Distribution]] = []
        self.values = np.zeros(0)
        self._size = self._next = self._end = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._sources)

    def open(self, places: Sequence[tuple[int, ...]], distributions: Sequence[Distribution]) -> None:
        """Streams are numbered in order of opening."""
        generators = (stream(self._seed, self._purpose, *place) for place in places)
        self._sources += zip(generators, distributions, strict=True)
        empty = np.zeros(len(places), np.int64)
        self._size, self._next, self._end = (np.append(each, empty) for each in (self._size, self._next, self._end))

    def read(self, counts: Array) -> Array:
        """Where in `values` each stream's next `counts` draws begin."""
        if (self._next + counts > self._end).any():
            if (counts > self._size).any():
                wanted = np.minimum(counts * _READS_A_BLOCK, counts + _MOST_SPARE).clip(_LEAST_BLOCK)
                self._resize(np.where(counts > self._size, wanted, self._size))
            short = np.flatnonzero(self._next + counts > self._end)
            for first in range(0, len(short), _STREAMS_AT_ONCE):
                self._refill(short[first : first + _STREAMS_AT_ONCE])
        starts, self._next = self._next, self._next + counts
        return starts

    def _resize(self, size: Array) -> None:
        unread, end, values = self._end - self._next, np.cumsum(size), np.empty(size.sum())
        values[ranges(end - unread, unread)] = self.values[ranges(self._next, unread)]
        self.values, self._size, self._next, self._end = values, size, end - unread, end

    def _refill(self, streams: Array) -> None:
        start, unread = (self._end - self._size)[streams], (self._end - self._next)[streams]
        self.values[ranges(start, unread)] = self.values[ranges(self._next[streams], unread)]
        self._next[streams] = start
        sources, new = [self._sources[each] for each in streams.tolist()], self._size[streams] - unread
        shares = [rng.random(count) for (rng, _), count in zip(sources, new.tolist(), strict=True)]
        alike = defaultdict(list)
        for position, (_, distribution) in enumerate(sources):
            alike[id(distribution)].append(position)
        for positions in alike.values():
            drawn = sources[positions[0]][1].quantile(np.concatenate([shares[position] for position in positions]))
            self.values[ranges((start + unread)[positions], new[positions])] = drawn
