"""Waiting for one message from each in-neighbour, and making an inbox of what came."""

import math
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from desim.arrays import Array
from desim.client.algorithm import Program
from desim.client.inbox import Inbox
from desim.client.merging import Merging
from desim.client.message import EXCHANGES_PER_ROUND, Message
from desim.client.requests import Gather
from desim.engine.clock import Clock
from desim.engine.life import Life
from desim.engine.liveness import Liveness
from desim.engine.rounds import Rounds
from desim.engine.wire.mailbox import Mailbox, Mailboxes
from desim.engine.wire.waits import Waits
from desim.trace.events import EventLog

_SENDER, _SENDER_AND_STAMP = attrgetter("src"), attrgetter("src", "stamp")


class Gatherer:
    def __init__(
        self,
        clock: Clock,
        log: EventLog,
        liveness: Liveness,
        rounds: Rounds,
        mailboxes: Mailboxes,
        waits: Waits,
        patience_s: float,
        mergings: Sequence[Merging],
    ) -> None:
        self._mergings = mergings
        self._clock, self._log, self._down, self._rounds = clock, log, liveness.down, rounds
        self._mailboxes, self._waits, self._patience_s = mailboxes, waits, patience_s

    def play(self, life: Life, request: Gather) -> Program:
        node, rounds, start_s = life.node, self._rounds, self._clock.now
        mailbox, patience_s = self._mailboxes.of[node], request.patience_s
        self._mailboxes.gathered = True
        senders = rounds.neighbourhood[node].senders if request.senders is None else request.senders
        on_timetable = patience_s is None and rounds.slot_s is not None
        if on_timetable:
            deadline_s = max(start_s, rounds.of[node] * (rounds.slot_s or 0.0))
        else:
            deadline_s = start_s + (self._patience_s if patience_s is None else patience_s)
        lacking = mailbox.expect(request.stamp, senders, request.count)
        self._waits.begin_gather(node, request.stamp, mailbox.awaited)
        if on_timetable and request.senders is None and request.count is None:
            yield self._clock.until(life.signal, deadline_s)
        elif lacking:
            yield mailbox.wait(life.signal, deadline_s)
        self._waits.end_gather(node, lacking and mailbox.lacks)
        if self._down[node]:
            yield from life.recovery()
        return self._inbox(life, mailbox, request, start_s)

    def _inbox(self, life: Life, mailbox: Mailbox, request: Gather, start_s: float) -> Inbox:
        node, stamp, max_age = life.node, request.stamp, request.max_age
        fresh = mailbox.close(stamp)
        fresh.sort(key=_SENDER)
        messages = {}
        for message in fresh:
            if message.stamp == stamp:
                messages[message.src] = message
        if len(messages) < len(fresh):
            mailbox.unread = [message for message in fresh if message.stamp > stamp]
            fresh = sorted((message for message in fresh if message.stamp <= stamp), key=_SENDER_AND_STAMP)
            _remember(mailbox, fresh)
        newest = mailbox.newest[stamp % EXCHANGES_PER_ROUND]
        newest.update(messages)
        round, (senders, weights, _, _) = self._rounds.of[node], self._rounds.neighbourhood[node]
        missing: list[int] = []
        if list(messages) != senders or request.senders is not None:
            wanted = senders if request.senders is None else request.senders
            missing = [src for src in wanted if src not in messages]
            if missing and (request.count is None or len(wanted) - len(missing) < request.count):
                self._log.add(self._clock.now, "timeout", round, node, value=self._clock.now - start_s)
            usable = newest if request.senders is None else {src: newest[src] for src in wanted if src in newest}
            messages, weights = self._stand_ins(node, usable, stamp, max_age if request.reuse else 0)
        if len(newest) > len(senders) and max_age != math.inf:
            for src in [src for src, kept in newest.items() if round - kept.round >= max_age]:
                del newest[src]
        return Inbox(life.turn.last_sent, messages, weights, missing, fresh, self._mergings[node])

    def _stand_ins(
        self, node: int, newest: dict[int, Message], stamp: int, max_age: float
    ) -> tuple[dict[int, Message], Array]:
        """Each neighbour's newest message, if young enough, and the weights when the others' stay with the client."""
        round, (senders, weights, _, _) = self._rounds.of[node], self._rounds.neighbourhood[node]
        messages, kept = {}, []
        for src, weight in zip(senders, weights.tolist(), strict=False):
            if src in newest and (age := round - newest[src].round) <= max_age:
                if newest[src].stamp != stamp:
                    self._log.add(self._clock.now, "reuse", round, node, src, node, age=age)
                messages[src] = newest[src]
                kept.append(weight)
        return messages, np.array([*kept, 1.0 - sum(kept)])


def _remember(mailbox: Mailbox, messages: list[Message]) -> None:
    """A late message refreshes the cache, but never replaces a newer one."""
    for message in messages:
        newest = mailbox.newest[message.stamp % EXCHANGES_PER_ROUND]
        if message.src not in newest or newest[message.src].stamp < message.stamp:
            newest[message.src] = message
