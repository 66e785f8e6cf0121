"""Carries a message over one link: a send row, one event, and a deliver or drop row."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from desim.distributions import Distribution
from desim.engine.clock import DELIVERY, Alarm
from desim.engine.lines import AccessLine, OutgoingLinks
from desim.engine.message import Message
from desim.network.link import Link
from desim.trace.events import KIND, NULL, PART_ROWS, REASON, pack

if TYPE_CHECKING:
    from desim.engine.relay import Hop
    from desim.engine.simulation import Simulation

_SEND, _DELIVER, _DROP = KIND["send"], KIND["deliver"], KIND["drop"]
_LATE, _NAN = REASON["late"], math.nan
_DIRECT = (NULL, NULL, NULL)  # The origin, target and relay columns of a message that is not relayed.

# id, src, dst, message, sent_s, when it leaves the sender's uplink, whether it is lost, and its place on a route
Transmission = tuple[int, int, int, Message, float, float, bool, "Hop | None"]


class Transport:
    """A message passes the sender's uplink, the link and the receiver's downlink, each whole before the next."""

    def __init__(self, simulation: "Simulation") -> None:
        network, seed = simulation.setup.network, simulation.setup.seed
        self._simulation, self._clock, self._log = simulation, simulation.clock, simulation.log
        self._nodes, self._faults = simulation.nodes, simulation.faults
        self._network, self._horizon_rounds = network, simulation.setup.horizon_rounds
        self._has_rounds = not simulation.setup.algorithm.asynchronous
        self._one_link = network.link if isinstance(network.link, Link) and not network.links else None
        self._outgoing = [OutgoingLinks(seed, src) for src in range(network.clients + 1)]
        self._uplinks, self._downlinks = (
            [None if math.isinf(rate) else AccessLine(rate, network.queue_messages) for rate in rates]
            for rates in (network.uplink_bps, network.downlink_bps)
        )
        self._next_id = 0
        self.in_flight: dict[int, Transmission] = {}

    def send(self, src: int, receivers: Iterable[int], message: Message, hop: "Hop | None" = None) -> None:
        clock, rows, in_flight, arrive = self._clock, self._log.rows, self.in_flight, self._arrive
        now, outgoing, uplink = clock.now, self._outgoing[src], self._uplinks[src]
        round, size = message.round, message.bytes
        origin, target, relay = _DIRECT if hop is None else hop.columns
        why = REASON["ack"] if hop is not None and hop.is_ack else NULL
        for dst in receivers:
            if self._faults.random_outages:
                self._faults.watch(src, dst)
            id = self._next_id
            self._next_id = id + 1
            rows.append(pack(now, _SEND, round, src, src, dst, id, size, NULL, why, origin, target, relay, _NAN))
            left_s = now if uplink is None else uplink.admit(now, size)
            if left_s is None:
                self._drop((id, src, dst, message, now, now, False, hop), "queue_full")
                continue
            link = self._one_link or self._network.links.get((src, dst), self._network.link).at(now)
            wire_s, latency = left_s, link.latency_s
            if link.bandwidth_bps != math.inf:
                wire_s = outgoing.transmit(dst, left_s, 8 * size / link.bandwidth_bps)
            if not isinstance(latency, float | int):
                latency = (
                    latency.quantile(outgoing.latency_draw()) if isinstance(latency, Distribution) else float(latency)
                )
            lost = outgoing.loses(dst, link, size) if link.loss else False
            in_flight[id] = (id, src, dst, message, now, wire_s, lost, hop)
            Alarm(clock, wire_s + latency, DELIVERY, [arrive], id)
        if len(rows) >= PART_ROWS:
            self._log.flush()

    def _arrive(self, alarm: Alarm) -> None:
        transmission = self.in_flight.pop(alarm._value, None)
        if transmission is None:
            return  # Its sender went down before it had left.
        id, src, dst, message, sent_s, _, lost, _ = transmission
        downlink = self._downlinks[dst]
        if self._faults.cuts_links and self._faults.link_failed(src, dst, sent_s):
            self._drop(transmission, "link_down")
        elif lost:
            self._drop(transmission, "loss")
        elif downlink is None or self._nodes[dst].down:
            self._deliver(transmission)
        elif (through_s := downlink.admit(self._clock.now, message.bytes)) is None:
            self._drop(transmission, "queue_full")
        else:
            self.in_flight[id] = transmission
            Alarm(self._clock, through_s, DELIVERY, [self._leave_downlink], id)
        if not self.in_flight:
            self._simulation.end_if_done()

    def _leave_downlink(self, alarm: Alarm) -> None:
        transmission = self.in_flight.pop(alarm._value)
        _, src, dst, _, sent_s, *_ = transmission
        if self._faults.cuts_links and self._faults.link_failed(src, dst, sent_s):
            self._drop(transmission, "link_down")
        else:
            self._deliver(transmission)
        self._simulation.end_if_done()

    def _deliver(self, transmission: Transmission) -> None:
        id, src, dst, message, _, _, _, hop = transmission
        node, round = self._nodes[dst], message.round
        if node.down:
            return self._drop(transmission, "receiver_down")
        age = node.round - round
        if age < -self._horizon_rounds and hop is None and self._simulation.gathers and self._has_rounds:
            return self._drop(transmission, "too_early")
        late = self._has_rounds and (age > 0 or message.stamp <= node.mailbox.closed_stamp or node.finished)
        why = _LATE if late else NULL
        origin, target, relay = _DIRECT
        if hop is not None:
            origin, target, relay = hop.columns
            why = REASON["duplicate"] if hop.is_duplicate else why if hop.is_final and not hop.is_ack else NULL
        now, age = self._clock.now, age if age > 0 else 0
        self._log.rows.append(
            pack(now, _DELIVER, round, dst, src, dst, id, message.bytes, age, why, origin, target, relay, _NAN)
        )
        if hop is None:
            node.accept(message)
        else:
            hop.arrive()

    def _drop(self, transmission: Transmission, reason: str) -> None:
        id, src, dst, message, *_, hop = transmission
        columns = _DIRECT if hop is None else hop.columns
        head = (self._clock.now, _DROP, message.round, src, src, dst, id, message.bytes, NULL, REASON[reason])
        self._log.rows.append(pack(*head, *columns, _NAN))

    def drop_unsent(self, node: int) -> None:
        """What has not left a node that goes down is lost. What is already on the wire travels on."""
        now = self._clock.now
        for id in [
            id for id, (_, src, _, _, _, left_s, _, _) in self.in_flight.items() if src == node and left_s > now
        ]:
            self._drop(self.in_flight.pop(id), "sender_down")
        self._outgoing[node].clear()
        if (uplink := self._uplinks[node]) is not None:
            uplink.clear()

    def drop_all(self) -> None:
        for transmission in self.in_flight.values():
            self._drop(transmission, "run_ended")
        self.in_flight.clear()
