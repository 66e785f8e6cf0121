"""Rounds in which every client uploads to a server, and the server answers them all.

The two sides take turns. Once a wait runs out, clients go different ways, which one generator cannot follow.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from desim.arrays import Array
from desim.client.client import Client
from desim.client.host import Facts
from desim.client.message import Message
from desim.client.requests import Receive, Request, Sleep
from desim.client.turn import Turn
from desim.network.graph import RoundGraph
from desim.setup import Setup
from desim.stacked.clocks import Clocks
from desim.stacked.driver import Driver
from desim.stacked.evaluator import StackedEvaluator
from desim.stacked.events import Events
from desim.stacked.flights import ALL, Flight, Flights
from desim.stacked.limits import NotExact, Unsupported
from desim.stacked.links import Links
from desim.stacked.server import ServerHost
from desim.stacked.transport import Transport
from desim.stacked.values import Stacked
from desim.stacked.waits import Waits
from desim.trace.waits import lot

_MISSED = "a message between the server and a client misses its deadline"
_OUT_OF_TURN = "its server and its clients do not simply take turns"


class Star:
    def __init__(
        self,
        setup: Setup,
        facts: Facts,
        clocks: Clocks,
        transport: Transport,
        events: Events,
        waits: Waits,
        evaluator: StackedEvaluator,
        training_time_s: Callable[[float, int | None], float],
    ) -> None:
        self._clocks, self._events, self._waits, count = clocks, events, waits, setup.network.clients
        self._clients, hub = np.arange(count), np.full(count, count)
        self._up, self._down = (
            Links(RoundGraph(count + 1, *ends)) for ends in [(self._clients, hub), (hub, self._clients)]
        )
        self._all_clocks = Clocks(count + 1)
        self._flights = Flights(transport, self._all_clocks, events, setup.horizon_rounds)
        turn = Turn(count, count, setup.stand_in)
        self.server = ServerHost(setup, turn, evaluator, training_time_s, self._answer)
        self._node = Client(facts, self.server, turn)
        self._driver = Driver(getattr(setup.algorithm, "serve"), turn)  # noqa: B009
        self._request: Request | None = Sleep(0.0)  # What the server waits in. None once it has ended.
        self._uploads: deque[tuple[float, Message]] = deque()
        self._upload: Flight | None = None
        self._result: tuple[Message, Flight] | None = None
        self._server_waits_since_s: float | None = None
        self._clients_wait_since_s: Array | None = None

    def upload(self, first: Message, values: Mapping[str, Stacked]) -> None:
        """`first` is client 0's message."""
        if self._upload is not None or first.round != self.server.round:
            raise Unsupported(_OUT_OF_TURN)
        self._upload = flight = self._carry(self._up, first)
        columns = [value.rows.tolist() if value.plain else list(value.rows) for value in values.values()]
        messages = [
            Message(src, first.round, first.stamp, dict(zip(values, own, strict=True)), first.bytes)
            for src, own in enumerate(zip(*columns, strict=True))
        ]
        order = np.argsort(flight.trips.arrived_s, kind="stable")
        self._uploads += zip(flight.trips.arrived_s[order].tolist(), map(messages.__getitem__, order), strict=True)

    def receive(self, request: Any, round: int) -> Message | None:
        """For all clients. It may end when the server opens the next round, before its message has come."""
        self._serve()
        if self._result is None and not np.any(request.patience_s):
            return None
        if self._result is None or self._result[0].round != round or not request.where(self._result[0]):
            raise NotExact(_MISSED)
        (message, flight), now_s = self._result, self._clocks.time_s
        arrived_s = end_s = flight.trips.arrived_s
        if request.until_next_round and self.server.latest_round > round:
            end_s = np.minimum(arrived_s, self.server.time_s)
        if (end_s >= now_s + request.patience_s).any():
            raise NotExact(_MISSED)
        if self._clients_wait_since_s is None:
            self._clients_wait_since_s = now_s
        self._clocks.time_s = end_s
        if (arrived_s > end_s).all():
            return None
        if (arrived_s > end_s).any():
            raise NotExact("only some of the server's messages take time, so its clients go different ways")
        start_s, self._result, self._clients_wait_since_s = self._clients_wait_since_s, None, None
        self._waits.add_ended(round, self._clients, start_s, end_s, self._down, flight.trips, self._clients)
        return message

    def finish(self) -> None:
        if self._request is not None or self._result is not None:
            raise Unsupported(_OUT_OF_TURN)
        self.server.end_round()
        self._events.add("finish", np.array([self.server.time_s]), self.server.round, np.array([self.server.id]))

    def _serve(self) -> None:
        """Until the server ends, or waits for uploads that have yet to be sent."""
        server = self.server
        while (request := self._request) is not None:
            message = None
            if type(request) is Sleep:
                server.time_s += request.duration_s
            elif type(request) is not Receive:
                raise Unsupported(f"its server uses server.{type(request).__name__.lower()}")
            elif not self._uploads:
                return
            else:
                arrived_s, message = self._uploads.popleft()
                if arrived_s >= server.time_s + request.patience_s or not (request.where and request.where(message)):
                    raise NotExact(_MISSED)
                if self._server_waits_since_s is None:
                    self._server_waits_since_s = server.time_s
                server.time_s = max(server.time_s, arrived_s)
            self._request = self._driver.next(self._node, message)
            if self._request is None:
                server.latest_round = server.round + 1

    def _answer(self, receivers: Sequence[int], message: Message) -> None:
        upload, start_s, server = self._upload, self._server_waits_since_s, self.server
        if upload is None or self._uploads or self._result is not None or len(receivers) != len(self._clients):
            raise Unsupported(_OUT_OF_TURN)
        if start_s is None or start_s == server.time_s:
            raise NotExact("its rounds take no time")
        last = np.flatnonzero(upload.trips.arrived_s == server.time_s)
        ender = last[[lot(server.id, server.round) % len(last)]]
        times_s = np.array([start_s]), np.array([server.time_s])
        self._waits.add_ended(server.round, np.array([server.id]), *times_s, self._up, upload.trips, ender)
        self._upload = self._server_waits_since_s = None
        self._result = message, self._carry(self._down, message)

    def _carry(self, links: Links, message: Message) -> Flight:
        """No message is late, or the run would be handed over."""
        self._all_clocks.time_s = np.append(self._clocks.time_s, self.server.time_s)
        flight = self._flights.depart(links, message.bytes, message.round)
        self._flights.land(flight, ALL, None)
        return flight
