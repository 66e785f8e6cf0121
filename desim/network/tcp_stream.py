"""How long one TCP stream takes over some packets, if it has its pipe to itself.

The window is stepped a round trip at a time, but strides over round trips without loss, and skips the middle of a
transfer that has many losses. So the work is bounded, whatever the size.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

from desim.distributions import Uniform, draws
from desim.network.congestion import STRIDE_GROWTH, Window
from desim.network.packet_loss import PacketLoss
from desim.network.tcp import INITIAL_PACKETS, Pipe

MAX_RETRY_S = 120.0
_MIN_ROUND_TRIP_S = 1e-6
_STRIDE_MEAN = (1 + STRIDE_GROWTH) / 2  # The most that its mean flight can be of its first.
_NORMAL = NormalDist()
_SETTLING_LOSSES = 12  # After so many, a stream has forgotten its first slow start.
_LOSSES_WORTH_SKIPPING, _LOSSES_WORTH_SAMPLING = 2.5, 200
_SAMPLE_BLOCKS, _BLOCK_LOSSES = 60, 20


_Steady = tuple[float, float, float]


class Sending(NamedTuple):
    packets: int  # Those that got through. They are fewer than asked for if time ran out, or the stream gave up.
    time_s: float  # Until the last of them first left.
    repair_s: float  # From then until the losses among the last were made good.
    resent: float
    gave_up: bool


class Shortcuts:
    """The long-run rates of one run's pipes. Each is sampled once stepping through its losses has come to cost more."""

    def __init__(self) -> None:
        self._losses: defaultdict[Pipe, float] = defaultdict(float)
        self._last: tuple[Pipe | None, _Steady | None] = (None, None)  # Comparing is cheaper than hashing.

    def steady_state(self, pipe: Pipe, losses_to_come: float) -> _Steady | None:
        if pipe != self._last[0]:
            self._losses[pipe] += losses_to_come
            if self._losses[pipe] <= _LOSSES_WORTH_SAMPLING:
                return None
            self._last = (pipe, _steady_state(pipe))
        return self._last[1]


