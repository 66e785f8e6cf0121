"""Notes each wait for messages, and the way of the message that ended it or of those that it missed."""

import math
from collections import deque
from collections.abc import Callable, Collection
from operator import itemgetter

import pyarrow as pa

from desim.client.message import EXCHANGES_PER_ROUND, Message
from desim.engine.clock import Clock
from desim.engine.liveness import Liveness
from desim.engine.rounds import Rounds
from desim.trace import waits
from desim.trace.events import NULL
from desim.trace.waits import LOST, UNSENT, pack

Hop = tuple[int, int, int, float, float, float, float]  # Its fate, src, dst, sent_s, arrived_s, queued_s, transmit_s.
Way = tuple[Hop, ...]
_NAN = math.nan
_NO_TIMES = (_NAN,) * 4
_NO_HOP = (NULL, NULL, NULL, *_NO_TIMES)


class Wait:
    """A gather, or receives in one round with no time and no sending between them."""

    __slots__ = ("arrivals", "arrived_s", "awaited", "end_s", "enders", "missed", "round", "stamp", "start_s")

    def __init__(self, round: int, start_s: float, stamp: int | None, awaited: Collection[int]) -> None:
        self.round, self.start_s, self.stamp, self.awaited = round, start_s, stamp, awaited
        self.end_s: float | None = None
        self.arrived_s = -1.0
        self.arrivals: dict[tuple[int, int], Way] = {}  # Of that instant, by sender and stamp.
        self.enders: list[tuple[int, Way]] = []
        self.missed: Collection[int] = ()


class _Miss:
    __slots__ = ("head", "key", "way")

    def __init__(self, head: tuple[int, int, int, float, float, bool], key: tuple[int, int, int], way: Way) -> None:
        self.head, self.key, self.way = head, key, way


