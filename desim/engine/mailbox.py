"""A node's received messages, and its waits for more."""

import math
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING

import simpy

from desim.engine.algorithm import Program
from desim.engine.clock import DEADLINE, Alarm
from desim.engine.inbox import Inbox
from desim.engine.message import EXCHANGES_PER_ROUND, Message

if TYPE_CHECKING:
    from desim.engine.node import Node

_SENDER_ORDER = attrgetter("src", "stamp")
_NOT_GATHERING = -1


class Mailbox:
    """Belongs to one life of a node: a crash replaces it."""

    def __init__(self, node: "Node") -> None:
        self._node, self._clock, self._log = node, node.clock, node.simulation.log
        self.closed_stamp = -1  # Messages up to this stamp are late.
        self._unread: deque[Message] = deque()
        self._newest: dict[int, dict[int, Message]] = {}  # By exchange within the round, and then by sender.
        self._awaited_stamp = _NOT_GATHERING
        self._awaited: set[int] = set()
        self._receiving = False
        self._waking: simpy.Event | None = None
        self._deadline_s = math.inf
        self._alarm_s = math.inf

    @property
    def waits_forever(self) -> bool:
        return self._waking is not None and self._deadline_s == math.inf

    def put(self, message: Message) -> None:
        self._unread.append(message)
        if message.stamp == self._awaited_stamp:
            self._awaited.discard(message.src)
            if not self._awaited:
                self.wake()
        elif self._receiving:
            self.wake()

    def wake(self) -> None:
        if self._waking is not None:
            self._waking.succeed()
            self._waking = None

    def _waiting(self, deadline_s: float) -> simpy.Event:
        """An event for `wake` or the deadline. One alarm serves many waits, so unmet deadlines do not pile up."""
        self._waking, self._deadline_s = simpy.Event(self._clock), deadline_s
        if deadline_s < self._alarm_s:
            self._set_alarm()
        return self._waking

    def _set_alarm(self) -> None:
        self._alarm_s = self._deadline_s
        Alarm(self._clock, self._alarm_s, DEADLINE, [self._ring])

    def _ring(self, alarm: Alarm) -> None:
        if self._clock.now != self._alarm_s:
            return
        self._alarm_s = math.inf
        if self._waking is None or self._deadline_s == math.inf:
            return
        if self._deadline_s <= self._clock.now:
            self.wake()
        else:
            self._set_alarm()

    def gather(self, stamp: int, patience_s: float | None, reuse: bool, max_age: float) -> Program:
        """Wait for this exchange's messages: with no `patience_s`, for the node's own or until its slot ends."""
        node, setup, start_s = self._node, self._node.setup, self._clock.now
        if patience_s is None and node.slot_s is not None:
            yield self._clock.until(max(start_s, node.round * node.slot_s))
        else:
            self._awaited = set(node.neighbourhood.senders)
            self._awaited.difference_update([message.src for message in self._unread if message.stamp == stamp])
            if self._awaited:
                self._awaited_stamp = stamp
                yield self._waiting(start_s + (setup.patience_s if patience_s is None else patience_s))
                self._awaited_stamp = _NOT_GATHERING
        if node.down:
            yield from node.recovery()
        self.closed_stamp = stamp
        return self._inbox(stamp, start_s, reuse, max_age)

    def _inbox(self, stamp: int, start_s: float, reuse: bool, max_age: float) -> Inbox:
        node, round = self._node, self._node.round
        fresh = [message for message in self._unread if message.stamp <= stamp]
        if len(fresh) == len(self._unread):
            self._unread.clear()
        else:
            self._unread = deque([message for message in self._unread if message.stamp > stamp])
        fresh.sort(key=_SENDER_ORDER)
        exchange = stamp % EXCHANGES_PER_ROUND
        newest = self._newest.setdefault(exchange, {})
        for message in fresh:
            cache = (
                newest if message.stamp == stamp else self._newest.setdefault(message.stamp % EXCHANGES_PER_ROUND, {})
            )
            if message.stamp == stamp or message.src not in cache or cache[message.src].stamp < message.stamp:
                cache[message.src] = message
        messages, weights = {}, {}
        missing: list[int] = []
        senders, sender_weights = node.neighbourhood[:2]
        for src, weight in zip(senders, sender_weights, strict=True):
            latest = newest.get(src)
            if latest is None or latest.stamp != stamp:
                if not missing:
                    self._log.add(self._clock.now, "timeout", round, node.id, value=self._clock.now - start_s)
                missing.append(src)
                if latest is None or not reuse or round - latest.round > max_age:
                    continue
                self._log.add(self._clock.now, "reuse", round, node.id, src, node.id, age=round - latest.round)
            messages[src], weights[src] = latest, weight
        if len(newest) > len(senders) and max_age != math.inf:
            self._newest[exchange] = {src: kept for src, kept in newest.items() if round - kept.round < max_age}
        return Inbox(node.last_sent, messages, weights, missing, fresh)

    def receive(self, patience_s: float, where: Callable[[Message], bool] | None, until_next_round: bool) -> Program:
        node, simulation, start_s = self._node, self._node.simulation, self._clock.now
        deadline_s, waited = start_s + patience_s, False
        while (message := self._take(where)) is None:
            if until_next_round and simulation.latest_round > node.round:
                break
            if waited and self._clock.now >= deadline_s:
                if patience_s and not node.setup.algorithm.asynchronous:
                    self._log.add(self._clock.now, "timeout", node.round, node.id, value=self._clock.now - start_s)
                break
            self._receiving = waited = True
            if until_next_round:
                simulation.idle[self] = None
            yield self._waiting(deadline_s)
            self._receiving = False
            simulation.idle.pop(self, None)
            if node.down:
                yield from node.recovery()
        return message

    def _take(self, where: Callable[[Message], bool] | None) -> Message | None:
        """The oldest message that `where` accepts. Those that it passes over stay, unless their round is past."""
        passed, found = [], None
        while self._unread and found is None:
            message = self._unread.popleft()
            if where is None or where(message):
                found = message
            elif message.round >= self._node.round:
                passed.append(message)
        self._unread.extendleft(reversed(passed))
        return found
