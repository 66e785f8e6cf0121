"""What a client has done in its present round. This labels its messages, and catches code that breaks the rules."""

from typing import Any, TypeVar

from desim.client.message import EXCHANGES_PER_ROUND, Message, freeze
from desim.client.requests import Request
from desim.errors import AlgorithmError

MAX_ACTIONS_PER_ROUND = 100_000
_ACTIONS_PER_CLIENT = 10  # A leader hears from and answers every client.
_WHAT_TO_YIELD = (
    "Yield only what takes time: client.gather(), receive(), gradient(), private_gradient(), train(), "
    "private_train() or sleep()"
)

_Request = TypeVar("_Request", bound=Request)


class Turn:
    """A client and its engine share one. The engine calls `begin` for each round, and `accept` for each yield."""

    __slots__ = (  # noqa: RUF023
        "_node", "_max_actions", "_has_request", "counts_rounds", "out_of_rounds", "_round", "last_sent", "actions",
        "broadcasts", "_sending_exchange", "_gathers",
    )  # fmt: skip

    def __init__(self, node: int, clients: int) -> None:
        self._node, self._max_actions = node, MAX_ACTIONS_PER_ROUND + _ACTIONS_PER_CLIENT * clients
        self._has_request = False
        self.counts_rounds = False  # Whether the algorithm iterates over rounds, rather than ending each by a report.
        self.out_of_rounds = False  # Whether a report has ended the last round.
        self.begin(1)

    def begin(self, round: int) -> None:
        self._round = round
        self.last_sent: Message | None = None
        self.actions = self.broadcasts = self._sending_exchange = self._gathers = 0

    def count_action(self) -> None:
        self.actions += 1
        if self.actions > self._max_actions:
            raise AlgorithmError(f"it loops without ending its round: over {self._max_actions:,} requests and sends")

    def check_yielded(self) -> None:
        if self._has_request:
            raise AlgorithmError("an earlier call that takes time, such as client.sleep(), has no `yield` before it")

    def offer(self, request: _Request) -> _Request:
        """Note a request that the algorithm must now yield."""
        if self._has_request:
            self.check_yielded()
        self._has_request = True
        return request

    def accept(self, yielded: object) -> None:
        if not isinstance(yielded, Request):
            raise AlgorithmError(f"it yielded {type(yielded).__name__}. {_WHAT_TO_YIELD}")
        self._has_request = False
        self.count_action()

    def seal(self, values: dict[str, Any]) -> Message:
        self.count_action()
        stamp = self._round * EXCHANGES_PER_ROUND + self._sending_exchange
        self.last_sent = Message(self._node, self._round, stamp, values, freeze(values))
        return self.last_sent

    def close_exchange(self) -> int:
        """For a gather: the stamp of the messages that it waits for."""
        if self.broadcasts > 1:
            raise AlgorithmError("a gather takes one message a neighbour: send all values in one broadcast(x=…, y=…)")
        stamp = self._round * EXCHANGES_PER_ROUND + self._gathers
        self.broadcasts, self._gathers = 0, self._gathers + 1
        self._sending_exchange += self.last_sent is not None
        return stamp
