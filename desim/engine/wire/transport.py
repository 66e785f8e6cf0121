"""The default transport. A message passes the uplink, the link and the downlink, each whole before the next."""

import math
from collections.abc import Iterable

from desim.distributions import Distribution
from desim.engine.clock import DELIVERY, Clock
from desim.engine.links import Links
from desim.engine.liveness import Liveness
from desim.engine.wire.flights import Flight, Flights
from desim.engine.wire.lines import AccessLine, Lottery, OutgoingLinks
from desim.network.link import Link
from desim.network.network import Network

_INF = math.inf


def _fixed_delay_s(link: Link | None) -> float | None:
    if link is None or link.loss or link.bandwidth_bps != _INF or isinstance(link.latency_s, Distribution):
        return None
    return link.latency_s


def _queued_s(entered_s: float, through_s: float, transmit_s: float) -> float:
    """The time in a line beyond a message's own, but for what rounding leaves."""
    queued_s = through_s - entered_s - transmit_s
    return queued_s if queued_s > 1e-12 * through_s else 0.0


class StoreAndForward:
    def __init__(
        self, network: Network, seed: int, clock: Clock, liveness: Liveness, links: Links, flights: Flights
    ) -> None:
        self._network, self._clock, self._down, self._links = network, clock, liveness.down, links
        self._flights, self._in_flight = flights, flights.by_id
        self._one_link = network.link if isinstance(network.link, Link) and not network.links else None
        self._outgoing = [OutgoingLinks(seed, src) for src in range(network.clients + 1)]
        self._uplinks, self._downlinks = (
            {node: AccessLine(rate, network.queue_messages) for node, rate in enumerate(rates) if rate != _INF}
            for rates in (network.uplink_bps, network.downlink_bps)
        )
        self._lottery = None if network.queue_messages is None else Lottery(seed)
        # Where no link loses, queues or varies, the messages of a broadcast share one event.
        self._fixed_delay_s = None if self._uplinks or self._lottery else _fixed_delay_s(self._one_link)
        liveness.went_down.subscribe(self._drop_unsent)

    def carry(self, src: int, size_bytes: int, flights: Iterable[Flight]) -> None:
        now, call_at = self._clock.now, self._clock.call_at
        if self._fixed_delay_s is not None:
            call_at(now + self._fixed_delay_s, DELIVERY, self._arrive_together, list(flights))
        elif self._lottery is not None and src in self._uplinks:
            for flight in flights:
                call_at(now, self._lottery.priority("uplink", now, src, flight[2]), self._leave_in_turn, flight)
        else:
            self._leave(src, size_bytes, flights)

    def cut_off(self) -> None:
        for node in range(len(self._outgoing)):
            self._note_unsent(node)

    def _note_unsent(self, node: int) -> None:
        for left_s, id in self._outgoing[node].unsent:
            if left_s > self._clock.now:
                to_go_s, transmit_s = left_s - self._clock.now, self._flights.spent[id][1]
                self._flights.unsent_bytes[id] = self._in_flight[id][3].bytes * to_go_s / max(to_go_s, transmit_s)

    def _leave_in_turn(self, flight: Flight) -> None:
        self._leave(flight[1], flight[3].bytes, [flight])
        if not self._in_flight:
            self._flights.emptied.tell()

    def _leave(self, src: int, size_bytes: int, flights: Iterable[Flight]) -> None:
        now, call_at, arrive, lottery = self._clock.now, self._clock.call_at, self._arrive, self._lottery
        outgoing, uplink = self._outgoing[src], self._uplinks.get(src)
        spent, uplink_s = self._flights.spent, 8 * size_bytes / self._network.uplink_bps[src]
        for flight in flights:
            left_s = now if uplink is None else uplink.admit(now, size_bytes)
            if left_s is None:
                self._flights.unsent_bytes[flight[0]] = size_bytes
                self._flights.drop(flight, "queue_full")
                continue
            dst = flight[2]
            link = self._one_link or self._network.links.get((src, dst), self._network.link).at(now)
            link_s = 8 * size_bytes / link.bandwidth_bps
            if link.bandwidth_bps != _INF:
                left_s = outgoing.transmit(dst, left_s, link_s)
            if left_s > now:
                transmit_s = uplink_s + link_s
                spent[flight[0]] = (_queued_s(now, left_s, transmit_s), transmit_s, 0)
                outgoing.hold(now, left_s, flight[0])
            if link.latency_s is not outgoing.latency:
                outgoing.use_latency(link.latency_s)
            lost = link.loss and outgoing.loses(dst, link, size_bytes)
            drawn = lottery and dst in self._downlinks and lottery.priority("downlink", now, src, dst)
            call_at(
                left_s + outgoing.next_latency_s(), drawn or DELIVERY, self._arrive_lost if lost else arrive, flight
            )

    def _arrive_together(self, flights: list[Flight]) -> None:
        for flight in flights:
            self._arrive(flight)

    def _arrive_lost(self, flight: Flight) -> None:
        self._arrive(flight, lost=True)

    def _leave_downlink(self, flight: Flight) -> None:
        self._arrive(flight, through_downlink=True)

    def _arrive(self, flight: Flight, lost: bool = False, through_downlink: bool = False) -> None:
        id, src, dst, message, sent_s, _ = flight
        if id not in self._in_flight:
            return  # Its sender went down before it had left.
        if self._links.can_fail and self._links.failed(src, dst, sent_s):
            self._flights.lose(flight, "link_down")
        elif lost:
            self._flights.lose(flight, "loss")
        elif self._down[dst]:
            self._flights.lose(flight, "receiver_down")
        elif dst not in self._downlinks or through_downlink:
            self._flights.land(flight)
        elif (through_s := self._downlinks[dst].admit(self._clock.now, message.bytes)) is None:
            self._flights.lose(flight, "queue_full")
        else:
            queued_s, transmit_s, _ = self._flights.spent.get(id, (0.0, 0.0, 0))
            downlink_s = 8 * message.bytes / self._network.downlink_bps[dst]
            queued_s += _queued_s(self._clock.now, through_s, downlink_s)
            self._flights.spent[id] = (queued_s, transmit_s + downlink_s, 0)
            self._flights.requeue(flight)
            self._clock.call_at(through_s, DELIVERY, self._leave_downlink, flight)

    def _drop_unsent(self, node: int) -> None:
        """What has not left a node that goes down is lost. What is already on the wire travels on."""
        self._note_unsent(node)
        for left_s, id in self._outgoing[node].unsent:
            if left_s > self._clock.now:
                self._flights.drop(self._in_flight[id], "sender_down")
        self._outgoing[node].clear()
        if node in self._uplinks:
            self._uplinks[node].clear()
