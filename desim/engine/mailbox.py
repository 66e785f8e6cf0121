"""A node's received messages, and its waits for more."""

import math
from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from desim.arrays import Array
from desim.engine.algorithm import Program
from desim.engine.clock import DEADLINE, Signal
from desim.engine.inbox import Inbox
from desim.engine.message import EXCHANGES_PER_ROUND, Message

if TYPE_CHECKING:
    from desim.engine.node import Node

_SENDER, _SENDER_AND_STAMP = attrgetter("src"), attrgetter("src", "stamp")
_NOT_GATHERING = -1


class Mailbox:
    """Belongs to one life of a node: a crash replaces it."""

    __slots__ = (  # noqa: RUF023
        "_node", "_clock", "_log", "closed_stamp", "_unread", "_newest", "_awaited_stamp", "_awaited", "_receiving",
        "_where", "_waking", "_deadline_s", "_alarm_s",
    )  # fmt: skip

    def __init__(self, node: "Node") -> None:
        self._node, self._clock, self._log = node, node.clock, node.simulation.log
        self.closed_stamp = -1  # Messages up to this stamp are late.
        self._unread: list[Message] = []
        self._newest: defaultdict[int, dict[int, Message]] = defaultdict(dict)  # By exchange in the round, and sender.
        self._awaited_stamp = _NOT_GATHERING
        self._awaited: set[int] = set()
        self._receiving = False
        self._where: Callable[[Message], bool] | None = None
        self._waking: Signal | None = None
        self._deadline_s = math.inf
        self._alarm_s = math.inf

    @property
    def waits_forever(self) -> bool:
        return self._waking is not None and self._deadline_s == math.inf

    def asks_for(self, message: Message) -> bool:
        """A message of an earlier round is not late if a wait under way picks it, as for a hand-over."""
        try:
            return self._receiving and self._where is not None and self._where(message)
        except Exception:  # The values may still be compressed. A true fault shows again in the wait, which names it.
            return False

    def put(self, message: Message) -> None:
        node = self._node
        if node.finished:
            return
        self._unread.append(message if node.codec is None else node.codec.decode(message))
        if message.stamp == self._awaited_stamp:
            self._awaited.discard(message.src)
            if not self._awaited:
                self.wake()
        elif self._receiving:
            self.wake()

    def wake(self) -> None:
        if self._waking is not None:
            self._clock.fire(self._waking)
            self._waking = None

    def _waiting(self, deadline_s: float) -> Signal:
        """An event for `wake` or the deadline. One alarm serves many waits, so unmet deadlines do not pile up."""
        self._waking, self._deadline_s = self._node.signal, deadline_s
        if deadline_s < self._alarm_s:
            self._set_alarm()
        return self._waking

    def _set_alarm(self) -> None:
        self._alarm_s = self._deadline_s
        self._clock.call_at(self._alarm_s, DEADLINE, self._ring, self._alarm_s)

    def _ring(self, alarm_s: float) -> None:
        if alarm_s != self._alarm_s:
            return  # An earlier alarm took this one's place.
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
            yield self._clock.until(node.signal, max(start_s, node.round * node.slot_s))
        else:
            awaited = self._awaited = set(node.neighbourhood.senders)
            for message in self._unread:
                if message.stamp == stamp:
                    awaited.discard(message.src)
            if awaited:
                self._awaited_stamp = stamp
                yield self._waiting(start_s + (setup.patience_s if patience_s is None else patience_s))
                self._awaited_stamp = _NOT_GATHERING
        if node.down:
            yield from node.recovery()
        self.closed_stamp = stamp
        return self._inbox(stamp, start_s, reuse, max_age)

    def _inbox(self, stamp: int, start_s: float, reuse: bool, max_age: float) -> Inbox:
        node, fresh = self._node, self._unread
        fresh.sort(key=_SENDER)
        messages, self._unread = {}, []
        for message in fresh:
            if message.stamp == stamp:
                messages[message.src] = message
        if len(messages) < len(fresh):
            self._unread = [message for message in fresh if message.stamp > stamp]
            fresh = sorted((message for message in fresh if message.stamp <= stamp), key=_SENDER_AND_STAMP)
            self._remember(fresh)
        newest = self._newest[stamp % EXCHANGES_PER_ROUND]
        newest.update(messages)
        senders, weights = node.neighbourhood.senders, node.neighbourhood.weights
        missing: list[int] = []
        if list(messages) != senders:
            missing = [src for src in senders if src not in messages]
            if missing:
                self._log.add(self._clock.now, "timeout", node.round, node.id, value=self._clock.now - start_s)
            messages, weights = self._stand_ins(newest, stamp, max_age if reuse else 0)
        if len(newest) > len(senders) and max_age != math.inf:
            for src in [src for src, kept in newest.items() if node.round - kept.round >= max_age]:
                del newest[src]
        return Inbox(node.last_sent, messages, weights, missing, fresh)

    def _remember(self, messages: list[Message]) -> None:
        """A late message refreshes the cache, but never replaces a newer one."""
        for message in messages:
            newest = self._newest[message.stamp % EXCHANGES_PER_ROUND]
            if message.src not in newest or newest[message.src].stamp < message.stamp:
                newest[message.src] = message

    def _stand_ins(self, newest: dict[int, Message], stamp: int, max_age: float) -> tuple[dict[int, Message], Array]:
        """Each neighbour's newest message, if young enough, and the weights when the others' stay with the client."""
        node, messages, kept = self._node, {}, []
        for src, weight in zip(node.neighbourhood.senders, node.neighbourhood.weights.tolist(), strict=False):
            if src in newest and (age := node.round - newest[src].round) <= max_age:
                if newest[src].stamp != stamp:
                    self._log.add(self._clock.now, "reuse", node.round, node.id, src, node.id, age=age)
                messages[src] = newest[src]
                kept.append(weight)
        return messages, np.array([*kept, 1.0 - sum(kept)])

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
            self._receiving, self._where, waited = True, where, True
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
        position = 0
        while position < len(self._unread):
            message = self._unread[position]
            if where is None or where(message):
                return self._unread.pop(position)
            if message.round < self._node.round:
                del self._unread[position]
            else:
                position += 1
        return None
