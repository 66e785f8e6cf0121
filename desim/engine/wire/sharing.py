"""Shares lines among flows, max-min fairly.

A flow is held back by its own cap, or by one line: its home. A line gives its members all the same rate, its level,
out of what its guests leave. It adopts a guest that is faster than that, and lets a member go whose cap is lower. A
change therefore spreads only as far as it matters. Members advance on one counter, so a new level costs nothing each.
"""

import itertools
import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable
from typing import Any

from desim.engine.clock import DEADLINE, DELIVERY, Clock

_TOLERANCE = 0.01  # A line tells the others of its level once that has moved by this share.
_ROUNDING = 1 + 1e-9


class Flow:
    __slots__ = ("bits", "cap_bps", "due_s", "home", "id", "lines", "owner", "shared", "told_bps")

    def __init__(self, id: int, bits: float, cap_bps: float, lines: "tuple[Line, ...]", owner: Any) -> None:
        self.id, self.cap_bps, self.lines, self.owner = id, cap_bps, lines, owner
        self.shared: list[Line] = []  # Those of its lines on which it has met another flow.
        self.home: Line | None = None
        self.bits = bits  # With a home, the count of `served_bits` at which it ends.
        self.due_s = math.nan  # Without one, when it ends.
        self.told_bps = cap_bps  # Its rate, as the lines know it on which it is a guest.


class Line:
    def __init__(self, capacity_bps: float) -> None:
        self.capacity_bps = capacity_bps
        self.flows = 0
        self.lone: Flow | None = None  # A flow alone needs no books, since its cap is within the capacity.
        self.guests: list[tuple[float, int, Flow]] = []  # Sorted by rate.
        self.members: list[tuple[float, int, Flow]] = []  # By cap.
        self.ending: list[tuple[float, int, Flow]] = []  # The members again, by their end.
        self.visitors: dict[Flow, Line] = {}  # The members that are guests on another line.
        self.guests_bps = self.level_bps = self.told_bps = 0.0
        self.served_bits = self.served_s = 0.0  # What a member has been given, until when.
        self.due_s = math.inf
        self.unsettled = False


