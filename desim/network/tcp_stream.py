"""How long one TCP stream takes over some packets, if it has its pipe to itself.

The window is stepped a round trip at a time, but strides over round trips without loss, and skips the middle of a
transfer that has many losses. So the work is bounded, whatever the size.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

from desim.distributions import Uniform, draws
from desim.network.congestion import Window
from desim.network.packet_loss import PacketLoss
from desim.network.tcp import INITIAL_PACKETS, Pipe

MAX_RETRY_S = 120.0
_MIN_BUFFER_S = 0.05  # The narrowest stage buffers one round trip, or this much.
_BUFFER_USED = 0.7
_MIN_ROUND_TRIP_S = 1e-6
_STRIDE_GROWTH = 1.25  # A stride takes the window's growth to be straight, so it allows only this much.
_LOSSES_STEPPED, _LOSSES_WORTH_SKIPPING = 12, 30
_SAMPLE_BLOCKS, _BLOCK_LOSSES = 60, 20


class Sending(NamedTuple):
    packets: int  # Those that got through. They are fewer than asked for if time ran out, or the stream gave up.
    time_s: float  # Until the last of them first left.
    repair_s: float  # From then until the losses among the last were made good.
    resent: float
    gave_up: bool


class Stream:
    __slots__ = ("_ahead", "_last_round_s", "_losses", "_recovery", "_unanswered", "_uniform", "window")

    def __init__(self, pipe: Pipe, uniform: Callable[[], float]) -> None:
        self.window, self._uniform, self._losses = Window(pipe.tcp.congestion), uniform, PacketLoss(pipe.loss, uniform)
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
                window.packets = min(2 * self._unanswered, window.threshold, _ceiling(pipe))
            self._unanswered, self._last_round_s = 0, 0.0
            if idle_s > pipe.retry_s and pipe.tcp.idle_restart:
                window.rest(idle_s / pipe.retry_s)

    def start_delay_s(self, pipe: Pipe, packets: float, packet_s: float, idle_s: float) -> float:
        """How long slow start will leave unused a share that takes `packet_s` for a packet."""
        flight, delay_s, largest = self.window.packets, 0.0, min(self.window.threshold, pipe.window_packets)
        if idle_s > pipe.retry_s and pipe.tcp.idle_restart and flight > INITIAL_PACKETS:
            flight = max(flight * 0.5 ** int(idle_s / pipe.retry_s), INITIAL_PACKETS)
        while flight < packets and flight < largest and flight * packet_s < pipe.round_trip_s:
            delay_s += pipe.round_trip_s - flight * packet_s
            packets, flight = packets - flight, 2 * flight
        return delay_s

    def send(self, pipe: Pipe, packets: int, within_s: float = math.inf) -> Sending:
        """It stops at the end of the round trip in which `within_s` runs out."""
        if self._losses.loss is not pipe.loss and self._losses.loss != pipe.loss:
            self._losses = PacketLoss(pipe.loss, self._uniform)
        losses, flight = self._losses, self._unanswered + packets
        if flight <= self.window.packets and flight <= pipe.window_packets and packets <= losses.clear:
            losses.clear -= packets
            self._unanswered, self._recovery = flight, 0.0
            self._last_round_s += packets * pipe.packet_s
            return Sending(packets, packets * pipe.packet_s, 0.0, 0, False)
        # The message goes on with the round trip that the one before it began.
        losses.clear += self._unanswered
        began_s, self._unanswered, self._last_round_s = self._last_round_s, 0, 0.0
        within_s += began_s
        left, time_s, resent, gave_up = self._rounds(pipe, flight, within_s, _LOSSES_STEPPED)
        repair_s = 0.0
        if not gave_up and time_s < within_s and not self._fits(pipe, left):
            left, time_s, resent, gave_up = self._finish_long(pipe, flight, left, time_s, resent, within_s)
        if not gave_up and time_s < within_s:
            time_s += left * pipe.packet_s
            repair_s, lost = self._last_round(pipe, left)
            gave_up = repair_s == math.inf
            left, resent = min(lost, left) if gave_up else 0, resent + lost
        sent = max(packets - left, 0)
        return Sending(sent, max(time_s - began_s, sent * pipe.packet_s), repair_s, resent, gave_up)

    def _fits(self, pipe: Pipe, packets: int) -> bool:
        return packets <= min(self._recovery or self.window.packets, pipe.window_packets)

    def _rounds(self, pipe: Pipe, left: int, within_s: float, most_losses: float) -> tuple[int, float, float, bool]:
        """Plays all round trips but the last: the packets left, the time, the packets resent, and if it gave up."""
        window, losses, ceiling = self.window, self._losses, _ceiling(pipe)
        trip_s, packet_s = max(pipe.round_trip_s, _MIN_ROUND_TRIP_S), pipe.packet_s
        time_s, resent = 0.0, 0
        while time_s < within_s and most_losses > 0:
            if window.packets > ceiling:
                window.packets = ceiling
            flight = int(min(self._recovery or window.packets, pipe.window_packets))
            if left <= flight:
                break
            round_s = flight * packet_s if flight * packet_s > trip_s else trip_s
            if losses.clear < flight:
                most_losses -= 1
                lost, wait_s = self._lossy_round(pipe, flight)
                if wait_s == math.inf:
                    return left, time_s, resent, True
                left -= max(flight - lost, 1)  # If none of them got through, a probe did.
                time_s, resent = time_s + max(round_s, wait_s), resent + lost
                continue
            if self._recovery:
                self._recovery = self._ahead = 0.0
            elif window.packets < window.threshold and window.packets < ceiling:
                window.packets = min(window.packets + flight, window.threshold)
            else:
                room = min(losses.clear, left - 1, (within_s - time_s) / round_s * flight)
                if window.packets == ceiling:
                    rounds, mean = int(room / flight) or 1, float(flight)
                else:
                    rounds, mean = self._stride(flight, room, round_s, ceiling)
                flight, round_s = int(rounds * mean), rounds * max(trip_s, mean * packet_s)
            losses.clear -= flight
            left, time_s = left - flight, time_s + round_s
        return left, time_s, resent, False

    def _stride(self, flight: int, room: float, round_s: float, ceiling: float) -> tuple[int, float]:
        """Grows the window over round trips that hold at most `room` packets: their number, and their mean flight."""
        window = self.window
        before, rounds = window.packets, int(room / (_STRIDE_GROWTH * flight)) or 1
        while (after := window.after(rounds, round_s)) > min(_STRIDE_GROWTH * before, ceiling) and rounds > 1:
            rounds = rounds // 4 or 1
        after = min(after, 1.5 * before, ceiling)
        window.advance(after, rounds, round_s)
        return rounds, flight * (1 + (after / before - 1) * (rounds - 1) / (2 * rounds))

    def _lossy_round(self, pipe: Pipe, flight: int) -> tuple[int, float]:
        """The packets lost, and the wait if no acknowledgement comes."""
        window, clear = self.window, self._losses.clear
        lost, following = self._losses.send(flight)
        ahead, self._recovery, self._ahead = self._ahead, 0.0, 0.0
        if lost == flight:
            wait_s, probes_lost = self._probe(pipe, flight)
            return lost + probes_lost, wait_s
        if flight - following > ahead:  # Losses among the packets that were ahead belong to the cut already made.
            self._ahead = clear
            if window.packets < window.threshold:
                window.packets, self._ahead = window.packets + clear, 2 * clear
            window.lose()
            self._recovery = max(self._ahead + window.cut * (flight - clear), window.packets)
        return lost, 0.0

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

    def _finish_long(
        self, pipe: Pipe, packets: int, left: int, time_s: float, resent: float, within_s: float
    ) -> tuple[int, float, float, bool]:
        """As `_rounds`, once the first losses are past. If many are to come, most go by at the long-run rate."""
        between_losses = (packets - left) / _LOSSES_STEPPED
        if left > _LOSSES_WORTH_SKIPPING * between_losses and (steady := _steady_state(pipe)):
            packet_s, variance_s2, resent_share = steady
            skipped = int(min(left - 2 * between_losses - 1, (within_s - time_s) / packet_s))
            noise_s = math.sqrt(skipped * variance_s2) * NormalDist().inv_cdf(self._uniform() or 0.5)
            time_s += max(skipped * packet_s + noise_s, skipped * pipe.packet_s)
            left, resent = left - skipped, resent + skipped * resent_share
        left, more_s, more, gave_up = self._rounds(pipe, left, within_s - time_s, math.inf)
        return left, time_s + more_s, resent + more, gave_up


def _ceiling(pipe: Pipe) -> float:
    """The largest window: the receiver's, or what the way and its buffer hold."""
    if not pipe.packet_s:
        return pipe.window_packets
    held_s = pipe.round_trip_s + _BUFFER_USED * max(pipe.round_trip_s, _MIN_BUFFER_S)
    return min(max(held_s / pipe.packet_s, 4.0), pipe.window_packets)


@lru_cache(maxsize=2**14)
def _steady_state(pipe: Pipe) -> tuple[float, float, float] | None:
    """A packet's share of an endless transfer's time, of that time's variance, and of the retransmissions.

    It is None if the stream gives up, or its losses cease. The seed is fixed, as this is a property of the pipe.
    """
    stream, plenty, blocks = Stream(pipe, draws(Uniform(0, 1), 0, "steady state")), 2**50, []
    for _ in range(1 + _SAMPLE_BLOCKS):
        left, time_s, resent, gave_up = stream._rounds(pipe, plenty, math.inf, _BLOCK_LOSSES)
        if gave_up or stream._fits(pipe, left):
            return None
        blocks.append((plenty - left, time_s, resent))
    del blocks[0]
    packets, time_s, resent = map(sum, zip(*blocks, strict=True))
    variance_s2 = sum((block_s - count * time_s / packets) ** 2 for count, block_s, _ in blocks)
    return time_s / packets, variance_s2 / packets, resent / packets
