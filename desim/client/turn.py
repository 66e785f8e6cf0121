"""What a client has done in its present round. This labels its messages, and catches code that breaks the rules."""

from collections.abc import Callable
from typing import Any, TypeVar

from desim.client.message import EXCHANGES_PER_ROUND, Message, freeze
from desim.client.optimizers import Optimizer, State
from desim.client.requests import Receive, Request
from desim.client.stand_in import StandIn
from desim.errors import AlgorithmError

MAX_ACTIONS_PER_ROUND = 100_000
_ACTIONS_PER_CLIENT = 10  # A leader hears from and answers every client.
_WHAT_TO_YIELD = (
    "Yield only what takes time: client.gather(), receive(), loss(), gradient(), private_gradient(), train(), "
    "private_train(), online() or sleep()"
)

_Request = TypeVar("_Request", bound=Request)


class Turn:
    """A client and its engine share one. The engine calls `begin` for each round, and `accept` for each yield.

    A message belongs to the exchange of the next gather. But a node whose first message of a round comes after a gather
    may be answering that one, as a server's clients do. It has skipped a message instead if, in an earlier round that
    it began by sending, a message with these names stood in this place. Or else the client may `hold` the message.
    """

    __slots__ = (  # noqa: RUF023
        "_node", "_max_actions", "_has_request", "counts_rounds", "out_of_rounds", "_round", "last_sent", "actions",
        "broadcasts", "_gathers", "_answers", "_known", "untouched", "_held", "optimizer_states", "_stand_in",
        "heard_round",
    )  # fmt: skip

    def __init__(self, node: int, clients: int, stand_in: StandIn | None = None) -> None:
        self._node, self._max_actions = node, MAX_ACTIONS_PER_ROUND + _ACTIONS_PER_CLIENT * clients
        self._stand_in, self._has_request = stand_in, False
        self.out_of_rounds = False  # Whether a report has ended the last round.
        self.heard_round = 0  # The latest whose messages it has gathered or received, even before a crash.
        self._known: set[tuple[object, ...]] = set()  # A round's later exchanges, by number and names.
        self._held: Callable[[], None] | None = None  # Sends a broadcast whose exchange is not known yet.
        self.restart()
        self.begin(1)

    def restart(self) -> None:
        """Forget what a crash loses."""
        self.counts_rounds = False  # Whether the algorithm iterates over rounds, rather than ending each by a report.
        self.optimizer_states: dict[Optimizer, State] = {}

    def begin(self, round: int) -> None:
        self._release()
        self._round, self._answers = round, False
        self.untouched = True  # Whether it has only waited for messages, so that the round could be run again.
        self.last_sent: Message | None = None
        self.actions = self.broadcasts = self._gathers = 0

    def count_action(self) -> None:
        self.actions += 1
        self.untouched = False
        if self.actions > self._max_actions:
            raise AlgorithmError(f"it loops without ending its round: over {self._max_actions:,} requests and sends")

    def end(self) -> None:
        """The algorithm has returned."""
        self._check_yielded()
        self._release()

    def _check_yielded(self) -> None:
        if self._has_request:
            raise AlgorithmError("an earlier call that takes time, such as client.sleep(), has no `yield` before it")

    def offer(self, request: _Request) -> _Request:
        """Note a request that the algorithm must now yield."""
        if self._has_request:
            self._check_yielded()
        if self._held is not None:
            self._release()
        self._has_request = True
        return request

    def accept(self, yielded: object) -> None:
        if not isinstance(yielded, Request):
            raise AlgorithmError(f"it yielded {type(yielded).__name__}. {_WHAT_TO_YIELD}")
        self._has_request = False
        untouched = self.untouched and type(yielded) is Receive
        self.count_action()
        self.untouched = untouched

    def seems_an_answer(self, values: dict[str, Any]) -> bool:
        return self._gathers > 0 and self.last_sent is None and (self._gathers, *values) not in self._known

    def seal(self, values: dict[str, Any]) -> Message:
        self.count_action()
        if self._gathers:
            self._release()
            self._answers |= self.seems_an_answer(values)
        stamp = self._round * EXCHANGES_PER_ROUND + self._gathers - self._answers
        entries = None if self._stand_in is None else self._stand_in.entries_of(values)
        self.last_sent = Message(self._node, self._round, stamp, values, freeze(values))
        if entries and self._stand_in is not None:
            self._stand_in.resize(self.last_sent, entries)
        return self.last_sent

    def hold(self, send: Callable[[], None]) -> None:
        """Put off sending the last message until the algorithm's next step. If that is a gather, it is for that."""
        self._held = send

    def close_exchange(self) -> int:
        """For a gather: the stamp of the messages that it waits for."""
        if self.broadcasts > 1:
            raise AlgorithmError("a gather takes one message a neighbour: send all values in one broadcast(x=…, y=…)")
        stamp = self._round * EXCHANGES_PER_ROUND + self._gathers
        if self._round > self.heard_round:
            self.heard_round = self._round
        if self._gathers and self.last_sent is not None:
            if self._held is not None:
                self.last_sent.stamp, self._answers = stamp, False
            if self.last_sent.stamp == stamp:
                self._known.add((self._gathers, *self.last_sent.values))
        self.broadcasts, self._gathers = 0, self._gathers + 1
        return stamp

    def _release(self) -> None:
        if self._held is not None:
            send, self._held = self._held, None
            send()
