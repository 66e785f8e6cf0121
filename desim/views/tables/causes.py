"""Follows each wait back to its first cause, in one pass over the waits and with a few entries of memory a node.

Each node carries the recent past of its critical path: the last few stretches, and the last delays. A stretch is a hop
or a node's time between two waits, and a delay is what a stretch took beyond the usual. When a message ends a wait, its
receiver takes over the sender's path. The sender's lateness goes to the delays that the receiver had not suffered too.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

PARTS = ("late_s", "queued_s", "transmit_s", "latency_s", "lost_s")
TOTALS = (*PARTS, "direct_s", "waits", "missed")
ROW = ["wait", "client", "start_s", "end_s", "missed", "sender", "fate", "src", "dst"]
ROW += ["sent_s", "arrived_s", "queued_s", "transmit_s"]
_LATE, _LOST = ((0, 1.0),), ((4, 1.0),)
_DIRECT, _WAITS, _MISSED = range(len(PARTS), len(TOTALS))
_DELAYS, _STRETCHES, _PATHS = 12, 6, 8  # How many are remembered, and one more for each further hop of a relay.
_OLDER_DELAYS, _OUTSIZED = 4, 2  # So many more stay, while they are so many times the largest recent one.
_NOT_YET = -1  # The far end of the link for a node's own time, until a message leaves it.
_ROUNDING = 1e-12

Link = tuple[int, int]
Shares = tuple[tuple[int, float], ...]  # Positions in PARTS, and their shares.
Stretch = tuple[float, Hashable, float, Link, Shares]  # Its seconds, what tells it apart, when it ended, and whose.
Stretches = tuple[Stretch, ...]  # The newest first.


class _Path(NamedTuple):
    """How a node came to `end_s`, the end of a wait. Nothing before `idle_s` has held it up."""

    end_s: float
    idle_s: float
    delays: Stretches
    stretches: Stretches


class Causes:
    def __init__(self, usual_busy_s: float, usual_hop_s: float) -> None:
        self._usual_busy_s, self._usual_hop_s = usual_busy_s, usual_hop_s
        self.totals: defaultdict[Link, list[float]] = defaultdict(lambda: [0.0] * len(TOTALS))
        self._paths: defaultdict[int, deque[_Path]] = defaultdict(lambda: deque([_Path(0, 0, (), ())], _PATHS))

    def follow(self, rows: Iterable[tuple[Any, ...]]) -> None:
        """Rows with the columns of ROW, in the table's order."""
        for (_, node, start_s, end_s, missed), own in groupby(rows, itemgetter(slice(5))):
            ways = [list(hops) for sender, hops in groupby(own, itemgetter(5)) if sender is not None]
            path = self._until(node, start_s, _NOT_YET)
            if end_s > start_s:
                before, path = path, _Path(end_s, end_s, (), ())
                for way in ways:
                    until_s = end_s if missed else way[-1][10]
                    totals = self.totals[way[-1][7:9]]
                    totals[_DIRECT] += (until_s - start_s) / len(ways)
                    totals[_WAITS] += 1
                    totals[_MISSED] += missed
                    taken = self._charge_way(way, start_s, until_s, before, 1 / len(ways))
                    if until_s == end_s:  # Otherwise a timetable held it longer.
                        path = taken
            self._paths[node].append(path)

    def _until(self, node: int, time_s: float, dst: int) -> _Path:
        """A node's path at a time when it was not waiting, as it leaves for `dst`."""
        for since_s, idle_s, delays, stretches in reversed(self._paths[node]):  # noqa: B007
            if since_s <= time_s:
                break
        else:  # It has waited too often since, as for a burst of pieces. Its oldest path still has the earlier delays.
            return _Path(time_s, 0.0, tuple(delay for delay in delays if delay[2] <= time_s), ())
        if dst != _NOT_YET:
            delays, stretches = _leaving(delays, node, dst), _leaving(stretches, node, dst)
        busy = (time_s - since_s, (node, since_s), time_s, (node, dst), _LATE)
        return _Path(time_s, idle_s, *_extended(delays, stretches, busy, self._usual_busy_s))

    def _charge_way(
        self, way: list[tuple[Any, ...]], start_s: float, until_s: float, own: _Path, weight: float
    ) -> _Path:
        sender, _, src, dst, sent_s = way[0][5:10]
        sent_s = until_s if sent_s is None else min(sent_s, until_s)
        _, _, delays, stretches = self._until(sender, sent_s, dst if src == sender else way[-1][8])
        if sent_s > start_s:
            stretches = stretches or ((sent_s - start_s, None, sent_s, (src, dst), _LATE),)
            self._charge_lateness(sent_s - start_s, delays, stretches, own, weight)
        for hop in way:
            fate, src, dst, sent_s, arrived_s, queued_s, transmit_s = hop[6:]
            if fate == "unsent" or sent_s >= (end_s := until_s if arrived_s is None else min(arrived_s, until_s)):
                continue
            shares: Shares = _LOST
            if fate == "delivered":
                queued, transmit = queued_s / (arrived_s - sent_s), transmit_s / (arrived_s - sent_s)
                latency = 1 - queued - transmit
                shares = ((1, queued), (2, transmit), (3, latency if latency > 1e-9 else 0.0))
            stretch = (end_s - sent_s, (src, dst, sent_s), end_s, (src, dst), shares)
            if end_s > start_s:
                self._charge(stretch, (end_s - max(sent_s, start_s)) * weight)
            delays, stretches = _extended(delays, stretches, stretch, self._usual_hop_s, len(way) - 1)
        return _Path(until_s, own.idle_s, delays, stretches)

    def _charge_lateness(
        self, late_s: float, delays: Stretches, stretches: Stretches, own: _Path, weight: float
    ) -> None:
        """To the largest delays first, and what they leave to the stretches just before the message was sent."""
        suffered, used_s = {delay[1] for delay in own.delays}, {}
        for delay in sorted(delays, key=itemgetter(0), reverse=True):
            if delay[1] not in suffered and delay[2] > own.idle_s:
                seconds = used_s[delay[1]] = min(late_s, delay[0])
                self._charge(delay, seconds * weight)
                if not (late_s := late_s - seconds):
                    return
        for stretch in stretches:
            if (seconds := min(late_s, stretch[0] - used_s.get(stretch[1], 0.0))) > 0:
                self._charge(stretch, seconds * weight)
                if not (late_s := late_s - seconds):
                    return
        known_s = sum(stretch[0] for stretch in stretches)
        for stretch in stretches:  # Those that are forgotten were probably much the same.
            self._charge(stretch, late_s * weight * stretch[0] / known_s)

    def _charge(self, stretch: Stretch, seconds: float) -> None:
        if seconds > _ROUNDING * stretch[2]:
            totals = self.totals[stretch[3]]
            for part, share in stretch[4]:
                totals[part] += seconds * share


def _extended(
    delays: Stretches, stretches: Stretches, new: Stretch, usual_s: float, more: int = 0
) -> tuple[Stretches, Stretches]:
    if new[0] <= 0:
        return delays, stretches
    if new[0] - usual_s > _ROUNDING * new[2]:
        recent, older = delays[: _DELAYS + more - 1], delays[_DELAYS + more - 1 :]
        if older:  # Jitter on a long way, such as a ring's, must not push out the delay that matters.
            least_s = _OUTSIZED * max(map(itemgetter(0), recent))
            older = tuple(delay for delay in older if delay[0] > least_s)[:_OLDER_DELAYS]
        delays = ((new[0] - usual_s, *new[1:]), *recent, *older)
    return delays, (new, *stretches[: _STRETCHES + more - 1])


def _leaving(stretches: Stretches, node: int, dst: int) -> Stretches:
    """A node's own time is charged to the link by which it reached the others."""
    if not stretches or stretches[0][3][1] != _NOT_YET:
        return stretches
    return tuple((*each[:3], (node, dst), _LATE) if each[3][1] == _NOT_YET else each for each in stretches)
