"""Exchanges: every client sends to its out-neighbours, and then gathers."""

import math

import numpy as np

from desim.arrays import Array
from desim.client.message import EXCHANGES_PER_ROUND
from desim.client.requests import Gather
from desim.stacked.clocks import DEADLINE, TIE, WOKEN, Clocks
from desim.stacked.events import Events
from desim.stacked.flights import ALL, Flight, Flights
from desim.stacked.inbox import StackedInbox
from desim.stacked.letters import Archive, Letters, by_stamp
from desim.stacked.limits import NotExact, Unsupported
from desim.stacked.links import ByLink, Links
from desim.stacked.waits import Waits

_UNPAIRED = "its broadcasts and gathers do not come in pairs, each within one round"
_NONE = -EXCHANGES_PER_ROUND


class Mail:
    """`slot_s` is a round's length on a timetable."""

    def __init__(
        self, clocks: Clocks, flights: Flights, events: Events, waits: Waits, patience_s: float, slot_s: float | None
    ) -> None:
        self._clocks, self._flights, self._events, self._waits = clocks, flights, events, waits
        self._patience_s, self._slot_s = patience_s, slot_s
        self._archive = Archive(clocks, len(clocks.time_s))
        self._max_ages: dict[int, float] = {}  # By exchange in the round.
        self._open: tuple[Flight, Letters] | None = None
        self.gathered = False

    def send(self, links: Links, letters: Letters, size_bytes: int) -> None:
        self.check_gathered()
        self._open = self._flights.depart(links, size_bytes, letters.stamp // EXCHANGES_PER_ROUND), letters

    def check_gathered(self) -> None:
        if self._open is not None:
            raise Unsupported(_UNPAIRED)

    def begin_round(self, round: int) -> None:
        self.check_gathered()
        self._archive.begin_round(round)

    def gather(self, request: Gather) -> StackedInbox:
        if request.senders is not None or request.count is not None:
            raise Unsupported("it gathers with senders= or count=")
        if self._open is None or self._open[1].stamp != request.stamp:
            raise Unsupported(_UNPAIRED)
        max_age = request.max_age if request.reuse else 0
        if self._max_ages.setdefault(request.stamp % EXCHANGES_PER_ROUND, max_age) != max_age:
            raise Unsupported("its gathers change their rule for missing messages from round to round")
        (flight, letters), lost = self._open, self._open[0].trips.lost
        if not self.gathered and flight.round > 1 and lost is not None:
            self._check_first(flight.trips.arrived_s[lost])
        self._open, self.gathered = None, True
        timely = self._wait(flight, request.patience_s)
        late = None if timely is None else np.flatnonzero(~timely if lost is None else ~(timely | lost))
        self._flights.land(flight, ALL if timely is None else np.flatnonzero(timely), late)
        earlier = self._archive.read_late()
        reused = self._stand_ins(flight, request.stamp, timely, max_age) if max_age >= 1 else []
        self._keep(flight, letters, late, max_age)
        return StackedInbox(flight.links, letters, timely, reused, earlier)

    def _check_first(self, dropped_s: Array) -> None:
        """Before any gather, the event engine drops nothing as too early, and follows only round 1's losses."""
        if (dropped_s <= self._clocks.time_s.min()).any():
            raise NotExact("a message is dropped before any client has gathered")

    def _wait(self, flight: Flight, patience_s: float | None) -> Array | None:
        """Move the clocks to the gather's end. Returns which links' messages are in by then, or None if all are."""
        clocks, trips, dst, start_s = self._clocks, flight.trips, flight.links.dst, self._clocks.time_s
        if on_timetable := patience_s is None and self._slot_s is not None:
            deadline_s = np.maximum(start_s, flight.round * (self._slot_s or 0.0))
        else:
            deadline_s = start_s + (self._patience_s if patience_s is None else patience_s)
        arrived_s = trips.arrived_s if trips.lost is None else np.where(trips.lost, np.inf, trips.arrived_s)
        last_s = start_s.copy()
        np.maximum.at(last_s, dst, arrived_s)
        if deadline_s[0] == math.inf and last_s.max() == math.inf:
            raise NotExact("a client waits forever for a lost message")
        if trips.phase is not None and ((trips.phase == DEADLINE) & (arrived_s == deadline_s[dst])).any():
            raise NotExact(TIE)
        timed_out, is_last = last_s > deadline_s, arrived_s == last_s[dst]
        if on_timetable:
            clocks.advance(deadline_s, DEADLINE)
        else:
            clocks.advance(np.minimum(last_s, deadline_s), WOKEN)
            if trips.phase is not None:
                np.maximum.at(clocks.phase, dst[is_last], trips.phase[is_last])
            clocks.phase[timed_out] = DEADLINE
        missed = None
        if len(short := np.flatnonzero(timed_out)):
            missed, end_s = arrived_s > deadline_s[dst], deadline_s[short]
            self._events.add("timeout", end_s, flight.round, short, value=end_s - start_s[short])
        ending = is_last & ((last_s > start_s) & ~timed_out)[dst]
        self._waits.add(flight.round, start_s, clocks.time_s, flight.links, trips, ending, missed)
        return None if missed is None else ~missed

    def _stand_ins(
        self, flight: Flight, stamp: int, timely: Array | None, max_age: float
    ) -> list[tuple[Letters, Array]]:
        links, exchange = flight.links, stamp % EXCHANGES_PER_ROUND
        if exchange not in self._archive.newest:
            self._archive.newest[exchange] = ByLink(np.int64(_NONE))
        newest, oldest = self._archive.newest[exchange], max(1, flight.round - max_age) * EXCHANGES_PER_ROUND
        if newest.keys is not links.keys:
            newest.keep(newest.values >= oldest)
        if timely is None:
            newest.put(links.keys, np.full(len(links), stamp))
            return []
        stamps = np.where(timely, stamp, newest.get(links.keys))
        newest.put(links.keys, stamps)
        reused = np.flatnonzero(~timely & (stamps >= oldest))
        src, dst, age = links.src[reused], links.dst[reused], flight.round - stamps[reused] // EXCHANGES_PER_ROUND
        self._events.add("reuse", self._clocks.time_s[dst], flight.round, dst, src=src, dst=dst, age=age)
        return [(self._archive[old], places) for old, places in by_stamp(stamps[reused], reused)]

    def _keep(self, flight: Flight, letters: Letters, late: Array | None, max_age: float) -> None:
        unread = None
        if late is not None and len(late):
            unread = {"key": flight.links.keys[late], "time_s": flight.trips.arrived_s[late]}
            unread["phase"] = flight.phases(late)
        if letters.count_late and unread is not None:
            self._archive.keep(letters, math.inf, unread)
        elif max_age >= 1:
            self._archive.keep(letters, flight.round + max_age, unread)
