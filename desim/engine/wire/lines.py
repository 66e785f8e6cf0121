"""What a node's messages share on their way out and in."""

import math
from collections import deque
from collections.abc import Callable

from desim.distributions import Quantity, Uniform, draws
from desim.engine.clock import DEADLINE
from desim.network.link import GilbertElliott, Link
from desim.network.packet_loss import MOST_PACKETS_DRAWN, outcome_bounds

_UNIFORM = Uniform(0, 1)


class AccessLine:
    """An uplink or a downlink: a first-in, first-out queue in front of one transmitter."""

    def __init__(self, rate_bps: float, capacity: int | None) -> None:
        self._rate_bps, self._capacity = rate_bps, capacity or math.inf
        self._ends_s: deque[float] = deque()

    def admit(self, now_s: float, size_bytes: int) -> float | None:
        """When the message will be through, or None if the line holds all it can, counting the one being sent."""
        while self._ends_s and self._ends_s[0] <= now_s:
            self._ends_s.popleft()
        if len(self._ends_s) >= self._capacity:
            return None
        self._ends_s.append((self._ends_s[-1] if self._ends_s else now_s) + 8 * size_bytes / self._rate_bps)
        return self._ends_s[-1]

    def clear(self) -> None:
        self._ends_s.clear()


class Lottery:
    """Orders the messages that reach a bounded line at one instant. By number, the same links would always lose."""

    def __init__(self, seed: int) -> None:
        self._draw = draws(_UNIFORM, seed, "queue")
        self._sent_s = 0.0
        self._drawn: dict[tuple[str, int, int], float] = {}

    def priority(self, line: str, sent_s: float, src: int, dst: int) -> float:
        """For the clock, after all else of the instant. What is sent together over one link keeps its order."""
        if sent_s != self._sent_s:
            self._sent_s, self._drawn = sent_s, {}
        return self._drawn.setdefault((line, src, dst), DEADLINE + 0.25 + self._draw() / 2)


class OutgoingLinks:
    """The random draws and the state of the links that leave one node."""

    def __init__(self, seed: int, src: int) -> None:
        self._seed, self._src = seed, src
        self.loss_draw = draws(_UNIFORM, seed, "loss", src)
        self.latency: Quantity = 0.0  # That of the link used last, which `next_latency_s` draws from.
        self.next_latency_s = draws(self.latency, seed, "latency", src)
        self._latencies: dict[int, Callable[[], float]] = {}
        self._in_bad_state: dict[int, bool] = {}
        self._free_s: dict[int, float] = {}
        self._all_free_s = 0.0
        self.unsent: deque[tuple[float, int]] = deque()  # When each message will have left the node, and its id.

    def use_latency(self, latency: Quantity) -> None:
        """Each of a node's latency settings has a stream of its own, numbered in order of first use."""
        if id(latency) not in self._latencies:
            place = (self._src, len(self._latencies)) if self._latencies else (self._src,)
            self._latencies[id(latency)] = draws(latency, self._seed, "latency", *place)
        self.latency, self.next_latency_s = latency, self._latencies[id(latency)]

    def transmit(self, dst: int, ready_s: float, duration_s: float) -> float:
        """When a message is on the wire, after those ahead of it on this link."""
        if ready_s >= self._all_free_s:
            self._free_s.clear()
        end_s = self._free_s[dst] = max(ready_s, self._free_s.get(dst, 0.0)) + duration_s
        if end_s > self._all_free_s:
            self._all_free_s = end_s
        return end_s

    def hold(self, now_s: float, left_s: float, id: int) -> None:
        while self.unsent and self.unsent[0][0] <= now_s:
            self.unsent.popleft()
        self.unsent.append((left_s, id))

    def clear(self) -> None:
        self._free_s.clear()
        self.unsent.clear()

    def loses(self, dst: int, link: Link, size_bytes: int) -> bool:
        loss = link.loss
        packets = 1 if link.packet_bytes is None else max(1, math.ceil(size_bytes / link.packet_bytes))
        if not isinstance(loss, GilbertElliott):
            return self.loss_draw() >= (1 - loss) ** packets
        bad = self._in_bad_state[dst] if dst in self._in_bad_state else self.loss_draw() < loss.bad_share
        if packets > MOST_PACKETS_DRAWN:
            return self._loses_any(dst, loss, bad, packets)
        survival = 1.0
        for _ in range(packets):
            bad = self.loss_draw() >= loss.p_good if bad else self.loss_draw() < loss.p_bad
            survival *= 1 - (loss.loss_bad if bad else loss.loss_good)
        self._in_bad_state[dst] = bad
        return self.loss_draw() >= survival

    def _loses_any(self, dst: int, loss: GilbertElliott, bad: bool, packets: int) -> bool:
        outcome = int((outcome_bounds(loss, bad, packets) <= self.loss_draw()).sum())
        self._in_bad_state[dst] = outcome % 2 == 1
        return outcome >= 2
