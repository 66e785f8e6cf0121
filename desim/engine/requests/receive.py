"""Waiting for one message."""

import math

from desim.client.algorithm import Program
from desim.client.requests import Receive
from desim.engine.clock import Clock
from desim.engine.life import Life
from desim.engine.rounds import Rounds
from desim.engine.wire.mailbox import Mailbox, Mailboxes
from desim.engine.wire.waits import Waits
from desim.errors import AlgorithmError
from desim.trace.events import EventLog


class Receiver:
    def __init__(
        self, clock: Clock, log: EventLog, rounds: Rounds, mailboxes: Mailboxes, waits: Waits, *, asynchronous: bool
    ) -> None:
        self._clock, self._log, self._rounds, self._mailboxes = clock, log, rounds, mailboxes
        self._waits, self._asynchronous = waits, asynchronous
        self._idle: dict[Mailbox, None] = {}  # Those that wait for the next round, in a fixed order.
        rounds.opened.subscribe(self._wake_idle)

    def play(self, life: Life, request: Receive) -> Program:
        node, clock, rounds = life.node, self._clock, self._rounds
        mailbox, round = self._mailboxes.of[node], rounds.of[node]
        start_s, deadline_s = clock.now, None
        if request.patience_s:  # A mere look is no wait.
            self._waits.begin_receive(node, request.awaited)
        while (message := mailbox.take(request.where, round)) is None:
            if request.until_next_round and rounds.latest > round:
                break
            if deadline_s is not None and clock.now >= deadline_s:
                if request.patience_s and not self._asynchronous:
                    self._log.add(clock.now, "timeout", round, node, value=clock.now - start_s)
                break
            # A node that is ahead of the scheduler would otherwise give up on a round before it has begun.
            if deadline_s is None and not (request.until_next_round and rounds.latest < round):
                deadline_s = clock.now + request.patience_s
            mailbox.receiving = request
            if request.until_next_round:
                self._idle[mailbox] = None
            yield mailbox.wait(life.signal, math.inf if deadline_s is None else deadline_s)
            mailbox.receiving = None
            self._idle.pop(mailbox, None)
            yield from life.recovery()
            if request.patience_s:
                self._waits.begin_receive(node, request.awaited)  # Anew, if it was paused.
        if message is None and not all(sender in range(len(rounds.of)) for sender in request.awaited):
            raise AlgorithmError(f"awaited must hold the numbers of nodes, not {request.awaited!r}")
        if message is not None and message.round > life.turn.heard_round:
            life.turn.heard_round = message.round
        self._waits.end_receive(node, message, request.awaited)
        return message

    def _wake_idle(self, round: int) -> None:
        for mailbox in self._idle:
            mailbox.wake()
        self._idle.clear()