class Sharing:
    """`on_end` is told the owner of a flow whose last bit has gone."""

    def __init__(self, clock: Clock, on_end: Callable[[Any], None]) -> None:
        self._clock, self._on_end = clock, on_end
        self._ids = itertools.count()
        self._unsettled: deque[Line] = deque()
        self._new: list[Flow] = []
        self._settling = False

    def start(self, bits: float, cap_bps: float, lines: tuple[Line, ...], owner: Any) -> Flow:
        flow = Flow(next(self._ids), bits, cap_bps, lines, owner)
        for line in lines:
            line.flows += 1
            if line.flows == 1:
                line.lone = flow
                continue
            if (lone := line.lone) is not None:
                line.lone = None
                self._join(lone, line)
            self._join(flow, line)
        flow.due_s = self._clock.now + bits / cap_bps
        if lines:  # Most are adopted at once, and then need no event of their own.
            self._new.append(flow)
            self._settle_soon()
        else:
            self._clock.call_at(flow.due_s, DELIVERY, self._flow_due, flow)
        return flow

    def stop(self, flow: Flow) -> float:
        """Returns the bits that it had left."""
        bits, home = self._take_out(flow), flow.home
        for line in flow.lines:
            line.flows -= 1
            if line.lone is flow:
                line.lone = None
                continue
            if line is not home:
                _remove_guest(line, flow)
            if line.members:
                self._unsettle(line)
        flow.due_s, flow.home, flow.owner = math.nan, None, None
        return bits

    def _join(self, flow: Flow, line: Line) -> None:
        flow.shared.append(line)
        if (home := flow.home) is not None:
            home.visitors[flow], flow.told_bps = line, home.level_bps
        insort(line.guests, (flow.told_bps, flow.id, flow))
        line.guests_bps += flow.told_bps
        self._unsettle(line)

    def _unsettle(self, line: Line) -> None:
        if not line.unsettled:
            line.unsettled = True
            self._unsettled.append(line)
            if not self._settling:
                self._settle_soon()

    def _settle_soon(self) -> None:
        """Once for all the changes of an instant."""
        if not self._settling:
            self._settling = True
            self._clock.call_at(self._clock.now, DEADLINE, self._settle)

    def _settle(self, _: None) -> None:
        unsettled, call_at = self._unsettled, self._clock.call_at
        while unsettled:
            line = unsettled.popleft()
            line.unsettled = False
            self._balance(line)
        for flow in self._new:
            if flow.home is None and flow.owner is not None:
                call_at(flow.due_s, DELIVERY, self._flow_due, flow)
        self._new.clear()
        self._settling = False

    def _balance(self, line: Line) -> None:
        guests, members, now = line.guests, line.members, self._clock.now
        count, free_bps, staying, leaving = len(members), line.capacity_bps - line.guests_bps, len(guests), 0
        if count:
            line.served_bits += line.level_bps * (now - line.served_s)
        elif line.guests_bps <= line.capacity_bps * _ROUNDING:
            return
        else:
            line.served_bits = 0.0
        line.served_s = now
        while staying and (not count or guests[staying - 1][0] * count > free_bps * _ROUNDING):
            staying -= 1
            count, free_bps = count + 1, free_bps + guests[staying][0]
        while leaving < len(members) and members[leaving][0] * count * _ROUNDING < free_bps:
            count, free_bps = count - 1, free_bps - members[leaving][0]
            leaving += 1
        level_bps = line.level_bps = free_bps / count if count else 0.0
        if leaving or staying < len(guests):
            adopted = guests[staying:]
            for _, _, flow in members[:leaving]:
                self._release(flow, line)
            for _, _, flow in reversed(adopted):
                self._adopt(flow, line)
            if not count:
                return
            if leaving and adopted:  # The level has risen again, perhaps past the cap of one just adopted.
                self._unsettle(line)
        if abs(level_bps - line.told_bps) > _TOLERANCE * level_bps:
            line.told_bps = level_bps
            for flow, other in line.visitors.items():
                if flow.told_bps != level_bps:
                    self._tell(other, flow, level_bps)
        self._set_timer(line)

    def _adopt(self, flow: Flow, line: Line) -> None:
        bits, old = self._take_out(flow), flow.home
        _remove_guest(line, flow)
        flow.home, flow.bits, flow.due_s = line, line.served_bits + bits, math.nan
        insort(line.members, (flow.cap_bps, flow.id, flow))
        insort(line.ending, (flow.bits, flow.id, flow))
        for other in flow.shared:
            if other is not line:
                line.visitors[flow] = other
                self._tell(other, flow, line.level_bps, known=other is not old)

    def _release(self, flow: Flow, line: Line) -> None:
        flow.due_s = self._clock.now + self._take_out(flow) / flow.cap_bps
        for other in flow.shared:
            if other is not line:
                self._tell(other, flow, flow.cap_bps)
        flow.home, flow.told_bps = None, flow.cap_bps
        insort(line.guests, (flow.cap_bps, flow.id, flow))
        line.guests_bps += flow.cap_bps
        self._new.append(flow)

    def _tell(self, line: Line, flow: Flow, rate_bps: float, known: bool = True) -> None:
        if known:
            _remove_guest(line, flow)
        flow.told_bps = rate_bps
        insort(line.guests, (rate_bps, flow.id, flow))
        line.guests_bps += rate_bps
        if not line.unsettled and (line.members or line.guests_bps > line.capacity_bps):
            line.unsettled = True
            self._unsettled.append(line)

    def _take_out(self, flow: Flow) -> float:
        """Off its home's books. Returns the bits that it has left."""
        if (home := flow.home) is None:
            bits = (flow.due_s - self._clock.now) * flow.cap_bps
        else:
            del home.members[bisect_left(home.members, (flow.cap_bps, flow.id))]
            del home.ending[bisect_left(home.ending, (flow.bits, flow.id))]
            home.visitors.pop(flow, None)
            bits = flow.bits - home.served_bits - home.level_bps * (self._clock.now - home.served_s)
        return bits if bits > 0 else 0.0

    def _set_timer(self, line: Line) -> None:
        """A timer that is too early is left to run, and set again then."""
        due_s = line.served_s + (line.ending[0][0] - line.served_bits) / line.level_bps
        if due_s < line.due_s:
            line.due_s = due_s if due_s > self._clock.now else self._clock.now
            self._clock.call_at(line.due_s, DELIVERY, self._line_due, line)

    def _line_due(self, line: Line) -> None:
        now = self._clock.now
        if line.due_s != now:
            return
        line.due_s = math.inf
        served_bits = line.served_bits + line.level_bps * (now * (1 + 1e-13) - line.served_s)
        while line.ending and line.ending[0][0] <= served_bits * (1 + 1e-13):
            self._end(line.ending[0][2])
        if line.ending and not line.unsettled:
            self._set_timer(line)

    def _flow_due(self, flow: Flow) -> None:
        if flow.due_s == self._clock.now:
            self._end(flow)

    def _end(self, flow: Flow) -> None:
        owner = flow.owner
        self.stop(flow)
        self._on_end(owner)


def _remove_guest(line: Line, flow: Flow) -> None:
    guests = line.guests
    del guests[bisect_left(guests, (flow.told_bps, flow.id))]
    line.guests_bps = line.guests_bps - flow.told_bps if guests else 0.0
