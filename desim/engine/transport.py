"""Carries a message over one link: a send row, an event, and a deliver or drop row."""

import math
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from desim.distributions import Distribution
from desim.engine.clock import DELIVERY
from desim.engine.lines import AccessLine, OutgoingLinks
from desim.engine.message import Message
from desim.network.link import Link
from desim.trace.events import KIND, NULL, PART_BYTES, REASON, pack, pack_details

if TYPE_CHECKING:
    from desim.engine.relay import Hop
    from desim.engine.simulation import Simulation

_SEND, _DELIVER, _DROP = KIND["send"], KIND["deliver"], KIND["drop"]
_LATE, _NAN, _INF = REASON["late"], math.nan, math.inf
_DIRECT = (NULL, NULL, NULL)  # The origin, target and relay columns of a message that is not relayed.

# id, src, dst, message, sent_s, whether it is lost, and its place on a route
Transmission = tuple[int, int, int, Message, float, bool, "Hop | None"]


def _fixed_delay_s(link: Link | None) -> float | None:
    if link is None or link.loss or link.bandwidth_bps != _INF or isinstance(link.latency_s, Distribution):
        return None
    return link.latency_s


@lru_cache(maxsize=256)
def _direct_details(size_bytes: int, age: int) -> bytes:
    return pack_details(size_bytes, age, NULL, *_DIRECT, _NAN)


def _delivery_details(message: Message, age: int, late: bool, hop: "Hop | None") -> bytes:
    why = _LATE if late else NULL
    if hop is not None:
        why = REASON["duplicate"] if hop.is_duplicate else why if hop.is_final and not hop.is_ack else NULL
    return pack_details(message.bytes, max(age, 0), why, *(_DIRECT if hop is None else hop.columns), _NAN)


class Transport:
    """A message passes the sender's uplink, the link and the receiver's downlink, each whole before the next."""

    def __init__(self, simulation: "Simulation") -> None:
        network, seed = simulation.setup.network, simulation.setup.seed
        self._simulation, self._clock, self._log = simulation, simulation.clock, simulation.log
        self._nodes, self._faults = simulation.nodes, simulation.faults
        self._network, self._has_rounds = network, not simulation.setup.algorithm.asynchronous
        self._earliest_age = -simulation.setup.horizon_rounds if self._has_rounds else -_INF
        self._one_link = network.link if isinstance(network.link, Link) and not network.links else None
        self._outgoing = [OutgoingLinks(seed, src) for src in range(network.clients + 1)]
        self._uplinks, self._downlinks = (
            {node: AccessLine(rate, network.queue_messages) for node, rate in enumerate(rates) if rate != _INF}
            for rates in (network.uplink_bps, network.downlink_bps)
        )
        # Where no link loses, queues or varies, the messages of a broadcast share one event.
        self._fixed_delay_s = None if self._uplinks else _fixed_delay_s(self._one_link)
        self._next_id = 0
        self.in_flight: dict[int, Transmission] = {}

    def send(self, src: int, receivers: Iterable[int], message: Message, hop: "Hop | None" = None) -> None:
        rows, in_flight, call_at, arrive = self._log.rows, self.in_flight, self._clock.call_at, self._arrive
        now, outgoing, uplink = self._clock.now, self._outgoing[src], self._uplinks.get(src)
        round, size, one_link, watched = message.round, message.bytes, self._one_link, self._faults.random_outages
        if hop is None:
            details = _direct_details(size, NULL)
        else:
            details = pack_details(size, NULL, REASON["ack"] if hop.is_ack else NULL, *hop.columns, _NAN)
        first_id, fixed_delay_s = self._next_id, self._fixed_delay_s
        for dst in receivers:
            if watched:
                self._faults.watch(src, dst)
            id = self._next_id
            self._next_id = id + 1
            rows += pack(now, _SEND, round, src, src, dst, id, details)
            if fixed_delay_s is not None:
                in_flight[id] = (id, src, dst, message, now, False, hop)
                continue
            left_s = now if uplink is None else uplink.admit(now, size)
            if left_s is None:
                self._drop((id, src, dst, message, now, False, hop), "queue_full")
                continue
            link = one_link or self._network.links.get((src, dst), self._network.link).at(now)
            if link.bandwidth_bps != _INF:
                left_s = outgoing.transmit(dst, left_s, 8 * size / link.bandwidth_bps)
            if left_s > now:
                outgoing.hold(now, left_s, id)
            if link.latency_s is not outgoing.latency:
                outgoing.use_latency(link.latency_s)
            lost = outgoing.loses(dst, link, size) if link.loss else False
            in_flight[id] = (id, src, dst, message, now, lost, hop)
            call_at(left_s + outgoing.next_latency_s(), DELIVERY, arrive, id)
        if fixed_delay_s is not None:
            call_at(now + fixed_delay_s, DELIVERY, self._arrive_together, range(first_id, self._next_id))
        if len(rows) >= PART_BYTES:
            self._log.flush()

    def _arrive_together(self, ids: range) -> None:
        for id in ids:
            self._arrive(id)

    def _arrive(self, id: int, through_downlink: bool = False) -> None:
        transmission = self.in_flight.pop(id, None)
        if transmission is None:
            return  # Its sender went down before it had left.
        _, src, dst, message, sent_s, lost, hop = transmission
        node, round = self._nodes[dst], message.round
        age = node.round - round
        if self._faults.cuts_links and self._faults.link_failed(src, dst, sent_s):
            self._drop(transmission, "link_down")
        elif lost:
            self._drop(transmission, "loss")
        elif node.down:
            self._drop(transmission, "receiver_down")
        elif dst in self._downlinks and not through_downlink:
            self._queue_for(self._downlinks[dst], transmission)
        elif age < self._earliest_age and hop is None and self._simulation.gathers:
            self._drop(transmission, "too_early")
        else:
            late = self._has_rounds and (age > 0 or message.stamp <= node.mailbox.closed_stamp or node.finished)
            if hop is None and not late:
                details = _direct_details(message.bytes, age if age > 0 else 0)
            else:
                details = _delivery_details(message, age, late and not node.mailbox.asks_for(message), hop)
            self._log.rows += pack(self._clock.now, _DELIVER, round, dst, src, dst, id, details)
            node.mailbox.put(message) if hop is None else hop.arrive()
        if not self.in_flight:
            self._simulation.end_if_done()

    def _queue_for(self, downlink: AccessLine, transmission: Transmission) -> None:
        id, _, _, message, *_ = transmission
        through_s = downlink.admit(self._clock.now, message.bytes)
        if through_s is None:
            self._drop(transmission, "queue_full")
        else:
            self.in_flight[id] = transmission
            self._clock.call_at(through_s, DELIVERY, partial(self._arrive, through_downlink=True), id)

    def _drop(self, transmission: Transmission, reason: str) -> None:
        id, src, dst, message, *_, hop = transmission
        columns = _DIRECT if hop is None else hop.columns
        details = pack_details(message.bytes, NULL, REASON[reason], *columns, _NAN)
        self._log.rows += pack(self._clock.now, _DROP, message.round, src, src, dst, id, details)

    def drop_unsent(self, node: int) -> None:
        """What has not left a node that goes down is lost. What is already on the wire travels on."""
        for left_s, id in self._outgoing[node].unsent:
            if left_s > self._clock.now:
                self._drop(self.in_flight.pop(id), "sender_down")
        self._outgoing[node].clear()
        if node in self._uplinks:
            self._uplinks[node].clear()

    def drop_all(self) -> None:
        for transmission in self.in_flight.values():
            self._drop(transmission, "run_ended")
        self.in_flight.clear()
