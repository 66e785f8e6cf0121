"""Gives each message its send row, and its one deliver or drop row."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from desim.arrays import Array
from desim.stacked.clocks import UNDER_WAY, Clocks, has_arrived
from desim.stacked.columns import Columns, extended, picked
from desim.stacked.events import Events
from desim.stacked.links import Links
from desim.stacked.transport import Transport, Trips
from desim.trace.events import REASON

ALL = slice(None)


@dataclass(slots=True)
class Flight:
    """One message on each of a round's links."""

    round: int
    links: Links
    size_bytes: int
    tickets: Array
    trips: Trips

    def phases(self, chosen: Any = ALL) -> Array:
        phase = self.trips.phase
        return (np.full(len(self.links), UNDER_WAY, np.int8) if phase is None else phase)[chosen]


class Flights:
    """A late message's row waits until it is known which round its receiver was in."""

    def __init__(self, transport: Transport, clocks: Clocks, events: Events, horizon_rounds: int) -> None:
        self._transport, self._clocks, self._events, self._horizon_rounds = transport, clocks, events, horizon_rounds
        self._beginnings: deque[tuple[int, float, Array, Array]] = deque()  # A round, its last start, and each one's.
        self._late: Columns | None = None
        self._open: Flight | None = None
        self._round = 1

    def depart(self, links: Links, size_bytes: int, round: int) -> Flight:
        trips = self._transport.carry(links, size_bytes, self._clocks)
        flight = Flight(round, links, size_bytes, self._events.tickets(len(links)), trips)
        self._events.add("send", trips.sent_s, flight.round, links.src, **self._columns(flight, ALL))
        if trips.lost is not None:
            self._drop(flight, np.flatnonzero(trips.lost), "loss")
        if self._beginnings and self._beginnings[0][0] == flight.round - self._horizon_rounds:
            self._drop_too_early(flight, *self._beginnings[0][2:])
        self._open = flight
        return flight

    def land(self, flight: Flight, timely: Any, late: Array | None) -> None:
        """Both are positions among the links."""
        self._open, arrived_s = None, flight.trips.arrived_s
        columns = self._columns(flight, timely) | self._spent(flight, timely)
        self._events.add("deliver", arrived_s[timely], flight.round, columns["dst"], age=0, **columns)
        if late is not None and len(late):
            columns = self._columns(flight, late) | self._spent(flight, late) | {"round": flight.round}
            columns |= {"time_s": arrived_s[late], "phase": flight.phases(late)}
            self._late = extended(self._late, {name: np.broadcast_to(v, len(late)) for name, v in columns.items()})

    def begin_round(self, round: int, earliest_s: float) -> None:
        clocks, beginnings = self._clocks, self._beginnings
        if (late := self._late) is not None:
            arrived = has_arrived(late["time_s"], late["phase"], clocks.time_s[late["dst"]], clocks.phase[late["dst"]])
            self._late = None if arrived.all() else picked(late, np.flatnonzero(~arrived))
            self._deliver_late(picked(late, np.flatnonzero(arrived)))
        self._round = round
        beginnings.append((round, clocks.time_s.max(), clocks.time_s, clocks.phase))
        while beginnings[0][0] < round - self._horizon_rounds or beginnings[0][1] < earliest_s:
            beginnings.popleft()

    def finish(self) -> None:
        """Those that nobody gathered were cut off by Ctrl-C."""
        late, flight, self._late, self._open = self._late, self._open, None, None
        if late is not None:
            self._deliver_late(late)
        if flight is not None:
            lost = flight.trips.lost
            self._drop(flight, ALL if lost is None else np.flatnonzero(~lost), "run_ended")

    def _deliver_late(self, late: Columns) -> None:
        columns = {name: column for name, column in late.items() if name != "phase"}
        age = self._round - late["round"]
        self._events.add("deliver", client=late["dst"], age=age, reason=REASON["late"], **columns)

    def _drop_too_early(self, flight: Flight, begun_s: Array, phase: Array) -> None:
        """They arrive before their receiver has begun the round that is just within the horizon."""
        trips, dst = flight.trips, flight.links.dst
        kept = np.arange(len(dst)) if trips.lost is None else np.flatnonzero(~trips.lost)
        early = kept[has_arrived(trips.arrived_s[kept], flight.phases(kept), begun_s[dst[kept]], phase[dst[kept]])]
        if len(early):
            self._drop(flight, early, "too_early")
            trips.lost = np.zeros(len(dst), bool) if trips.lost is None else trips.lost
            trips.lost[early] = True

    def _drop(self, flight: Flight, chosen: Any, reason: str) -> None:
        columns, time_s = self._columns(flight, chosen), flight.trips.arrived_s[chosen]
        self._events.add("drop", time_s, flight.round, columns["src"], reason=REASON[reason], **columns)

    @staticmethod
    def _columns(flight: Flight, chosen: Any) -> dict[str, Any]:
        src, dst = flight.links.src[chosen], flight.links.dst[chosen]
        return {"src": src, "dst": dst, "ticket": flight.tickets[chosen], "bytes": flight.size_bytes}

    @staticmethod
    def _spent(flight: Flight, chosen: Any) -> dict[str, Any]:
        if (spent_s := flight.trips.spent_s) is None:
            return {}
        return {"queued_s": spent_s[0][chosen], "transmit_s": spent_s[1][chosen]}
