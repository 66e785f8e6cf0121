"""What is in flight. Each transmission gets its send row here, and its one deliver or drop row."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Protocol

from desim.client.message import Message
from desim.engine.clock import Clock
from desim.engine.links import Links
from desim.engine.news import News
from desim.engine.rounds import Rounds
from desim.engine.wire.mailbox import Mailboxes
from desim.engine.wire.waits import Hop, Waits, Way
from desim.trace.events import KIND, NULL, PART_BYTES, REASON, EventLog, pack, pack_details, pack_spent
from desim.trace.waits import DELIVERED

_SEND, _DELIVER, _DROP = KIND["send"], KIND["deliver"], KIND["drop"]
_LATE, _NAN = REASON["late"], math.nan
_DIRECT = (NULL, NULL, NULL)  # The origin, target and relay columns of a message that is not relayed.


class Leg(Protocol):
    """A relayed message's place on its route."""

    columns: tuple[int, int, int]
    is_ack: bool
    is_final: bool
    way: Way  # The hops before this one.

    @property
    def is_duplicate(self) -> bool: ...

    def arrive(self, hop: Hop) -> None: ...


# One message on one link: its id, src, dst, the message, when it was sent, and its leg. A tuple is the cheapest.
Flight = tuple[int, int, int, Message, float, Leg | None]


class Transport(Protocol):
    """Decides when each flight arrives, and whether. It ends each by `Flights.land`, `lose` or `drop`."""

    def carry(self, src: int, size_bytes: int, flights: Iterable[Flight]) -> None:
        """The flights of one message. Each sets out, and enters the trace, as it is taken."""

    def cut_off(self) -> None:
        """The run has ended: note what has not left its sender."""


def shares_of(size_bytes: int, receivers: int) -> list[int]:
    """The bytes in the send rows of one transmission, which add up to its size."""
    return [(size_bytes + place) // receivers for place in range(receivers)]


@lru_cache(maxsize=256)
def _direct_details(size_bytes: int, age: int) -> bytes:
    return pack_details(size_bytes, age, NULL, *_DIRECT, _NAN)


def _delivery_details(message: Message, age: int, late: bool, leg: Leg | None) -> bytes:
    why = _LATE if late else NULL
    if leg is not None:
        why = REASON["duplicate"] if leg.is_duplicate else why if leg.is_final and not leg.is_ack else NULL
    return pack_details(message.bytes, max(age, 0), why, *(_DIRECT if leg is None else leg.columns), _NAN)


class Flights:
    """Without a `horizon_rounds`, none is late or early."""

    def __init__(
        self,
        clock: Clock,
        log: EventLog,
        rounds: Rounds,
        links: Links,
        mailboxes: Mailboxes,
        waits: Waits,
        horizon_rounds: int | None,
    ) -> None:
        self._clock, self._log, self._round_of = clock, log, rounds.of
        self._links, self._mailboxes, self._waits = links, mailboxes, waits
        self._has_rounds = horizon_rounds is not None
        self._earliest_age = -math.inf if horizon_rounds is None else -horizon_rounds
        self._next_id = 0
        self.by_id: dict[int, Flight] = {}
        # What a transport notes, by id, before a landing: the seconds queued and transmitted, and the bytes sent again.
        self.spent: dict[int, tuple[float, float, int]] = {}
        self.unsent_bytes: dict[int, float] = {}  # And before a drop: what had not left the sender.
        self.emptied: News[[]] = News()  # The last one has reached its end of the link.

    def depart_together(self, src: int, size_bytes: int, heard: Sequence[tuple[int, Message]]) -> Iterator[Flight]:
        """As one transmission, given each receiver and what it hears."""
        for (dst, message), share_bytes in zip(heard, shares_of(size_bytes, len(heard)), strict=True):
            yield from self.depart(src, (dst,), message, None, share_bytes)

    def depart(
        self, src: int, receivers: Iterable[int], message: Message, leg: Leg | None, share_bytes: int | None = None
    ) -> Iterator[Flight]:
        rows, now, round, watched = self._log.rows, self._clock.now, message.round, self._links.first_used.subscribers
        if leg is None:
            details = _direct_details(message.bytes if share_bytes is None else share_bytes, NULL)
        else:
            details = pack_details(message.bytes, NULL, REASON["ack"] if leg.is_ack else NULL, *leg.columns, _NAN)
        for dst in receivers:
            if watched:
                self._links.use(src, dst)
            id = self._next_id
            self._next_id = id + 1
            rows += pack(now, _SEND, round, src, src, dst, id, details)
            flight = self.by_id[id] = (id, src, dst, message, now, leg)
            yield flight
        if len(rows) >= PART_BYTES:
            self._log.flush()

    def land(self, flight: Flight) -> None:
        """It has reached a node that is up."""
        id, src, dst, message, sent_s, leg = flight
        age = self._round_of[dst] - message.round
        if age < self._earliest_age and leg is None and self._mailboxes.gathered:
            return self.lose(flight, "too_early")
        del self.by_id[id]
        mailbox = self._mailboxes.of[dst]
        late = self._has_rounds and (age > 0 or message.stamp <= mailbox.closed_stamp)
        if leg is None and not late:
            details = _direct_details(message.bytes, age if age > 0 else 0)
        else:
            details = _delivery_details(message, age, late and not mailbox.asks_for(message), leg)
        now, queued_s, transmit_s = self._clock.now, 0.0, 0.0
        if self.spent and (spent := self.spent.pop(id, None)):
            queued_s, transmit_s, _ = spent
            self._log.spent += pack_spent(len(self._log.rows), *spent)
        self._log.rows += pack(now, _DELIVER, message.round, dst, src, dst, id, details)
        hop = (DELIVERED, src, dst, sent_s, now, queued_s, transmit_s)
        if leg is None:
            self._waits.arrived(dst, message, (hop,))
            mailbox.put(message)
        else:
            leg.arrive(hop)
        if not self.by_id:
            self.emptied.tell()

    def lose(self, flight: Flight, reason: str) -> None:
        """Drop it at the far end of its link."""
        self.drop(flight, reason)
        if not self.by_id:
            self.emptied.tell()

    def drop(self, flight: Flight, reason: str) -> None:
        id, src, dst, message, sent_s, leg = flight
        del self.by_id[id]
        if leg is None:
            self._waits.lost(dst, message, src, dst, sent_s)
        elif not leg.is_ack and not leg.is_duplicate:
            self._waits.lost(leg.columns[1], message, src, dst, leg.way[0][3] if leg.way else sent_s)
        self.spent.pop(id, None)
        if self.unsent_bytes and (unsent_bytes := self.unsent_bytes.pop(id, 0)):
            self._log.note_unsent(round(unsent_bytes))
        details = pack_details(message.bytes, NULL, REASON[reason], *(_DIRECT if leg is None else leg.columns), _NAN)
        self._log.rows += pack(self._clock.now, _DROP, message.round, src, src, dst, id, details)

    def requeue(self, flight: Flight) -> None:
        """It waits in another line. Those that the run's end cuts off are dropped in the order of their last wait."""
        self.by_id[flight[0]] = self.by_id.pop(flight[0])

    def drop_all(self) -> None:
        for flight in list(self.by_id.values()):
            self.drop(flight, "run_ended")
