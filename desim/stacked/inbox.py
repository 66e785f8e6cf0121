"""The result of every client's gather."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from desim.arrays import Array
from desim.client.inbox import STACKED_NUMBERS
from desim.errors import AlgorithmError
from desim.stacked.letters import Letters
from desim.stacked.limits import HALF, NotExact, Unsupported
from desim.stacked.links import Links, added_up, product
from desim.stacked.values import Stacked, stacked

_HALF, _DOUBLE = np.dtype(np.float16), np.dtype(float)


class StackedInbox:
    """`timely` flags the links whose message came, or is None for all.

    `reused` pairs earlier letters with the positions of links, and `late` with their keys.
    """

    def __init__(
        self,
        links: Links,
        letters: Letters,
        timely: Array | None,
        reused: list[tuple[Letters, Array]],
        late: list[tuple[Letters, Array]],
    ) -> None:
        self._links, self._letters, self._timely, self._reused, self._late = links, letters, timely, reused, late

    def mix(self, name: str, own: Any = None, *, aggregator: Any = None) -> Stacked:
        if aggregator is not None:
            raise Unsupported("it mixes by an aggregator")
        if type(name) is not str:
            raise AlgorithmError('mix takes the name that a value was sent under, as in inbox.mix("x")')
        links, sent = self._links, self._letters.value(name)
        own = sent if own is None else stacked(own, links.clients)
        dtype = self._precision(name, sent, own)
        if self._timely is None and own is sent:
            return _weighted(links.mixing(dtype), sent)
        weights = links.graph.weight
        counted = weights.copy() if self._timely is None else weights * self._timely
        total = _weighted(links.matrix(weights.astype(dtype), self._timely), sent)
        in_memory = []
        for letters, places in self._reused:
            counted[places] = weights[places]
            if (old := letters.values.get(name)) is not None and old.held is not None:
                flags = np.isin(np.arange(len(links)), places)
                total += _weighted(links.matrix(weights.astype(dtype), flags), old)
            else:
                in_memory.append((places, letters.sent_over(name, links.keys[places])))
        if in_memory:
            places, rows = map(np.concatenate, zip(*in_memory, strict=True))
            sums = added_up(links.dst[places], rows.astype(dtype, copy=False), links.clients, weights[places])
            total += Stacked(sums, total.plain)
        kept = Stacked(1 - np.bincount(links.dst, counted, links.clients), plain=True)
        return total + kept * own

    def _precision(self, name: str, sent: Stacked, own: Stacked) -> np.dtype:
        """That of `Inbox.mix`, on which the size of later messages depends.

        It takes the widest for numbers, or if `own` is a short vector of doubles. Otherwise it keeps the type of
        whichever message a client has first.
        """
        values = [sent, *(letters.values[name] for letters, _ in self._reused if name in letters.values)]
        if own is not sent and not own.plain:
            values.append(own)
        dtypes = {dtype if (dtype := each.dtype).kind in "fc" else _DOUBLE for each in values}
        if len(dtypes) == 1 and _HALF not in dtypes:
            return dtypes.pop()
        widens = not sent.ndim or (own.dtype == _DOUBLE and own.ndim == 1 and own.size < STACKED_NUMBERS)
        if widens and (widest := np.result_type(*dtypes)) != _HALF:
            return widest
        if _HALF in dtypes:
            raise Unsupported(HALF)
        raise NotExact("it mixes arrays of different precisions")

    def timely_links(self) -> Array:
        return np.arange(len(self._links)) if self._timely is None else np.flatnonzero(self._timely)

    def arrivals(self) -> Iterator[tuple[Letters, Array]]:
        """All that has become usable since the last gather, oldest first, each with the keys of its links."""
        yield from self._late
        yield self._letters, self._links.keys if self._timely is None else self._links.keys[self._timely]

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(f"it uses inbox.{name}")


def _weighted(matrix: Any, value: Stacked) -> Stacked:
    if value.held is not None:
        return Stacked.holding(value.held.weighted(matrix))
    return Stacked(product(matrix, value.rows.astype(matrix.dtype, copy=False)), value.plain)
