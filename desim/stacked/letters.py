"""What the messages of an exchange hold, and the earlier ones that may yet be reused or arrive late."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from desim.arrays import Array
from desim.client.message import EXCHANGES_PER_ROUND
from desim.errors import AlgorithmError
from desim.stacked.clocks import Clocks, has_arrived
from desim.stacked.columns import Columns, extended, picked
from desim.stacked.links import ByLink
from desim.stacked.values import Stacked

_LEAST_KEPT = 6


@dataclass(frozen=True)
class Letters:
    """`values` have a row for each of the `senders`, by default all; `link_values` one for each of the `keys`."""

    stamp: int
    clients: int
    values: dict[str, Stacked]
    link_values: Columns
    keys: Array
    count_late: bool  # However late they are, as shares and patches do.
    senders: Array | None = None

    def value(self, name: str) -> Stacked:
        if name not in self.values:
            raise AlgorithmError(f"the neighbours' messages have no {name!r}, only {list(self.values)}")
        return self.values[name]

    def sent_over(self, name: str, keys: Array) -> Array:
        if name in self.link_values:
            rows = self.link_values[name]
            return rows if keys is self.keys else rows[np.searchsorted(self.keys, keys)]
        src = keys // self.clients
        return self.value(name).rows[src if self.senders is None else np.searchsorted(self.senders, src)]

    def only_over(self, keys: Array) -> "Letters":
        senders, firsts = np.unique(keys // self.clients, return_index=True)
        values = {name: Stacked(self.sent_over(name, keys[firsts]), each.plain) for name, each in self.values.items()}
        link_values = {name: self.sent_over(name, keys) for name in self.link_values}
        return Letters(self.stamp, self.clients, values, link_values, keys, self.count_late, senders)


class Archive:
    """`newest` has, for each exchange of a round that reuses messages, the stamp of each link's newest."""

    def __init__(self, clocks: Clocks, clients: int) -> None:
        self._clocks, self._clients = clocks, clients
        self.newest: dict[int, ByLink] = {}
        self._letters: dict[int, tuple[Letters, float]] = {}  # By stamp, with the last round in which they can count.
        self._unread: Columns | None = None  # Late messages that their receivers' gathers have yet to meet.
        self._most_kept = _LEAST_KEPT

    def __getitem__(self, stamp: int) -> Letters:
        return self._letters[stamp][0]

    def keep(self, letters: Letters, last_round: float, late: Columns | None) -> None:
        """`late` has the `key`, `time_s` and `phase` of those that missed their gather."""
        self._letters[letters.stamp] = letters, last_round
        if late is not None:
            more = {"stamp": np.full(len(late["key"]), letters.stamp), "until": np.full(len(late["key"]), last_round)}
            self._unread = extended(self._unread, late | more)

    def read_late(self) -> list[tuple[Letters, Array]]:
        """Those that have arrived by now, oldest first, each with the keys of its links."""
        if (unread := self._unread) is None:
            return []
        dst, clocks = unread["key"] % self._clients, self._clocks
        arrived = has_arrived(unread["time_s"], unread["phase"], clocks.time_s[dst], clocks.phase[dst])
        self._unread = None if arrived.all() else picked(unread, ~arrived)
        late = [(self[stamp], keys) for stamp, keys in by_stamp(unread["stamp"][arrived], unread["key"][arrived])]
        for letters, keys in late:
            if (newest := self.newest.get(letters.stamp % EXCHANGES_PER_ROUND)) is not None:
                newest.put(keys, np.maximum(newest.get(keys), letters.stamp))
        return late

    def begin_round(self, round: int) -> None:
        """Forget what can count no more."""
        self._letters = {stamp: kept for stamp, kept in self._letters.items() if kept[1] >= round}
        if self._unread is not None and (self._unread["until"] < round).any():
            self._unread = picked(self._unread, self._unread["until"] >= round)
        if len(self._letters) > self._most_kept:
            self._shed()
            self._most_kept = len(self._letters) + max(_LEAST_KEPT, math.isqrt(len(self._letters)))

    def _shed(self) -> None:
        """Keep only the rows that something refers to, so that one slow link does not hold all clients' old models."""
        tables = [(each.values, each.keys) for each in self.newest.values()]
        tables += [] if self._unread is None else [(self._unread["stamp"], self._unread["key"])]
        before, self._letters = self._letters, {}
        for stamp, keys in by_stamp(*map(np.concatenate, zip(*tables, strict=True))) if tables else ():
            if stamp in before:
                letters, last_round = before[stamp]
                shrinks = 2 * len(keys) < len(letters.keys)
                self._letters[stamp] = letters.only_over(np.unique(keys)) if shrinks else letters, last_round


def by_stamp(stamps: Array, values: Array) -> Iterator[tuple[int, Array]]:
    """Each stamp in ascending order, with its values in theirs."""
    if len(stamps):
        order = np.argsort(stamps, kind="stable")
        starts = np.flatnonzero(np.diff(stamps[order], prepend=-2))
        yield from zip(stamps[order[starts]].tolist(), np.split(values[order], starts[1:]), strict=True)
