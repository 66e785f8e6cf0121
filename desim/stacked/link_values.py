"""The arrays of all links at once, on a fixed graph whose links go both ways."""

from collections.abc import Callable
from typing import Any

import numpy as np

from desim.arrays import Array
from desim.client.link_values import LinkValues
from desim.stacked.links import Links, added_up
from desim.stacked.values import Stacked, stacked


class StackedLinkValues(LinkValues):
    """Each link has a row, which its receiver keeps. Functions see the rows as they see those of clients."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._links: Links = client.links
        self._rows: Array | None = None

    def keep_two_way(self, start: Any) -> Any:
        self._begin(start)
        return Stacked(self._links.graph.out_degrees, plain=True)

    def total(self) -> Stacked:
        return Stacked(added_up(self._links.dst, self._held, self._links.clients))

    def weighted_sum(self, inbox: Any, function: Callable[..., Any], *own: Any) -> Stacked:
        links, counted = self._links, inbox.timely_links()
        rows = self._applied(function, counted, own)
        return Stacked(added_up(links.dst[counted], rows, links.clients, links.graph.weight[counted]))

    def send(self, name: str, function: Callable[..., Any], *own: Any) -> None:
        """In order of receiver, the links are the opposites of those in order of sender."""
        client: Any = self._client
        client.send_by_link({}, {name: self._applied(function, self._links.inward, own)})

    def update(self, inbox: Any, name: str, function: Callable[[Any, Any], Any]) -> None:
        *_, (letters, keys) = inbox.arrivals()
        if len(timely := inbox.timely_links()):
            self._held[timely] = function(Stacked(self._held[timely]), Stacked(letters.sent_over(name, keys))).rows

    def patch(self, inbox: Any, name: str, start: Any) -> None:
        """Without compression, a patch is the whole array."""
        self._begin(start)
        for letters, keys in inbox.arrivals():
            self._held[np.searchsorted(self._links.keys, keys)] = letters.sent_over(name, keys)

    @property
    def _held(self) -> Array:
        assert self._rows is not None
        return self._rows

    def _begin(self, start: Any) -> None:
        if self._rows is None:
            self._rows = stacked(start, self._links.clients).rows[self._links.dst]

    def _applied(self, function: Callable[..., Any], chosen: Array, own: tuple[Any, ...]) -> Array:
        if not len(chosen):
            return self._held[:0]
        keepers = self._links.dst[chosen]
        values = (stacked(value, self._links.clients) for value in own)
        return function(Stacked(self._held[chosen]), *(Stacked(each.rows[keepers], each.plain) for each in values)).rows
