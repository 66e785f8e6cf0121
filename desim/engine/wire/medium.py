"""The transport of radios. A message is one transmission for all its receivers, and waits for the air."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from desim.engine.clock import DELIVERY, Clock
from desim.engine.links import Links
from desim.engine.liveness import Liveness
from desim.engine.rounds import Rounds
from desim.engine.wire.air import Air, Claim
from desim.engine.wire.flights import Flight, Flights, shares_of
from desim.engine.wire.lines import OutgoingLinks
from desim.network.link import Link
from desim.network.network import Network


@dataclass
class _Transmission:
    flights: list[Flight]
    links: list[Link]
    size_bytes: int
    duration_s: float
    claim: Claim
    start_s: float = math.inf


class SharedMedium:
    def __init__(
        self,
        network: Network,
        seed: int,
        clock: Clock,
        liveness: Liveness,
        links: Links,
        flights: Flights,
        rounds: Rounds,
    ) -> None:
        self._network, self._clock, self._down, self._links = network, clock, liveness.down, links
        self._flights, self._neighbourhood, self._air = flights, rounds.neighbourhood, Air(clock, seed, self._start)
        self._outgoing = [OutgoingLinks(seed, src) for src in range(network.clients + 1)]
        self._queues: list[deque[_Transmission]] = [deque() for _ in self._outgoing]
        liveness.went_down.subscribe(self._drop_unsent)

    def carry(self, src: int, size_bytes: int, flights: Iterable[Flight]) -> None:
        if not (together := list(flights)):
            return
        network, queue, receivers = self._network, self._queues[src], [flight[2] for flight in together]
        links = [network.links.get((src, dst), network.link).at(self._clock.now) for dst in receivers]
        rate_bps = min(
            network.medium_bps or math.inf,
            network.uplink_bps[src],
            *(link.bandwidth_bps for link in links),
            *(network.downlink_bps[dst] for dst in receivers),
        )
        claim = Claim(src, receivers, self._neighbourhood[src].receivers)
        transmission = _Transmission(together, links, size_bytes, 8 * size_bytes / rate_bps, claim)
        if len(queue) == network.queue_messages:
            return self._drop(transmission, "queue_full")
        queue.append(transmission)
        if len(queue) == 1:
            self._air.claim(claim)

    def cut_off(self) -> None:
        for queue in self._queues:
            for transmission in queue:
                self._note_unsent(transmission)

    def _start(self, claim: Claim) -> None:
        transmission = self._queues[claim.src][0]
        transmission.start_s = self._clock.now
        self._clock.call_at(self._clock.now + transmission.duration_s, DELIVERY, self._end, transmission)

    def _end(self, transmission: _Transmission) -> None:
        if (claim := transmission.claim).withdrawn:
            return
        queue, outgoing = self._queues[claim.src], self._outgoing[claim.src]
        queue.popleft()
        self._air.release(claim)
        if queue:
            self._air.claim(queue[0].claim)
        for flight, link in zip(transmission.flights, transmission.links, strict=True):
            self._flights.spent[flight[0]] = (transmission.start_s - flight[4], transmission.duration_s, 0)
            outgoing.use_latency(link.latency_s)
            lost = bool(link.loss) and outgoing.loses(flight[2], link, transmission.size_bytes)
            self._clock.call_at(self._clock.now + outgoing.next_latency_s(), DELIVERY, self._arrive, (flight, lost))

    def _arrive(self, arrival: tuple[Flight, bool]) -> None:
        flight, lost = arrival
        _, src, dst, _, sent_s, _ = flight
        if self._links.can_fail and self._links.failed(src, dst, sent_s):
            self._flights.lose(flight, "link_down")
        elif lost or self._down[dst]:
            self._flights.lose(flight, "loss" if lost else "receiver_down")
        else:
            self._flights.land(flight)

    def _drop_unsent(self, node: int) -> None:
        queue = self._queues[node]
        while queue and queue[-1].start_s + queue[-1].duration_s > self._clock.now:
            transmission = queue.pop()
            self._air.release(transmission.claim)
            self._drop(transmission, "sender_down")

    def _drop(self, transmission: _Transmission, reason: str) -> None:
        self._note_unsent(transmission)
        for flight in transmission.flights:
            self._flights.drop(flight, reason)

    def _note_unsent(self, transmission: _Transmission) -> None:
        on_air_s, flights = self._clock.now - transmission.start_s, transmission.flights
        unsent = 1 - on_air_s / transmission.duration_s if on_air_s > 0 else 1
        for flight, share_bytes in zip(flights, shares_of(transmission.size_bytes, len(flights)), strict=True):
            self._flights.unsent_bytes[flight[0]] = unsent * share_bytes
