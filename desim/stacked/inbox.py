"""The result of every client's gather."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from desim.arrays import Array
from desim.errors import AlgorithmError
from desim.stacked.letters import Letters
from desim.stacked.limits import Unsupported
from desim.stacked.links import Links, added_up, product
from desim.stacked.values import Stacked, stacked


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
        rows = sent.rows if sent.dtype.kind in "fc" else sent.rows.astype(float)
        if self._timely is None and own is sent:
            return Stacked(product(links.mixing(rows.dtype), rows), sent.plain)
        weights = links.graph.weight
        counted = weights.copy() if self._timely is None else weights * self._timely
        total = product(links.matrix(weights.astype(rows.dtype), self._timely), rows)
        if self._reused:
            places = np.concatenate([places for _, places in self._reused])
            old = np.concatenate([letters.sent_over(name, links.keys[places]) for letters, places in self._reused])
            total += added_up(links.dst[places], old.astype(rows.dtype, copy=False), links.clients, weights[places])
            counted[places] = weights[places]
        kept = Stacked(1 - np.bincount(links.dst, counted, links.clients), plain=True)
        return Stacked(total, sent.plain) + kept * own

    def timely_links(self) -> Array:
        return np.arange(len(self._links)) if self._timely is None else np.flatnonzero(self._timely)

    def arrivals(self) -> Iterator[tuple[Letters, Array]]:
        """All that has become usable since the last gather, oldest first, each with the keys of its links."""
        yield from self._late
        yield self._letters, self._links.keys if self._timely is None else self._links.keys[self._timely]

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(f"it uses inbox.{name}")
