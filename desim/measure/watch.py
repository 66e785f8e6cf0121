"""What a run's health is judged by, gathered from its events in memory that does not grow with them."""

from collections.abc import Mapping

import numpy as np

from desim.arrays import Array
from desim.trace.events import KIND, NULL, REASON

_BINS = 128


class Watch:
    """Counts go by node, and take in only whole journeys: no relay's earlier hop, spare copy or acknowledgement."""

    def __init__(self, nodes: int) -> None:
        self.timely, self.late, self.addressed = np.zeros((3, nodes), dtype=np.int64)
        # First row: as a receiver. Second: as a sender.
        self.contact_round = np.zeros((2, nodes), dtype=np.int64)  # Of the latest message that arrived.
        self.missed = np.zeros((2, nodes), dtype=np.int64)  # The messages of later rounds, which did not.
        self._flying: tuple[Array, ...] = np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool)  # Id, sent_s, is_ack.
        self._longest_s, self._bin_s = np.zeros(_BINS), 1e-9  # The longest delay, by time of sending.
        self._cut_off_s = np.inf  # When the first message left that the run's end cut off.

    def add(self, rows: Mapping[str, Array]) -> None:
        """The next events, by column, with the codes of trace/events.py."""
        kind = rows["kind"]
        sends = _chosen(rows, kind == KIND["send"], "message time_s reason")
        is_end = (kind == KIND["deliver"]) | (kind == KIND["drop"])
        ends = _chosen(rows, is_end, "message time_s reason kind round src dst origin target")
        departed = sends["message"], sends["time_s"], sends["reason"] == REASON["ack"]
        ids, sent_s, is_ack = map(np.append, self._flying, departed)
        ended = _places(ids, ends["message"])
        self._flying = tuple(np.delete(column, ended) for column in (ids, sent_s, is_ack))

        arrived, cut_off = ends["kind"] == KIND["deliver"], ends["reason"] == REASON["run_ended"]
        self._note_delays(sent_s[ended][arrived], (ends["time_s"] - sent_s[ended])[arrived])
        self._cut_off_s = sent_s[ended][cut_off].min(initial=self._cut_off_s)
        direct, count = ends["target"] == NULL, len(self.timely)
        target, origin = np.where(direct, ends["dst"], ends["target"]), np.where(direct, ends["src"], ends["origin"])
        whole = (target == ends["dst"]) & ~is_ack[ended] & (ends["reason"] != REASON["duplicate"])
        late, heard = ends["reason"] == REASON["late"], np.flatnonzero(whole & arrived)
        heard_rounds = ends["round"][heard].astype(np.int64)  # With another dtype, maximum.at is ten times slower.
        self.addressed += np.bincount(target[whole], minlength=count)
        self.timely += np.bincount(target[whole & arrived & ~late], minlength=count)
        self.late += np.bincount(target[late], minlength=count)

        unrouted, lost = _chosen(rows, kind == KIND["unroutable"], "round origin target"), ~arrived & ~cut_off
        self.addressed += np.bincount(unrouted["target"], minlength=count)
        for side, (node, stranded) in enumerate([(target, unrouted["target"]), (origin, unrouted["origin"])]):
            before = self.contact_round[side].copy()
            np.maximum.at(self.contact_round[side], node[heard], heard_rounds)
            self.missed[side, self.contact_round[side] > before] = 0
            nodes, rounds = np.append(node[lost], stranded), np.append(ends["round"][lost], unrouted["round"])
            self.missed[side] += np.bincount(nodes[rounds > self.contact_round[side, nodes]], minlength=count)

    def longest_delays_s(self, parts: int) -> Array:
        """The longest delay of the messages sent in each part of the time. Few sendings make fewer parts.

        By time of arrival, any burst would seem to slow down, since its slowest messages arrive last.
        """
        known = np.arange(1, _BINS + 1) * self._bin_s <= self._cut_off_s  # Of later ones, only the quick arrived.
        used = self._longest_s[known & (self._longest_s > 0)]
        return np.array([part.max() for part in np.array_split(used, parts) if len(part)])

    def _note_delays(self, times_s: Array, delays_s: Array) -> None:
        while times_s.max(initial=0) >= _BINS * self._bin_s:
            self._longest_s = np.append(self._longest_s.reshape(-1, 2).max(axis=1), np.zeros(_BINS // 2))
            self._bin_s *= 2
        np.maximum.at(self._longest_s, (times_s / self._bin_s).astype(int), delays_s)


def _places(ids: Array, wanted: Array) -> Array:
    """Ids rise, and the latest have no gaps, so most need no search."""
    if not len(ids):
        return np.zeros(0, np.int64)
    places = np.maximum(wanted - (ids[-1] - len(ids) + 1), 0)
    older = np.flatnonzero(ids[places] != wanted)
    places[older] = np.searchsorted(ids, wanted[older])
    return places


def _chosen(rows: Mapping[str, Array], flags: Array, names: str) -> dict[str, Array]:
    positions = np.flatnonzero(flags)
    return {name: rows[name].take(positions) for name in names.split()}
