"""What each client has released, and what may be claimed of it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from desim.errors import AlgorithmError
from desim.privacy import accounting
from desim.privacy.release import Release, Spending


class Ledger:
    """One algorithm's releases, by client. The engine fills it as they happen, and an audit from the trace."""

    def __init__(self, delta: float, adjacency: str) -> None:
        self.delta, self.adjacency = delta, adjacency
        self.releases: defaultdict[int, Counter[Release]] = defaultdict(Counter)
        self.touched_raw: set[int] = set()
        self.unit: str | None = None

    def add(self, client: int, release: Release, count: int) -> None:
        if self.unit not in (None, release.unit):
            raise AlgorithmError(
                "its releases protect both records and clients, which no one ε describes: use one kind"
            )
        self.unit = release.unit
        self.releases[client][release] += count

    def spending(self, client: int) -> Spending:
        return tuple(self.releases[client].items()) if client in self.releases else ()

    def guarantee(self, client: int) -> str:
        releases = self.releases.get(client, ())
        if any(release.clip is None for release in releases):
            return "as published"
        return "none" if client in self.touched_raw or not self.releases else "proved"

    def epsilon(self, spending: Spending, guarantee: str) -> float | None:
        """A published claim stands as its paper composes it, by the advanced theorem."""
        if guarantee == "none":
            return None
        method = accounting.pld if guarantee == "proved" else accounting.advanced
        return method(spending, self.delta, self.adjacency)

    def summary(self, clients: Iterable[int]) -> dict[str, Any]:
        """The summary's privacy columns: the weakest guarantee and the largest ε of any client."""
        accounts = {(self.spending(client), self.guarantee(client)) for client in clients}
        guarantees = {guarantee for _, guarantee in accounts}
        if "none" in guarantees:
            return {"guarantee": "none"}
        return {
            "guarantee": "proved" if guarantees == {"proved"} else "as published",
            "epsilon": max(self.epsilon(*account) or 0.0 for account in accounts),
            "delta": self.delta,
            "privacy_unit": self.unit,
            "adjacency": self.adjacency,
        }
