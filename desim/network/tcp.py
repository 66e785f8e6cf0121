"""The settings of TCP, and what a link looks like to it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from desim import checks
from desim.distributions import Distribution
from desim.errors import SettingError
from desim.network.link import GilbertElliott, Link

PAYLOAD_BYTES, HEADER_BYTES = 1448, 52  # An Ethernet packet, with the headers of IPv4 and of TCP with timestamps.
INITIAL_PACKETS = 10  # RFC 6928.
_MIN_TIMEOUT_S = 0.2  # Linux adds this to the round trip.
_MIN_BUFFER_S = 0.05  # The narrowest stage buffers one round trip, or this much.
_BUFFER_USED = 0.7  # On average, as a window that fills it is cut and grows again.
_MAX_STREAMS = 256


@dataclass(frozen=True)
class TCP:
    """Messages travel over TCP connections, which are open from the start and deliver in order.

    A link's `loss` then strikes packets, and slows a message without losing it. Connections share uplinks and
    downlinks fairly, and a message moves at the rate of its narrowest stage.

    Args:
        congestion: "cubic" or "reno".
        window_bytes: The most that a stream may have in flight. By default there is no limit.
        streams: How many parallel streams each message is split among.
        idle_restart: Whether the window shrinks while a connection is idle, as it does on Linux by default.
        timeout_s: A connection that makes no progress for this long drops its messages.
    """

    congestion: str = "cubic"
    window_bytes: float | None = None
    streams: int = 1
    idle_restart: bool = True
    timeout_s: float = 60.0

    def __post_init__(self) -> None:
        checks.choice("congestion", self.congestion, ("cubic", "reno"))
        window_bytes = self.window_bytes
        if window_bytes is not None and checks.positive("window_bytes", window_bytes, allow_inf=True) < PAYLOAD_BYTES:
            raise SettingError(f"window_bytes must hold a packet of {PAYLOAD_BYTES:,} bytes, but is {window_bytes!r}")
        if checks.count("streams", self.streams) > _MAX_STREAMS:
            raise SettingError(f"streams must be at most {_MAX_STREAMS}, not {self.streams}")
        checks.instance("idle_restart", self.idle_restart, bool, "True or False")
        checks.positive("timeout_s", self.timeout_s)

    def pipe(self, link: Link, back: Link, line_bps: float) -> "Pipe":
        """`back` carries the acknowledgements, and `line_bps` is the narrower of the uplink and the downlink."""
        payload_bytes, rate_bps = link.packet_bytes or PAYLOAD_BYTES, min(link.bandwidth_bps, line_bps)
        window_packets = max((self.window_bytes or math.inf) / payload_bytes, 1.0)
        packet_s = 8 * (payload_bytes + HEADER_BYTES) / rate_bps
        round_trip_s = _median_latency_s(link) + _median_latency_s(back)
        held_s = round_trip_s + _BUFFER_USED * max(round_trip_s, _MIN_BUFFER_S)
        return Pipe(
            self,
            round_trip_s,
            round_trip_s + _MIN_TIMEOUT_S,
            payload_bytes,
            rate_bps,
            packet_s,
            min(window_packets, max(held_s / packet_s, INITIAL_PACKETS) if packet_s else math.inf),
            link.loss,
        )


class Pipe(NamedTuple):
    """The way between two nodes, for a connection that has it to itself."""

    tcp: TCP
    round_trip_s: float
    retry_s: float  # The retransmission time-out, before any doubling.
    payload_bytes: int
    rate_bps: float
    packet_s: float  # The time that a full packet takes at the narrowest stage.
    ceiling_packets: float  # The largest window: the receiver's, or what the way and its buffer hold.
    loss: float | GilbertElliott

    def slow_time_s(self, size_bytes: float) -> float:
        """A time that few messages of this size exceed, from closed forms and without the last packet's latency."""
        loss, trip_s, streams = self.loss, self.round_trip_s, self.tcp.streams
        repeated = loss  # The chance that a retransmission is lost too.
        if isinstance(loss, GilbertElliott):
            share = loss.bad_share
            repeated = max((1 - loss.p_good) * loss.loss_bad if share else 0.0, loss.loss_good)
            loss = share * loss.loss_bad + (1 - share) * loss.loss_good
        assert not isinstance(repeated, GilbertElliott)
        packets = math.ceil(size_bytes / self.payload_bytes / streams)
        start_s = trip_s * math.floor(math.log2(1 + packets / INITIAL_PACKETS))
        packet_s = max(streams * self.packet_s, trip_s / self.ceiling_packets)
        if not 0 < loss < 1:  # Nothing is worth waiting for over a dead link.
            return start_s + packets * packet_s
        # Reno's rate under loss, with time-outs (Padhye et al., 1998). CUBIC is no slower.
        timeouts = min(1, 3 * math.sqrt(3 * loss / 8)) * loss * (1 + 32 * loss**2)
        packet_s = max(packet_s / (1 - loss), trip_s * math.sqrt(2 * loss / 3) + self.retry_s * timeouts)
        stall_s, wait_s, chance = 0.0, self.retry_s, min(1, loss * packets * streams)
        while chance > 0.001 and stall_s < self.tcp.timeout_s:
            stall_s, wait_s, chance = stall_s + wait_s, 2 * wait_s, chance * repeated
        return start_s + packets * packet_s + min(stall_s, self.tcp.timeout_s)


def _median_latency_s(link: Link) -> float:
    return float(link.latency_s.quantile(0.5)) if isinstance(link.latency_s, Distribution) else link.latency_s
