"""An array that a client keeps for each neighbour, changed by functions of one link's array."""

from collections.abc import Callable
from typing import Any

from desim.arrays import Array
from desim.client.client import Client
from desim.client.inbox import Inbox


class LinkValues:
    """A function gets a link's array and then the `own` values of the client. It must use no others of the client's."""

    def __new__(cls, client: Any = None) -> "LinkValues":
        return super().__new__(getattr(client, "_counterparts", {}).get(cls, cls))

    def __init__(self, client: Client) -> None:
        self._client = client
        self.of: dict[int, Array] = {}

    def keep_two_way(self, start: Array) -> int:
        """Keep those of this round's two-way links, where a new one begins as `start`. Gives how many they are."""
        peers = sorted(set(self._client.in_neighbours) & set(self._client.out_neighbours))
        self.of = {j: self.of.get(j, start) for j in peers}
        return len(peers)

    def total(self) -> Any:
        return sum(self.of.values())

    def weighted_sum(self, inbox: Inbox, function: Callable[..., Array], *own: Any) -> Any:
        """Over the neighbours that count in this gather."""
        return sum(weight * function(self.of[j], *own) for j, weight in inbox.weights.items())

    def send(self, name: str, function: Callable[..., Array], *own: Any) -> None:
        """To each out-neighbour. One that has no array gets an empty message, so that it need not wait."""
        for j in self._client.out_neighbours:
            self._client.send(j, **({name: function(self.of[j], *own)} if j in self.of else {}))

    def update(self, inbox: Inbox, name: str, function: Callable[[Array, Any], Array]) -> None:
        """Each array whose neighbour's message came in time becomes a function of itself and the value sent."""
        for j, message in inbox.messages.items():
            if j in self.of:
                self.of[j] = function(self.of[j], message[name])

    def patch(self, inbox: Inbox, name: str, start: Array) -> None:
        """Apply each patch that has arrived, late ones too. A new neighbour's array begins as `start`."""
        for message in inbox.fresh:
            self.of[message.src] = message[name].applied_to(self.of.get(message.src, start))
