"""The events, which are worked out round by round and written in order of time."""

from typing import Any

import numpy as np

from desim.arrays import Array
from desim.privacy.release import Release
from desim.stacked.columns import Backlog
from desim.trace.events import KIND, NULL, EventLog

_SEND, _COMPUTE, _RELEASE = KIND["send"], KIND["compute"], KIND["release"]
_BLANK: dict[str, np.generic] = {
    "time_s": np.float64(0),
    "value": np.float64(np.nan),
    "bytes": np.int64(NULL),
    **dict.fromkeys(("kind", "reason"), np.int8(NULL)),
    # `ticket` ties a message's rows together. `detail` is a computation's gradients, or the number of a release.
    **dict.fromkeys(("round", "client", "src", "dst", "age", "ticket", "detail"), np.int32(NULL)),
}
_LEAST_PART_ROWS, _MOST_PART_ROWS = 2**16, 2**18


class Events:
    """Messages are numbered in order of sending, which is known only as their rows leave. Until then each has a ticket,
    and tickets are used again."""

    def __init__(self, log: EventLog, clients: int, *, has_rates: bool) -> None:
        spent = dict.fromkeys(("queued_s", "transmit_s"), np.float64(0)) if has_rates else {}
        self._log, self._rows = log, Backlog("time_s", _BLANK | spent)
        self.part_rows = int(np.clip(4 * clients, _LEAST_PART_ROWS, _MOST_PART_ROWS))  # A part costs a pass by client.
        self._free = np.zeros(0, np.int32)
        self._ids = np.zeros(0, np.int64)  # By ticket, for messages whose send has left and whose end has not.
        self._releases: dict[tuple[Any, ...], int] = {}
        self._messages = 0
        self.bytes = self.gradients = 0  # In the rows that have left.

    def __len__(self) -> int:
        return len(self._rows)

    def tickets(self, count: int) -> Array:
        if count > len(self._free):
            issued, more = len(self._ids), max(count, len(self._ids) // 2)
            self._ids = np.append(self._ids, np.full(more, NULL))
            self._free = np.append(self._free, np.arange(issued, issued + more, dtype=np.int32))
        tickets, self._free = self._free[:count], self._free[count:]
        return tickets

    def add(self, kind: str, time_s: Array, round: int | Array, client: Array, **columns: Any) -> None:
        self._rows.add(len(time_s), {"kind": KIND[kind], "time_s": time_s, "round": round, "client": client, **columns})

    def add_release(self, time_s: Array, round: int, client: Array, release: Release, count: int) -> None:
        number = self._releases.setdefault((*release, count), len(self._releases))
        self.add("release", time_s, round, client, detail=number)

    def write(self, before_s: float, moments_s: Array) -> tuple[Array, Array]:
        """All rows before a time. Returns the bytes sent and the gradients computed by each of the moments."""
        rows = self._rows.take(before_s)
        sends, computes = np.flatnonzero(rows["kind"] == _SEND), np.flatnonzero(rows["kind"] == _COMPUTE)
        sent = self.bytes + np.concatenate([[0], np.cumsum(rows["bytes"][sends])])
        computed = self.gradients + np.concatenate([[0], np.cumsum(rows["detail"][computes])])
        self.bytes, self.gradients = int(sent[-1]), int(computed[-1])
        rows["message"] = self._numbered(rows["ticket"], sends)
        rows["release"] = np.where(rows["kind"] == _RELEASE, rows["detail"], NULL)
        if count := len(rows["time_s"]):
            size = -(-count // max(1, round(count / self.part_rows)))
            for first in range(0, count, size):
                part = {name: column[first : first + size] for name, column in rows.items()}
                self._log.write(part, list(self._releases))
        ends = np.searchsorted(rows["time_s"], moments_s, side="right")
        return sent[np.searchsorted(sends, ends)], computed[np.searchsorted(computes, ends)]

    def _numbered(self, tickets: Array, sends: Array) -> Array:
        self._ids[tickets[sends]] = np.arange(self._messages, self._messages + len(sends))
        self._messages += len(sends)
        has_ticket = tickets != NULL
        ids = np.where(has_ticket, self._ids[tickets], NULL) if len(self._ids) else np.full(len(tickets), NULL)
        has_ticket[sends] = False
        self._free = np.append(self._free, tickets[has_ticket])
        return ids
