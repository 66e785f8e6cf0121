"""The choice between plain shares and running sums, which the push-sum methods offer alike."""

from typing import Any, Unpack

from desim import checks
from desim.client.algorithm import Algorithm, Options, Step
from desim.client.client import Client
from desim.client.inbox import Inbox
from desim.client.running_sums import RunningSums


class PlainShares(dict[str, Any]):
    """Like RunningSums, but a message carries only its own shares, and a crash forgets all."""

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


class SharingAlgorithm(Algorithm):
    """One that shares values out by `client.shares`."""

    running_sums = False
    addresses_each = True

    def __init__(self, step: Step | None = None, *, running_sums: bool = False, **options: Unpack[Options]) -> None:
        super().__init__(step, **options)
        if checks.flag("running_sums", running_sums):
            self.running_sums = self.needs_recurring_links = True

    def _holding(self, client: Client, **start: Any) -> RunningSums | PlainShares:
        return (RunningSums if self.running_sums else PlainShares)(client, **start)