class Waits:
    def __init__(
        self, clock: Clock, liveness: Liveness, rounds: Rounds, label: str, sink: Callable[[pa.Table], None] | None
    ) -> None:
        self._clock, self._round_of, self._label, self._sink = clock, rounds.of, label, sink
        self._open: list[Wait | None] = [None] * len(liveness.down)
        self._losses: dict[int, dict[tuple[int, int], Hop]] = {}  # By each node that waits, then sender and stamp.
        self._misses: dict[tuple[int, int, int], _Miss] = {}  # By node, sender and stamp.
        self._held: deque[bytes | _Miss] = deque()
        self._most_held = waits.most_held(len(self._open))
        self._finished, self._gathers = liveness.finished, False
        self._rows, self._count = bytearray(), 0
        liveness.went_down.subscribe(self.close)
        liveness.retired.subscribe(self.close)

    def begin_gather(self, node: int, stamp: int, awaited: Collection[int]) -> None:
        """`awaited` loses each sender after its message has `arrived`."""
        if self._open[node] is not None:
            self.close(node)
        self._open[node], self._gathers = Wait(self._round_of[node], self._clock.now, stamp, awaited), True

    def end_gather(self, node: int, timed_out: bool) -> None:
        if (wait := self._open[node]) is not None:
            wait.end_s = self._clock.now
            if timed_out:
                wait.missed = wait.awaited
            self.close(node)

    def begin_receive(self, node: int, awaited: Collection[int]) -> None:
        wait, now = self._open[node], self._clock.now
        if wait is not None and wait.end_s in (now, None) and wait.round == self._round_of[node]:
            wait.end_s, wait.awaited = None, awaited
        else:
            self.close(node)
            self._open[node] = Wait(self._round_of[node], now, None, awaited)

    def end_receive(self, node: int, message: Message | None, awaited: Collection[int]) -> None:
        if (wait := self._open[node]) is None or wait.end_s not in (self._clock.now, None):
            return
        now = wait.end_s = self._clock.now
        if message is not None or awaited:
            wait.missed = tuple(awaited) if message is None else ()
        if message is not None and (way := wait.arrivals.get((message.src, message.stamp))):
            if wait.enders and wait.enders[0][1][-1][4] < now:
                wait.enders = []
            wait.enders.append((message.src, way))

    def arrived(self, node: int, message: Message, way: Way) -> None:
        src, stamp = message.src, message.stamp
        if self._misses or self._losses.get(node):
            way = self._after_loss(node, src, stamp, way)
            if miss := self._misses.pop((node, src, stamp), None):
                miss.way = way
        if (wait := self._open[node]) is None or wait.end_s is not None:
            return
        if wait.stamp is None:
            if wait.arrived_s < self._clock.now:
                wait.arrived_s, wait.arrivals = self._clock.now, {}
            wait.arrivals[src, stamp] = way
        elif stamp == wait.stamp and src in wait.awaited and wait.start_s < self._clock.now:
            if wait.arrived_s < self._clock.now:
                wait.arrived_s, wait.enders = self._clock.now, []
            wait.enders.append((src, way))

    def lost(self, node: int, message: Message, src: int, dst: int, set_out_s: float) -> None:
        """A message for `node` was lost on the link from `src` to `dst`."""
        hop = (LOST, src, dst, set_out_s, _NAN, _NAN, _NAN)
        if miss := self._misses.get((node, message.src, message.stamp)):
            miss.way = (hop,)
        elif self._gathers and not self._finished[node]:  # The gather that misses it may be rounds away.
            self._losses.setdefault(node, {})[message.src, message.stamp] = hop
        elif (wait := self._open[node]) is not None or node in self._losses or message.round == 1:
            losses = self._losses.setdefault(node, {})
            if wait is not None or len(losses) < len(self._open):  # A node that waits no more never clears them.
                losses[message.src, message.stamp] = hop

    def close(self, node: int) -> None:
        """Write the node's last wait. One that is still under way was cut short, and names no message."""
        if (wait := self._open[node]) is None:
            return
        self._open[node], count = None, self._count
        self._count += 1
        if wait.end_s is None:
            wait.end_s, wait.enders, wait.missed = self._clock.now, [], ()
        head = (count, node, wait.round, wait.start_s, wait.end_s, bool(wait.missed))
        if wait.missed:
            self._hold_misses(node, wait, head)
        elif wait.enders:
            enders = wait.enders if len(wait.enders) == 1 else sorted(wait.enders, key=itemgetter(0))
            sender, way = enders[waits.lot(node, wait.round) % len(enders)]
            for hop in way:
                self._held.append(pack(*head, sender, *hop))
        else:
            self._held.append(pack(*head, NULL, *_NO_HOP))
        if losses := self._losses.setdefault(node, {}):
            past = wait.round * EXCHANGES_PER_ROUND
            self._losses[node] = {key: hop for key, hop in losses.items() if key[1] >= past}
        self._release(self._most_held if self._misses else 0)

    def flush(self) -> None:
        """A wait that the run's end cuts short has missed its senders. The earliest explain the rest, so go first."""
        nodes = range(len(self._open))
        under_way = {node: wait for node in nodes if (wait := self._open[node]) and wait.end_s is None}
        for node, wait in sorted(
            under_way.items(), key=lambda item: (item[1].round, item[1].stamp or 0, item[1].start_s)
        ):
            wait.end_s, wait.enders = self._clock.now, []
            wait.missed = [src for src in wait.awaited if src in nodes] if wait.start_s < wait.end_s else ()
            self.close(node)
        for node in nodes:
            self.close(node)
        self._release(0)
        self._write()

    def _after_loss(self, node: int, src: int, stamp: int, way: Way) -> Way:
        """The time until a second attempt set out goes to the link that lost the first."""
        lost = self._losses.get(node, {}).pop((src, stamp), None)
        return ((*lost[:4], way[0][3], _NAN, _NAN), *way) if lost and lost[3] < way[0][3] else way

    def _hold_misses(self, node: int, wait: Wait, head: tuple[int, int, int, float, float, bool]) -> None:
        stamp, losses = wait.stamp or wait.round * EXCHANGES_PER_ROUND, self._losses.get(node, {})
        senders, now = sorted(wait.missed), self._clock.now
        for src in senders:
            if (theirs := self._open[src]) is not None and not theirs.missed and (theirs.end_s or now) < now:
                self.close(src)  # What it did last explains why it is late, so that row comes first.
        for src in senders:
            miss = _Miss(head, (node, src, stamp), (losses.get((src, stamp)) or (UNSENT, src, node, *_NO_TIMES),))
            self._misses[miss.key] = miss
            self._held.append(miss)

    def _release(self, kept: int) -> None:
        held = self._held
        while len(held) > kept:
            if isinstance(entry := held.popleft(), _Miss):
                self._misses.pop(entry.key, None)
                entry = b"".join(pack(*entry.head, entry.key[1], *hop) for hop in entry.way)
            self._rows += entry
        if len(self._rows) >= waits.PART_BYTES:
            self._write()

    def _write(self) -> None:
        rows = bytes(self._rows)
        self._rows.clear()
        if rows and self._sink is not None:
            waits.write(rows, self._label, self._sink)
