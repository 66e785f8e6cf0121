"""Reaches a far peer hop by hop, along a shortest route of the sender's round."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from desim.client.message import Message
from desim.engine.clock import DEADLINE, Clock
from desim.engine.liveness import Liveness
from desim.engine.news import News
from desim.engine.wire.flights import Leg
from desim.engine.wire.lies import Liars
from desim.engine.wire.mailbox import Mailboxes
from desim.engine.wire.routes import Routes
from desim.engine.wire.waits import Hop, Waits, Way
from desim.network.graph import RoundGraph
from desim.trace.events import EventLog

ACK_BYTES = 8


@dataclass
class _Parcel:
    """One message from end to end, over all attempts."""

    id: int
    message: Message
    target: int
    graph: RoundGraph
    copies: int
    wants_ack: bool
    fan_out: bool
    life: int  # How often its origin had crashed.
    delivered: bool = False


class _Hop:
    """One step of one attempt, shared by its copies. The first to arrive goes on."""

    def __init__(
        self,
        on_arrival: Callable[["_Hop"], None],
        parcel: _Parcel,
        message: Message,
        route: list[int],
        step: int,
        is_ack: bool,
        way: Way,
    ) -> None:
        self.message = message  # The parcel's, unless a liar has forwarded it.
        self._on_arrival, self.parcel, self.route, self.step, self.is_ack = on_arrival, parcel, route, step, is_ack
        self.columns = (route[0], route[-1], parcel.id)
        self.is_final = step == len(route) - 1
        self.way, self._arrived = way, False

    @property
    def is_duplicate(self) -> bool:
        return self._arrived or (self.is_final and self.parcel.delivered and not self.is_ack)

    def arrive(self, hop: Hop) -> None:
        if not self._arrived:
            self.way, self._arrived = (*self.way, hop), True
            self._on_arrival(self)


class Relays:
    """`transmit` puts a message on links."""

    def __init__(
        self,
        clock: Clock,
        log: EventLog,
        liveness: Liveness,
        routes: Routes,
        mailboxes: Mailboxes,
        waits: Waits,
        transmit: Callable[[int, Sequence[int], Message, Leg], None],
        patience_s: float,
        liars: Liars | None,
    ) -> None:
        self._clock, self._log, self._down, self._routes = clock, log, liveness.down, routes
        self._transmit, self._mailboxes, self._patience_s = transmit, mailboxes.of, patience_s
        self._waits, self._liars, self._next_id = waits, liars, 0
        self._lives: Counter[int] = Counter()
        self.unacknowledged: set[int] = set()  # The parcels that will be sent again unless an acknowledgement comes.
        self.retried: News[[]] = News()  # One of those has been sent again, or given up.
        liveness.wiped.subscribe(lambda node: self._lives.update([node]))

    def send(self, message: Message, target: int, graph: RoundGraph, copies: int, retries: int, fan_out: bool) -> None:
        parcel = _Parcel(self._next_id, message, target, graph, copies, retries > 0, fan_out, self._lives[message.src])
        self._next_id += 1
        self._attempt(parcel, retries)

    def _attempt(self, parcel: _Parcel, retries: int) -> None:
        origin = parcel.message.src
        route = self._routes.find(parcel.graph, origin, parcel.target, fan_out=parcel.fan_out)
        self._set_out(parcel, origin, parcel.target, route, is_ack=False)
        if retries and math.isfinite(self._patience_s):
            back = self._routes.find(parcel.graph, parcel.target, origin)
            hops = len(route) + len(back) - 2 if route and back else 2
            self.unacknowledged.add(parcel.id)
            due_s = self._clock.now + hops * self._patience_s
            self._clock.call_at(due_s, DEADLINE, partial(self._retry, parcel), retries - 1)

    def _retry(self, parcel: _Parcel, retries: int) -> None:
        if parcel.id not in self.unacknowledged:
            return
        self.unacknowledged.remove(parcel.id)
        origin = parcel.message.src
        if not self._down[origin] and self._lives[origin] == parcel.life:
            self._attempt(parcel, retries)
        self.retried.tell()

    def _set_out(self, parcel: _Parcel, origin: int, target: int, route: list[int] | None, *, is_ack: bool) -> None:
        if route is None:
            self._log.add(self._clock.now, "unroutable", parcel.message.round, origin, origin=origin, target=target)
        else:
            self._forward(parcel, parcel.message, route, 1, is_ack, ())

    def _forward(self, parcel: _Parcel, message: Message, route: list[int], step: int, is_ack: bool, way: Way) -> None:
        if is_ack:
            message = Message(route[0], message.round, message.stamp, {}, ACK_BYTES)
        elif self._liars is not None and step > 1:
            message = self._liars.forwarded(message, route[step - 1], parcel.target)
        hop = _Hop(self._arrived, parcel, message, route, step, is_ack, way)
        self._transmit(route[step - 1], [route[step]] * parcel.copies, message, hop)

    def _arrived(self, hop: _Hop) -> None:
        parcel = hop.parcel
        if not hop.is_final:
            self._forward(parcel, hop.message, hop.route, hop.step + 1, hop.is_ack, hop.way)
        elif hop.is_ack:
            self.unacknowledged.discard(parcel.id)
        else:
            if not parcel.delivered:
                parcel.delivered = True
                self._waits.arrived(parcel.target, parcel.message, hop.way)
                self._mailboxes[parcel.target].put(hop.message)
            if parcel.wants_ack:
                back = self._routes.find(parcel.graph, parcel.target, hop.route[0])
                self._set_out(parcel, parcel.target, hop.route[0], back, is_ack=True)
