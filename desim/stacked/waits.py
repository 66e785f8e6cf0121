"""The waits, which are worked out a gather at a time and written in order of their ends."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from desim.arrays import Array
from desim.stacked.columns import Backlog, Columns, extended, picked
from desim.stacked.links import Links
from desim.stacked.transport import Trips
from desim.trace import waits
from desim.trace.events import NULL
from desim.trace.waits import DELIVERED, LOST, UNSENT

_HOP_TIMES = ("sent_s", "arrived_s", "queued_s", "transmit_s")
_BLANK: dict[str, np.generic] = {
    **dict.fromkeys(("start_s", "end_s", "known_s", *_HOP_TIMES), np.float64(np.nan)),
    **dict.fromkeys(("client", "round", "src"), np.int32(NULL)),
    "fate": np.int8(NULL),
    "missed": np.False_,
    "is_first": np.True_,  # Of the rows of its wait.
}
_PART_ROWS = 2**16


class Waits:
    def __init__(self, clients: int, label: str, sink: Callable[[pa.Table], None] | None) -> None:
        self._clients, self._label, self._sink = np.arange(clients), label, sink
        self._rows, self._count = Backlog("end_s", _BLANK), 0
        self._held: Columns | None = None
        self._most_held = waits.most_held(clients)

    def add(
        self, round: int, start_s: Array, end_s: Array, links: Links, trips: Trips, ending: Array, missed: Array | None
    ) -> None:
        """Of each link, whether its message is the last that its receiver waited for, and whether it was missed."""
        chosen = np.full(len(self._clients), NULL)
        if len(enders := links.inward[ending[links.inward]]):
            counts = np.bincount(links.dst[enders], minlength=len(chosen))
            ended = np.flatnonzero(counts)
            chosen[ended] = enders[(np.cumsum(counts) - counts)[ended] + waits.lot(ended, round) % counts[ended]]
        if missed is not None:
            misses = links.inward[missed[links.inward]]
            receivers = links.dst[misses]
            is_first = np.concatenate([[True], receivers[1:] != receivers[:-1]])
            hop = self._hop(links, trips, misses) | {"known_s": trips.arrived_s[misses]}
            self._add(round, start_s, end_s, receivers, hop | {"missed": True, "is_first": is_first})
            chosen[receivers] = NULL - 1
        if len(enders):
            self.add_ended(round, ended, start_s[ended], end_s[ended], links, trips, chosen[ended])
        if len(unwaiting := np.flatnonzero(chosen == NULL)):
            self._add(round, start_s, end_s, unwaiting, {})

    def add_ended(
        self, round: int, nodes: Array, start_s: Array, end_s: Array, links: Links, trips: Trips, enders: Array
    ) -> None:
        """A wait of each of these nodes, and the link whose message ended it."""
        wait = {"client": nodes, "round": round, "start_s": start_s, "end_s": end_s}
        self._rows.add(len(nodes), wait | self._hop(links, trips, enders))

    def write(self, before_s: float) -> None:
        """All that ended before a time. With no limit, these are the last."""
        rows = self._rows.take(before_s)
        rows["wait"] = self._count - 1 + np.cumsum(rows["is_first"])
        self._count += int(rows["is_first"].sum())
        rows = self._held = extended(self._held, rows)
        count, is_end = len(rows["wait"]), before_s == np.inf
        if not is_end and count < self._most_held + _PART_ROWS:
            return
        ready = count if is_end else count - self._most_held
        self._forget_far_fates(rows)
        self._held = picked(rows, np.arange(ready, count))
        rows |= {"sender": rows["src"], "dst": np.where(rows["src"] == NULL, NULL, rows["client"])}
        for first in range(0, ready if self._sink is not None else 0, 2 * _PART_ROWS):
            part = {name: column[first : min(first + 2 * _PART_ROWS, ready)] for name, column in rows.items()}
            waits.write_columns(part, self._label, self._sink)  # type: ignore[arg-type]

    def _forget_far_fates(self, rows: Columns) -> None:
        """The table's format says for how many more rows a missed message is followed."""
        unseen = np.flatnonzero(rows["known_s"][: -self._most_held] > rows["end_s"][self._most_held :])
        rows["fate"][unseen] = UNSENT
        for name in _HOP_TIMES:
            rows[name][unseen] = np.nan

    def _add(self, round: int, start_s: Array, end_s: Array, clients: Array, hop: dict[str, Any]) -> None:
        wait = {"client": clients, "round": round, "start_s": start_s[clients], "end_s": end_s[clients]}
        self._rows.add(len(clients), wait | hop)

    @staticmethod
    def _hop(links: Links, trips: Trips, chosen: Array) -> dict[str, Any]:
        queued_s, transmit_s = (0.0, 0.0) if trips.spent_s is None else (each[chosen] for each in trips.spent_s)
        times: dict[str, Any] = {"arrived_s": trips.arrived_s[chosen], "queued_s": queued_s, "transmit_s": transmit_s}
        fate: Any = DELIVERED
        if trips.lost is not None and (lost := trips.lost[chosen]).any():
            fate, times = np.where(lost, LOST, fate), {name: np.where(lost, np.nan, s) for name, s in times.items()}
        return {"src": links.src[chosen], "sent_s": trips.sent_s[chosen], "fate": fate, **times}
