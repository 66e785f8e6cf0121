"""The choice between plain shares and running sums, which the push-sum methods offer alike."""

from typing import Any, Unpack

from desim import checks
from desim.client.algorithm import Algorithm, Options, Step
from desim.client.client import Client
from desim.client.running_sums import RunningSums
from desim.client.shares import PlainShares


class SharingAlgorithm(Algorithm):
    """One that shares values out by `client.shares`."""

    needs_exact_sums = True
    mixes_by: str | tuple[str, ...] = "shares"
    addresses_each = True

    def __init__(self, step: Step | None = None, *, running_sums: bool = False, **options: Unpack[Options]) -> None:
        super().__init__(step, **options)
        if checks.flag("running_sums", running_sums):
            self.running_sums = self.needs_recurring_links = True

    def _holding(self, client: Client, **start: Any) -> RunningSums | PlainShares:
        return (RunningSums if self.running_sums else PlainShares)(client, **start)