class Stream:
    __slots__ = (
        "_ahead", "_cuts", "_last_round_s", "_losses", "_recovery", "_shortcuts", "_unanswered", "_uniform", "window",
    )  # fmt: skip

    def __init__(self, pipe: Pipe, uniform: Callable[[], float], shortcuts: Shortcuts) -> None:
        self.window, self._uniform, self._losses = Window(pipe.tcp.congestion), uniform, PacketLoss(pipe.loss, uniform)
        self._shortcuts = shortcuts
        self._cuts = 0  # The round trips with a loss so far.
        self._unanswered, self._last_round_s = 0, 0.0  # The packets of the last round trip, and how long they took.
        self._recovery = 0.0  # The packets of the round trip after a loss, while the window comes down.
        self._ahead = 0.0  # The first of those, which leave before the loss is noticed.

    def time_out(self) -> None:
        self.window.time_out()
        self._unanswered, self._recovery, self._ahead = 0, 0.0, 0.0

    def rest(self, pipe: Pipe, idle_s: float) -> None:
        """Nothing has left for so long."""
        self._last_round_s += idle_s
        if self._last_round_s >= pipe.round_trip_s:
            window = self.window
            if window.packets < 2 * self._unanswered and window.packets < window.threshold:
                window.packets = min(2 * self._unanswered, window.threshold, pipe.ceiling_packets)
            self._unanswered, self._last_round_s = 0, 0.0
            if idle_s > pipe.retry_s and pipe.tcp.idle_restart:
                window.rest(idle_s / pipe.retry_s)

    def start_delay_s(self, pipe: Pipe, packets: float, packet_s: float, idle_s: float) -> float:
        """How long slow start will leave unused a share that takes `packet_s` for a packet."""
        flight, delay_s, largest = self.window.packets, 0.0, min(self.window.threshold, pipe.ceiling_packets)
        if idle_s > pipe.retry_s and pipe.tcp.idle_restart and flight > INITIAL_PACKETS:
            flight = max(flight * 0.5 ** int(idle_s / pipe.retry_s), INITIAL_PACKETS)
        while flight < packets and flight < largest and flight * packet_s < pipe.round_trip_s:
            delay_s += pipe.round_trip_s - flight * packet_s
            packets, flight = packets - flight, 2 * flight
        return delay_s

    def send(self, pipe: Pipe, packets: int, within_s: float = math.inf) -> Sending:
        """It stops at the end of the round trip in which `within_s` runs out."""
        if self._losses.loss is not pipe.loss and self._losses.loss != pipe.loss:
            self._losses, self._cuts = PacketLoss(pipe.loss, self._uniform), 0
        losses, flight = self._losses, self._unanswered + packets
        if flight <= self.window.packets and flight <= pipe.ceiling_packets and packets <= losses.clear:
            losses.clear -= packets
            self._unanswered, self._recovery = flight, 0.0
            self._last_round_s += packets * pipe.packet_s
            return Sending(packets, packets * pipe.packet_s, 0.0, 0, False)
        # The message goes on with the round trip that the one before it began.
        losses.clear += self._unanswered
        began_s, self._unanswered, self._last_round_s = self._last_round_s, 0, 0.0
        within_s += began_s
        left, time_s, resent, gave_up = self._rounds(pipe, flight, within_s, _SETTLING_LOSSES)
        repair_s = 0.0
        if not gave_up and time_s < within_s and not self._fits(pipe, left):
            left, more_s, more, gave_up = self._finish_long(pipe, left, within_s - time_s)
            time_s, resent = time_s + more_s, resent + more
        if not gave_up and time_s < within_s:
            time_s += left * pipe.packet_s
            repair_s, lost = self._last_round(pipe, left)
            gave_up = repair_s == math.inf
            left, resent = min(lost, left) if gave_up else 0, resent + lost
        sent = max(packets - left, 0)
        return Sending(sent, max(time_s - began_s, sent * pipe.packet_s), repair_s, resent, gave_up)

    def _fits(self, pipe: Pipe, packets: int) -> bool:
        return packets <= min(self._recovery or self.window.packets, pipe.ceiling_packets)

    def _rounds(self, pipe: Pipe, left: int, within_s: float, most_cuts: float) -> tuple[int, float, float, bool]:
        """Plays all round trips but the last: the packets left, the time, the packets resent, and if it gave up.

        Once the stream has had `most_cuts`, it stops at the end of slow start.
        """
        window, losses, ceiling, packet_s = self.window, self._losses, pipe.ceiling_packets, pipe.packet_s
        trip_s, time_s, resent = pipe.round_trip_s + packet_s or _MIN_ROUND_TRIP_S, 0.0, 0
        while time_s < within_s:
            if window.packets > ceiling:
                window.packets = ceiling
            size = self._recovery or window.packets
            flight = int(size if size < ceiling else ceiling)
            if left <= flight:
                break
            round_s = flight * packet_s if flight * packet_s > trip_s else trip_s
            if losses.clear < flight:
                through, lost, wait_s = self._lossy_round(pipe, flight)
                if wait_s == math.inf:
                    return left, time_s, resent, True
                left, time_s, resent = left - through, time_s + (wait_s if wait_s > round_s else round_s), resent + lost
                self._cuts += 1
                if self._cuts >= most_cuts:
                    break
                continue
            if self._recovery:
                self._recovery = self._ahead = 0.0
                window.grow(1, round_s, ceiling)  # A loss holds growth back for only one of its two round trips.
            elif size < window.threshold and size < ceiling:
                window.packets = size + flight if size + flight < window.threshold else window.threshold
            elif self._cuts >= most_cuts:
                break
            else:
                room = (losses.clear if losses.clear < left else left - 1) / flight
                if room * round_s > within_s - time_s:
                    room = (within_s - time_s) / round_s
                if size == ceiling:
                    rounds = int(room) or 1
                else:
                    rounds = window.grow(int(room / _STRIDE_MEAN) or 1, round_s, ceiling)
                flight = int(flight * (rounds + (window.packets / size - 1) * (rounds - 1) / 2))
                round_s = flight * packet_s if flight * packet_s > rounds * trip_s else rounds * trip_s
            losses.clear -= flight
            left, time_s = left - flight, time_s + round_s
        return left, time_s, resent, False

    def _lossy_round(self, pipe: Pipe, flight: int) -> tuple[int, int, float]:
        """The packets that get through, those lost, and the wait if no acknowledgement comes."""
        window, losses, clear = self.window, self._losses, self._losses.clear
        lost, following = losses.send(flight)
        ahead, self._recovery, self._ahead = self._ahead, 0.0, 0.0
        if lost == flight:
            wait_s, probes_lost = self._probe(pipe, flight)
            return 1, lost + probes_lost, wait_s
        if following and not losses.clear:  # The retransmission is lost too.
            losses.send(1)
            wait_s, probes_lost = self._probe(pipe, 1)
            return flight - lost + 1, lost + 1 + probes_lost, wait_s
        if flight - following > ahead:  # Losses among the packets that were ahead belong to the cut already made.
            self._ahead = clear
            if window.packets < window.threshold:
                window.packets, self._ahead = window.packets + clear, 2 * clear
            window.lose()
            self._recovery = max(self._ahead + window.cut * (flight - clear), window.packets)
        return flight - lost, lost, 0.0

    def _last_round(self, pipe: Pipe, flight: int) -> tuple[float, int]:
        """The time to repair its losses, which no new packets help to reveal, and their number."""
        self._unanswered, self._last_round_s = flight, flight * pipe.packet_s
        self._recovery = self._ahead = 0.0
        repair_s, resent, spread_s = 0.0, 0, self._last_round_s
        while self._losses.clear < flight:
            lost, following = self._losses.send(flight)
            if following:
                repair_s += max(pipe.round_trip_s - following * pipe.packet_s, 0.0) + lost * pipe.packet_s
                self.window.lose()
            else:
                wait_s, probes_lost = self._probe(pipe, flight)
                repair_s, resent = repair_s + wait_s + (pipe.round_trip_s if lost > 1 else 0.0), resent + probes_lost
            resent, flight, self._unanswered = resent + lost, lost - (not following), 0
            if repair_s == math.inf:
                break
        else:
            self._losses.clear -= flight
        self._last_round_s = spread_s
        return repair_s, resent

    def _probe(self, pipe: Pipe, flight: int) -> tuple[float, int]:
        """After a flight that ended in a loss: the wait until a probe gets through, or inf, and the probes lost."""
        # Linux probes after two round trips. A lone packet waits for the time-out, as its answer may be delayed.
        wait_s = pipe.retry_s if flight == 1 else min(2 * pipe.round_trip_s, pipe.retry_s)
        self.window.lose()
        retry_s, lost = pipe.retry_s, 0
        while self._losses.send(1)[0]:
            self.window.packets, lost = 1, lost + 1
            wait_s, retry_s = wait_s + retry_s, min(2 * retry_s, MAX_RETRY_S)
            if wait_s > pipe.tcp.timeout_s:
                break
        return wait_s if wait_s <= pipe.tcp.timeout_s else math.inf, lost

    def _finish_long(self, pipe: Pipe, left: int, within_s: float) -> tuple[int, float, float, bool]:
        """As `_rounds`, for a stream that has settled. If many losses are to come, most go by at the long-run rate."""
        time_s, resent, to_come = 0.0, 0.0, left * self._losses.runs_per_packet
        if to_come > _LOSSES_WORTH_SKIPPING and (steady := self._shortcuts.steady_state(pipe, to_come)):
            packet_s, variance_s2, resent_share = steady
            skipped = int(min(left - left / to_come - 1, within_s / packet_s))
            noise_s = math.sqrt(skipped * variance_s2) * _NORMAL.inv_cdf(self._uniform() or 0.5)
            time_s = max(skipped * packet_s + noise_s, skipped * pipe.packet_s, skipped * packet_s / 4)
            left, resent = left - skipped, skipped * resent_share
        left, more_s, more, gave_up = self._rounds(pipe, left, within_s - time_s, math.inf)
        return left, time_s + more_s, resent + more, gave_up


@lru_cache(maxsize=2**14)
def _steady_state(pipe: Pipe) -> _Steady | None:
    """A packet's share of an endless transfer's time, of that time's variance, and of the retransmissions.

    It is None if the stream gives up, or its losses cease. The seed is fixed, as this is a property of the pipe.
    """
    stream, plenty, blocks = Stream(pipe, draws(Uniform(0, 1), 0, "steady state"), Shortcuts()), 2**50, []
    for _ in range(1 + _SAMPLE_BLOCKS):
        left, time_s, resent, gave_up = stream._rounds(pipe, plenty, math.inf, stream._cuts + _BLOCK_LOSSES)
        if gave_up or stream._fits(pipe, left):
            return None
        blocks.append((plenty - left, time_s, resent))
    del blocks[0]
    packets, time_s, resent = map(sum, zip(*blocks, strict=True))
    variance_s2 = sum((block_s - count * time_s / packets) ** 2 for count, block_s, _ in blocks)
    return time_s / packets, variance_s2 / packets, resent / packets
