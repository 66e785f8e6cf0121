"""The shares and running sums of all links at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from desim.arrays import Array
from desim.client.running_sums import RunningSums
from desim.client.shares import PlainShares
from desim.errors import AlgorithmError
from desim.stacked.inbox import StackedInbox
from desim.stacked.limits import HALF, Unsupported
from desim.stacked.links import ByLink, Links, added_up
from desim.stacked.values import Stacked, stacked


class _LinkSums:
    """By name: the sums that each link has been sent, and those that its receiver has counted."""

    def __init__(self) -> None:
        self.sent: dict[str, ByLink] = {}
        self.seen: dict[str, ByLink] = {}
        self.seen_stamps = ByLink(np.int64(-1))

    def fit(self, name: str, value: Stacked) -> None:
        """Sums have the precision of the value that is shared."""
        if value.dtype == np.float16:
            raise Unsupported(HALF)
        if name not in self.sent:
            self.sent[name], self.seen[name] = (ByLink(np.zeros(value.shape, value.dtype)) for _ in range(2))
        elif value.dtype != self.sent[name].dtype:
            if not np.can_cast(self.sent[name].dtype, value.dtype):  # Only links that are new would follow it.
                raise Unsupported("it lowers the precision of a running sum")
            self.sent[name].widen(value.dtype)
            self.seen[name].widen(value.dtype)


class StackedSums(RunningSums):
    _client: Any
    _new_links = _LinkSums

    def _as_floats(self, name: str, value: Any) -> Stacked:
        value = stacked(value, self._client.clients)
        super()._as_floats(name, value.of(0))
        return Stacked(
            value.rows.astype(value.dtype if value.ndim and value.dtype.kind == "f" else float), not value.ndim
        )

    def send_among(self, members: Sequence[int] | None, /, **others: Any) -> None:
        if members is not None and len(members) < self._client.clients:
            raise Unsupported("it shares among only some of the clients")
        links, sent, sums = self._client.links, self._links.sent, {}
        for name, value in self._own.items():
            self._links.fit(name, value)
            sums[self._wire_names[name]] = total = sent[name].get(links.keys) + _shares_of(links, value)
            sent[name].put(links.keys, total)
        self._client.send_by_link(others, sums)
        self._own.update(_kept(links, self._own))

    def collect(self, arrived: Any) -> None:
        for letters, keys in _arrivals(arrived):
            if names := [name for name, wire in self._wire_names.items() if wire in letters.link_values]:
                newer = self._links.seen_stamps.get(keys) <= letters.stamp
                keys = keys if newer.all() else keys[newer]
                self._links.seen_stamps.put(keys, np.full(len(keys), letters.stamp))
                for name in names:
                    totals, seen = letters.sent_over(self._wire_names[name], keys), self._links.seen[name]
                    self._own[name] = _with(self._own[name], keys, totals - seen.get(keys))
                    seen.put(keys, totals)


class StackedShares(PlainShares):
    _client: Any

    def send(self, /, **others: Any) -> None:
        links = self._client.links
        self.update({name: stacked(value, links.clients) for name, value in self.items()})
        self._client.send_by_link(others, {name: _shares_of(links, value) for name, value in self.items()})
        self.update(_kept(links, self))

    def collect(self, inbox: Any) -> None:
        for letters, keys in _arrivals(inbox):
            self.update({name: _with(value, keys, letters.sent_over(name, keys)) for name, value in self.items()})


def _arrivals(arrived: Any) -> Any:
    if arrived is not None and type(arrived) is not StackedInbox:
        raise AlgorithmError(f"collect takes what `yield client.gather()` gives, not a {type(arrived).__name__}")
    return () if arrived is None else arrived.arrivals()


def _shares_of(links: Links, value: Stacked) -> Array:
    """A row for each link."""
    if not len(links):
        return value.rows[:0] * 1.0
    return (Stacked(links.graph.shares, plain=True) * Stacked(value.rows[links.src], value.plain)).rows


def _kept(links: Links, values: dict[str, Any]) -> dict[str, Any]:
    kept = Stacked(1 - np.bincount(links.src, links.graph.shares, links.clients), plain=True)
    return {name: kept * value for name, value in values.items()}


def _with(own: Stacked, keys: Array, gains: Array) -> Stacked:
    """Each link's gain goes to its receiver."""
    clients = len(own.rows)
    return own + Stacked(added_up(keys % clients, gains, clients), own.plain)
