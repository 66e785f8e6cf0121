"""What each client has released, and what may be claimed of it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from desim.errors import AlgorithmError
from desim.privacy import accounting
from desim.privacy.masks import MaskTerms, adversary
from desim.privacy.release import Release, Spending, unmasked
from desim.privacy.running import Account, Accountant

_MANY_KINDS = 64  # Beyond these, the running composition is reused, since a second one would double the work.


class _Pace:
    """The most that a client has released in one round."""

    def __init__(self, round: int) -> None:
        self.most: Counter[Release] = Counter()
        self.varies = False  # Whether a later round brought a new kind of release.
        self._first_round = self._round = round
        self._in_round: Counter[Release] = Counter()

    def add(self, round: int, release: Release, count: int) -> None:
        if round != self._round:
            self._round = round
            self._in_round.clear()
        self.varies |= round != self._first_round and release not in self.most
        self._in_round[release] += count
        self.most[release] = max(self.most[release], self._in_round[release])


class Ledger:
    """One algorithm's releases, by client. The engine fills it as they happen, and an audit from the run folder.

    `rounds` were planned. Each of the `breaches` is a sentence on a use of data that no release covers.
    """

    def __init__(self, delta: float, adjacency: str, rounds: int, breaches: Iterable[str] = ()) -> None:
        self.delta, self.adjacency, self.rounds, self.breaches = delta, adjacency, rounds, list(breaches)
        self.releases: defaultdict[int, Counter[Release]] = defaultdict(Counter)
        self.touched_raw: set[int] = set()
        self.liars: frozenset[int] = frozenset()  # Nothing is claimed of them, and nothing is held against the run.
        self.budgets: dict[int, float] = {}  # The largest total ε that each client asked for.
        self.unit: str | None = None
        self.charges_plan = False
        self.masks: MaskTerms | None = None
        self.mask_breach: str | None = None  # Why masks earn nothing, so that only each client's own noise counts.
        self._accountant = Accountant(delta, adjacency, rounds)
        self._accounts: dict[int, Account] = {}
        self._paces: dict[int, _Pace] = {}
        self._costliest_plan: Spending = ()

    def add(self, client: int, round: int, release: Release, count: int, budget: float | None = None) -> None:
        if self.unit not in (None, release.unit):
            raise AlgorithmError(
                "its releases protect both records and clients, which no one ε describes: use one kind"
            )
        self.unit = release.unit
        self.releases[client][release] += count
        self._account_for(client, release, count)
        if client not in self._paces:
            self._paces[client] = _Pace(round)
        self._paces[client].add(round, release, count)
        if budget is not None:
            self.budgets[client] = max(budget, self.budgets.get(client, 0))

    def add_for_all(self, clients: int, round: int, release: Release, count: int, budget: float | None) -> None:
        """In place of `add`, throughout a run in which all clients release alike. They share their records."""
        self.add(0, round, release, count, budget)
        tables: list[dict[int, Any]] = [self.releases, self._accounts, self._paces, self.budgets]
        for table in tables:
            if 0 in table and table.get(clients - 1) != table[0]:
                table.update(dict.fromkeys(range(clients), table[0]))

    def _account_for(self, client: int, release: Release, count: int) -> None:
        credited = release if self.masks_hold else release.unmasked()
        self._accounts[client] = self._accountant.after(self._accounts.get(client), credited, count)

    @property
    def masks_hold(self) -> bool:
        return self.masks is not None and self.mask_breach is None

    @property
    def against(self) -> str:
        """Whom ε holds against."""
        return adversary(self.masks.colluders) if self.masks and self.masks_hold and self.masks.gain > 1 else "everyone"

    def void_masks(self, breach: str) -> None:
        """Withdraw the credit for masks from all releases, past and to come. The first breach is the one kept."""
        if self.mask_breach is None:
            self.mask_breach, self._accounts = breach, {}
            for client, releases in self.releases.items():
                for release, count in releases.items():
                    self._account_for(client, release, count)

    @property
    def pace_varies(self) -> bool:
        return any(pace.varies for pace in self._paces.values())

    def charge_plan(self) -> None:
        """The data chose when to stop, so charge every planned round as the client's costliest one."""
        self.charges_plan = True
        self._costliest_plan = max(dict.fromkeys(map(self.charged, self._paces)), key=self._total, default=())

    def charged(self, client: int) -> Spending:
        if not self.charges_plan:
            spending = tuple(self.releases[client].items()) if client in self.releases else ()
        elif client not in self._paces:  # Its turn might have come.
            spending = self._costliest_plan
        else:
            spending = tuple((release, count * self.rounds) for release, count in self._paces[client].most.items())
        return spending if self.masks_hold else unmasked(spending)

    def guarantee(self, client: int) -> str:
        if client in self._accounts and self._accounts[client].claimed:
            return "as published"
        return "none" if client in self.touched_raw or self.breaches or not self.releases else "proved"

    def spending(self, client: int) -> Account | None:
        """The client's releases up to now, for `epsilon`."""
        return self._accounts.get(client)

    def epsilon(self, spending: Account | None, guarantee: str) -> float | None:
        if guarantee == "none":
            return None
        return 0.0 if spending is None else self._accountant.epsilon(spending)

    def total(self, client: int) -> float | None:
        """The client's ε for the whole run."""
        if self.guarantee(client) == "none":
            return None
        if len(self.releases.get(client, ())) > _MANY_KINDS and not self.charges_plan:
            return self._accountant.epsilon(self._accounts[client])
        return self._total(self.charged(client))

    def total_if_all_collude(self, client: int) -> float | None:
        if self.against == "everyone" or self.guarantee(client) == "none":
            return self.total(client)
        return self._total(unmasked(self.charged(client)))

    def _total(self, spending: Spending) -> float:
        return accounting.pld(spending, self.delta, self.adjacency)

    def summary(self, clients: Iterable[int]) -> dict[str, Any]:
        """The summary's privacy columns: the weakest guarantee and the largest ε of any client."""
        guarantees = {client: self.guarantee(client) for client in clients}
        if "none" in guarantees.values():
            return {"guarantee": "none"}
        return {
            "guarantee": "as published" if "as published" in guarantees.values() else "proved",
            "epsilon": max(self.total(client) or 0.0 for client in guarantees),
            "against": self.against,
            "epsilon_all_collude": max(self.total_if_all_collude(client) or 0.0 for client in guarantees),
            "delta": self.delta,
            "privacy_unit": self.unit,
            "adjacency": self.adjacency,
        }
