"""TCP as flows. A message's window gives the time that it would take alone, and sharing a line can only add to that.

On a shared line it stays off for as long as slow start costs it. Then it is a flow, whose cap ends it on time.
"""

import math
from collections.abc import Iterable

from desim.engine.clock import DEADLINE, DELIVERY, FAULT, Clock
from desim.engine.links import Links
from desim.engine.liveness import Liveness
from desim.engine.wire.connection import Connection, Transfer
from desim.engine.wire.flights import Flight, Flights
from desim.engine.wire.lines import OutgoingLinks
from desim.engine.wire.sharing import Line, Sharing
from desim.network.network import Network
from desim.network.tcp import INITIAL_PACKETS
from desim.network.tcp_stream import MAX_RETRY_S, Shortcuts

_INF = math.inf


class TcpFlows:
    def __init__(
        self, network: Network, seed: int, clock: Clock, liveness: Liveness, links: Links, flights: Flights
    ) -> None:
        self._network, self._clock, self._down, self._links = network, clock, liveness.down, links
        self._flights, self._sharing = flights, Sharing(clock, self._end_stretch)
        self._shortcuts = Shortcuts()
        nodes = range(network.clients + 1)
        self._outgoing = [OutgoingLinks(seed, src) for src in nodes]
        self._uplinks, self._downlinks = (
            [() if rate == _INF else (Line(rate),) for rate in rates]
            for rates in (network.uplink_bps, network.downlink_bps)
        )
        self._from: list[dict[int, Connection]] = [{} for _ in nodes]
        self._into: list[list[Connection]] = [[] for _ in nodes]
        self._starting: list[tuple[Connection, int]] = []  # Long messages that set out on a line at this instant.
        self._crashed = [False] * len(nodes)  # Of a node that is down: whether it has lost its connections.
        liveness.went_down.subscribe(self._freeze)
        liveness.crashed.subscribe(self._close)
        links.cut.subscribe(lambda src, dst: self._stall(self._from[src][dst]) if dst in self._from[src] else None)
        links.split.subscribe(self._stall_split)

    def carry(self, src: int, size_bytes: int, flights: Iterable[Flight]) -> None:
        connections = self._from[src]
        for flight in flights:
            dst = flight[2]
            connection = connections.get(dst) or self._open(src, dst)
            if self._down[dst] and self._crashed[dst]:
                self._flights.unsent_bytes[flight[0]] = size_bytes
                self._clock.call_at(self._clock.now + self._latency_s(connection), DELIVERY, self._refuse, flight)
                continue
            connection.waiting.append(Transfer(flight))
            if len(connection.waiting) == 1:
                self._go_on(connection)

    def cut_off(self) -> None:
        for connections in self._from:
            for connection in connections.values():
                if connection.waiting:
                    self._interrupt(connection)
                    self._take_unsent(connection)

    def _take_unsent(self, connection: Connection) -> list[Flight]:
        """Start it afresh, and note how much of each message that it gives up was never put on the wire."""
        transfers = connection.reopen()
        for transfer in transfers:
            self._flights.unsent_bytes[transfer.flight[0]] = max(transfer.unsent_bytes - transfer.resent_bytes, 0)
        return [transfer.flight for transfer in transfers]

    def _open(self, src: int, dst: int) -> Connection:
        lines, network = self._uplinks[src] + self._downlinks[dst], self._network
        connection = Connection(network, src, dst, lines, self._outgoing[src].loss_draw, self._shortcuts)
        self._from[src][dst] = connection
        self._into[dst].append(connection)
        return connection

    def _latency_s(self, connection: Connection) -> float:
        outgoing, latency = self._outgoing[connection.src], connection.settings.at(self._clock.now).latency_s
        if latency is not outgoing.latency:
            outgoing.use_latency(latency)
        return outgoing.next_latency_s()

    def _refuse(self, flight: Flight) -> None:
        self._flights.lose(flight, "receiver_down")

    def _obstacle(self, connection: Connection) -> str | None:
        """Why nothing gets through now, as the reason for a drop."""
        src, dst, now = connection.src, connection.dst, self._clock.now
        if self._links.can_fail and self._links.failed(src, dst, now):
            return "link_down"
        if connection.pipe_at(now).loss == 1:
            return "loss"
        return "sender_down" if self._down[src] else "receiver_down" if self._down[dst] else None

    def _go_on(self, connection: Connection) -> None:
        """Start the next stretch."""
        if self._obstacle(connection):
            self._stall(connection)
        elif connection.lines and connection.waiting[0].unsent_bytes > INITIAL_PACKETS * connection.pipe.payload_bytes:
            if not self._starting:
                self._clock.call_at(self._clock.now, DEADLINE, self._start_together)
            self._starting.append((connection, connection.stretch))
        else:
            self._start(connection, 0.0)

    def _start_together(self, _: None) -> None:
        """Slow start ends sooner at a smaller share, so each needs to know how many others set out with it."""
        starting = [connection for connection, stretch in self._starting if connection.stretch == stretch]
        self._starting = []
        flows: dict[Line, int] = {}
        for connection in starting:
            for line in connection.lines:
                flows[line] = flows.get(line, line.flows) + 1
        for connection in starting:
            first, last = connection.lines[0], connection.lines[-1]
            share_bps = min(first.capacity_bps / flows[first], last.capacity_bps / flows[last])
            self._start(connection, connection.start_delay_s(self._clock.now, share_bps))

    def _start(self, connection: Connection, delay_s: float) -> None:
        now = self._clock.now
        change_s = connection.settings.next_change_s(now)
        within_s = change_s - now
        time_s = connection.plan(now, within_s).time_s
        if within_s < _INF:
            self._clock.call_at(change_s, FAULT, self._link_changed, (connection, connection.stretch))
        if not connection.bits or not time_s:
            return self._end_stretch(connection)
        if delay_s and time_s < within_s:
            delay_s = min(delay_s, time_s - connection.bits / connection.pipe.rate_bps)
            cap_bps = connection.bits / (time_s - delay_s)
            self._clock.call_at(now + delay_s, DELIVERY, self._enter, (connection, connection.stretch, cap_bps))
        else:
            bits = connection.bits
            connection.flow = self._sharing.start(bits, bits / time_s, connection.lines, connection)

    def _enter(self, entry: tuple[Connection, int, float]) -> None:
        connection, stretch, cap_bps = entry
        if connection.stretch == stretch:
            connection.flow = self._sharing.start(connection.bits, cap_bps, connection.lines, connection)

    def _link_changed(self, entry: tuple[Connection, int]) -> None:
        connection, stretch = entry
        if connection.stretch == stretch:
            if self._obstacle(connection):
                return self._stall(connection)
            self._interrupt(connection)
            self._go_on(connection)

    def _interrupt(self, connection: Connection) -> float:
        """End the stretch where it stands. Returns the bytes that it has sent."""
        if connection.sending is None:
            connection.stretch += 1
            return 0.0
        done = 0.0 if connection.flow is None else max(1 - self._sharing.stop(connection.flow) / connection.bits, 0.0)
        connection.credit(done)
        connection.idle_since_s = self._clock.now
        return done * connection.stretch_bytes

    def _end_stretch(self, connection: Connection) -> None:
        now, sending = self._clock.now, connection.sending
        assert sending is not None
        transfer, connection.idle_since_s = connection.credit(1.0), now
        if sending.gave_up:
            connection.stall(now, "loss")  # Nothing gets through before the time-out, unless the link changes.
            return self._probe_later(connection, connection.settings.next_change_s(now) - now)
        if not transfer.unsent_bytes:
            travelling = connection.travelling
            transfer.alone_s += sending.repair_s
            transfer.left_s, transfer.latency_s = now + sending.repair_s, self._latency_s(connection)
            transfer.arrival_s = transfer.left_s + transfer.latency_s
            if travelling and travelling[-1].arrival_s > transfer.arrival_s:
                transfer.arrival_s = travelling[-1].arrival_s
            travelling.append(connection.waiting.pop(0))
            self._clock.call_at(transfer.arrival_s, DELIVERY, self._arrive, connection)
        if connection.waiting:
            self._clock.call_at(now, DELIVERY, self._go_on_if_due, (connection, connection.stretch))

    def _go_on_if_due(self, entry: tuple[Connection, int]) -> None:
        if entry[0].stretch == entry[1]:
            self._go_on(entry[0])

    def _arrive(self, connection: Connection) -> None:
        now, travelling = self._clock.now, connection.travelling
        if not travelling or travelling[0].arrival_s != now:
            return  # It was caught by a fault on its way.
        transfer = travelling.pop(0)
        flight, alone_s = transfer.flight, max(transfer.alone_s, 0.0)
        queued_s = now - flight[4] - alone_s - transfer.latency_s
        if queued_s < 1e-12 * now:  # Rounding.
            queued_s = 0.0
        if queued_s or alone_s:
            self._flights.spent[flight[0]] = (queued_s, alone_s, round(transfer.resent_bytes))
        self._flights.land(flight)

    def _stall(self, connection: Connection, *, keep_travelling: bool = False) -> None:
        """What is on the wire is lost, and the sender probes at doubling intervals until it gets through."""
        now, waiting, travelling = self._clock.now, connection.waiting, connection.travelling
        if waiting and not connection.stalled and (sent_bytes := self._interrupt(connection)) and not keep_travelling:
            _take_back(waiting[0], connection.pipe.round_trip_s / 2, sent_bytes)
        while travelling and not (keep_travelling and all(sent.left_s <= now for sent in travelling)):
            waiting.insert(0, transfer := travelling.pop())
            transfer.alone_s -= max(transfer.left_s - now, 0.0)  # A repair that is cut short.
            _take_back(transfer, transfer.arrival_s - now, transfer.last_stretch_bytes)
        if not waiting or connection.stalled:
            return
        connection.stall(now, self._obstacle(connection) or "link_down")
        self._probe_later(connection, connection.pipe.retry_s)

    def _probe_later(self, connection: Connection, wait_s: float) -> None:
        now = self._clock.now
        due_s = max(now, min(now + wait_s, connection.stuck_since_s + connection.pipe.tcp.timeout_s))
        self._clock.call_at(due_s, DELIVERY, self._probe, (connection, connection.stretch, wait_s))

    def _probe(self, entry: tuple[Connection, int, float]) -> None:
        connection, stretch, wait_s = entry
        if connection.stretch != stretch:
            return
        obstacle = self._obstacle(connection)
        if self._clock.now >= connection.stuck_since_s + connection.pipe.tcp.timeout_s:
            reason = obstacle or connection.stalled
            for flight in self._take_unsent(connection):
                self._flights.lose(flight, reason)
        elif obstacle:
            self._probe_later(connection, min(2 * wait_s, MAX_RETRY_S))
        else:
            connection.stalled = ""
            connection.time_out()
            self._go_on(connection)

    def _stall_split(self) -> None:
        for connections in self._from:
            for connection in connections.values():
                if (connection.waiting or connection.travelling) and self._obstacle(connection) == "link_down":
                    self._stall(connection)

    def _freeze(self, node: int) -> None:
        self._crashed[node] = False
        for connection in self._from[node].values():
            self._stall(connection, keep_travelling=True)
        for connection in self._into[node]:
            self._stall(connection)

    def _close(self, node: int) -> None:
        """A crash, which has frozen them already, ends a node's connections. What has left it travels on."""
        self._crashed[node] = True
        for connections, reason in ((self._from[node].values(), "sender_down"), (self._into[node], "receiver_down")):
            for connection in connections:
                for flight in self._take_unsent(connection):
                    self._flights.drop(flight, reason)


def _take_back(transfer: Transfer, wire_s: float, most_bytes: float) -> None:
    """What it put on the wire in so long must be sent again."""
    lost_bytes = min(most_bytes, max(transfer.rate_bytes * wire_s, 1.0)) if wire_s else min(most_bytes, 1.0)
    transfer.unsent_bytes += lost_bytes
    transfer.resent_bytes += lost_bytes
