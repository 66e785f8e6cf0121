"""One direction between two nodes under TCP: its messages in order, and the pace of the first."""

import math
from collections.abc import Callable

from desim.engine.wire.flights import Flight
from desim.engine.wire.sharing import Flow, Line
from desim.network.link import Link
from desim.network.network import Network
from desim.network.tcp import HEADER_BYTES, TCP, Pipe
from desim.network.tcp_stream import Sending, Shortcuts, Stream


class Transfer:
    __slots__ = (
        "alone_s", "arrival_s", "flight", "last_stretch_bytes", "latency_s", "left_s", "rate_bytes", "resent_bytes",
        "unsent_bytes",
    )  # fmt: skip

    def __init__(self, flight: Flight) -> None:
        self.flight = flight
        self.unsent_bytes: float = flight[3].bytes
        self.alone_s = self.resent_bytes = 0.0  # The time that it would have taken with its lines to itself.
        self.rate_bytes = self.last_stretch_bytes = 0.0  # Bytes a second, when it last moved.
        self.latency_s = self.left_s = self.arrival_s = math.nan


class Connection:
    """A stretch is what is planned at once: the rest of the first message, or as much as the link's settings last."""

    __slots__ = (
        "_link", "_network", "_shortcuts", "_streams", "_stuck_at", "_uniform", "bits", "dst", "flow", "idle_since_s",
        "lines", "pipe", "sending", "settings", "src", "stalled", "stretch", "stretch_bytes", "stuck_since_s",
        "travelling", "waiting",
    )  # fmt: skip

    def __init__(
        self,
        network: Network,
        src: int,
        dst: int,
        lines: tuple[Line, ...],
        uniform: Callable[[], float],
        shortcuts: Shortcuts,
    ) -> None:
        self.src, self.dst, self.lines, self._network = src, dst, lines, network
        self._uniform, self._shortcuts = uniform, shortcuts
        self.settings = network.links.get((src, dst), network.link)
        self._link: Link = self.settings.at(0.0)
        self.pipe = network.pipe(src, dst)
        tcp: TCP = self.pipe.tcp
        # Without loss all streams behave alike, and one stands for them.
        distinct = tcp.streams if tcp.streams > 1 and any(link.loss for link in self.settings.all_links()) else 1
        self._streams = [Stream(self.pipe, uniform, shortcuts) for _ in range(distinct)]
        self.waiting: list[Transfer] = []  # Those that have not all left.
        self.travelling: list[Transfer] = []
        self.flow: Flow | None = None
        self.sending: Sending | None = None  # The stretch under way.
        self.stretch = 0  # It counts up whenever one ends, which voids the events set for it.
        self.stretch_bytes = self.bits = self.idle_since_s = 0.0
        self.stalled = ""  # Why, as the reason for a drop.
        self.stuck_since_s = 0.0  # When it last got anything through, as of its last stall.
        self._stuck_at = (-1, 0.0)  # The first message's id and unsent bytes at that time.

    def pipe_at(self, now_s: float) -> Pipe:
        if self.settings is not self._link and (link := self.settings.at(now_s)) is not self._link:
            self._link, self.pipe = link, self._network.pipe(self.src, self.dst, now_s)
        return self.pipe

    def plan(self, now_s: float, within_s: float) -> Sending:
        """Begin a stretch. What it returns holds if no line is shared."""
        pipe, unsent_bytes, streams = self.pipe, self.waiting[0].unsent_bytes, self._streams
        payload_bytes, idle_s = pipe.payload_bytes, now_s - self.idle_since_s
        packets = math.ceil(unsent_bytes / payload_bytes) or 1
        if pipe.tcp.streams == 1:
            streams[0].rest(pipe, idle_s)
            sending = streams[0].send(pipe, packets, within_s)
        else:
            sending = self._send_in_parallel(packets, idle_s, within_s)
        sent, time_s, repair_s, resent, gave_up = sending
        self.stretch_bytes = unsent_bytes if sent == packets else sent * payload_bytes
        self.bits = 8 * (self.stretch_bytes + sent * HEADER_BYTES)
        if sent and pipe.packet_s:  # The last packet may be short.
            time_s -= sent * pipe.packet_s - self.bits / pipe.rate_bps
        if resent and sent:
            self.bits *= 1 + resent / sent
        self.sending = Sending(sent, max(time_s, self.bits / pipe.rate_bps), repair_s, resent, gave_up)
        return self.sending

    def _send_in_parallel(self, packets: int, idle_s: float, within_s: float) -> Sending:
        pipe, count = self.pipe, self.pipe.tcp.streams
        # Each stream may use the whole rate while the others are held up, but together they cannot exceed it.
        start_s = self._streams[0].start_delay_s(pipe, packets / count, count * pipe.packet_s, idle_s)
        parts = []
        for number, stream in enumerate(self._streams):
            stream.rest(pipe, idle_s)
            if share := (packets + count - 1 - number) // count:
                parts.append(stream.send(pipe, share, within_s))
        sent = min(packets, sum(part.packets for part in parts) * (count // len(self._streams)))
        gave_up = any(part.gave_up for part in parts)
        time_s = max(start_s + sent * pipe.packet_s, *(part.time_s for part in parts))
        repair_s = max(time_s, *(part.time_s + part.repair_s for part in parts)) - time_s
        return Sending(sent, time_s, repair_s, sum(part.resent for part in parts), gave_up)

    def start_delay_s(self, now_s: float, share_bps: float) -> float:
        """What slow start will cost the first message, if it gets this share of its lines."""
        pipe = self.pipe
        streams, packet_s = pipe.tcp.streams, pipe.packet_s * max(pipe.rate_bps / share_bps, 1.0)
        packets = self.waiting[0].unsent_bytes / pipe.payload_bytes / streams
        return self._streams[0].start_delay_s(pipe, packets, streams * packet_s, now_s - self.idle_since_s)

    def credit(self, share: float) -> Transfer:
        """End the stretch, of which this share is done."""
        transfer, sending = self.waiting[0], self.sending
        assert sending is not None
        transfer.last_stretch_bytes = share * self.stretch_bytes
        transfer.unsent_bytes -= transfer.last_stretch_bytes
        transfer.alone_s += share * sending.time_s
        transfer.resent_bytes += share * sending.resent * min(self.pipe.payload_bytes, transfer.flight[3].bytes)
        transfer.rate_bytes = self.stretch_bytes / sending.time_s if sending.time_s else math.inf
        self.flow = self.sending = None
        self.stretch += 1
        return transfer

    def stall(self, now_s: float, reason: str) -> None:
        """A link that comes back too briefly to get a byte through does not put off the time-out."""
        self.stalled, first = reason, self.waiting[0]
        self.stretch += 1
        if first.flight[0] != self._stuck_at[0] or first.unsent_bytes <= self._stuck_at[1] - 1:
            self.stuck_since_s, self._stuck_at = now_s, (first.flight[0], first.unsent_bytes)

    def time_out(self) -> None:
        for stream in self._streams:
            stream.time_out()

    def reopen(self) -> list[Transfer]:
        """It starts afresh, without the messages that have not left, which are returned."""
        dropped, self.waiting, self.stalled = self.waiting, [], ""
        self._streams = [Stream(self.pipe, self._uniform, self._shortcuts) for _ in self._streams]
        self.stretch += 1
        return dropped
