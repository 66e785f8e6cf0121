"""How the owner of a fact tells other parts that it has changed, without knowing them."""

from collections.abc import Callable
from typing import Generic, ParamSpec

_Details = ParamSpec("_Details")


class News(Generic[_Details]):
    """Subscribers hear it at once, in the order in which they subscribed."""

    def __init__(self) -> None:
        self.subscribers: list[Callable[_Details, object]] = []

    def subscribe(self, subscriber: Callable[_Details, object]) -> None:
        self.subscribers.append(subscriber)

    def tell(self, *details: _Details.args, **named: _Details.kwargs) -> None:
        for subscriber in self.subscribers:
            subscriber(*details, **named)
