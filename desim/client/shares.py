"""Sharing values out over links, with no repair of what is lost."""

from typing import Any

from desim.client.client import Client
from desim.client.inbox import Inbox


class PlainShares(dict[str, Any]):
    """Like RunningSums, but a message carries only its own shares, and a crash forgets all."""

    def __new__(cls, client: Any = None, /, **start: Any) -> "PlainShares":
        return super().__new__(getattr(client, "_counterparts", {}).get(cls, cls))

    def __init__(self, client: Client, /, **start: Any) -> None:
        super().__init__(start)
        self._client = client

    def send(self, /, **others: Any) -> None:
        shares = self._client.shares
        for dst, share in shares.items():
            self._client.send(dst, **others, **{name: share * value for name, value in self.items()})
        kept = 1 - sum(shares.values())
        self.update({name: kept * value for name, value in self.items()})

    def collect(self, inbox: Inbox) -> None:
        self.update({name: value + sum(message[name] for message in inbox.fresh) for name, value in self.items()})
