"""Ways to divide a data set among clients."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.data.dataset import Dataset
from desim.errors import SettingError, warn
from desim.seeds import stream
from desim.settings_text import Described

_REGRESSION_STRATA = 10


class Split(Described, ABC):
    """Subclass this and write `assign`. No record may go to two clients, and every client needs at least one."""

    def divide(self, data: Dataset, sites: Sequence[str], seed: int) -> list[Array]:
        """The sorted rows of each client."""
        if len(sites) > len(data.targets):
            raise SettingError(
                f"there are more clients ({len(sites)}) than training records ({len(data.targets)}) in {data.name}"
            )
        return _checked(self.assign(data, sites, stream(seed, "split")), len(sites), len(data.targets))

    @abstractmethod
    def assign(self, data: Dataset, sites: Sequence[str], rng: np.random.Generator) -> list[Array]:
        """For each of the `sites`, the positions of its records in `data.features` and `data.targets`."""


def _checked(given: Any, clients: int, records: int) -> list[Array]:
    checks.instance("a split's result", given, Iterable, "a list of positions for each client")
    shares = [np.asarray(rows if isinstance(rows, np.ndarray) or np.isscalar(rows) else list(rows)) for rows in given]
    if len(shares) != clients:
        raise SettingError(f"the split has {len(shares)} lists of records, but the network has {clients} clients")
    for client, rows in enumerate(shares):
        if not rows.size:
            raise SettingError(f"the split gives client {client} no record")
        if rows.ndim != 1 or rows.dtype.kind not in "iu":
            raise SettingError(f"the split must give client {client} a list of whole positions, not {rows!r:.60}")
        if rows.min() < 0 or rows.max() >= records:
            raise SettingError(
                f"the split gives client {client} the position {rows.min() if rows.min() < 0 else rows.max()}, but the "
                f"training records go from 0 to {records - 1}. Records for testing have been set aside before"
            )
    shares = [np.sort(rows).astype(np.int64) for rows in shares]
    holders = np.bincount(np.concatenate(shares), minlength=records)
    if holders.max() > 1:
        raise SettingError(f"the split gives out record {holders.argmax()} {holders.max()} times")
    if unused := int((holders == 0).sum()):
        warn(f"the split gives {unused:,} of the {records:,} training records to no client, so they are left out")
    return shares


class _Listed(Split):
    def __init__(self, rows: Sequence[Any]) -> None:
        self._rows = rows

    def assign(self, data: Dataset, sites: Sequence[str], rng: np.random.Generator) -> list[Array]:
        return list(self._rows)


@dataclass(frozen=True)
class IID(Split):
    """Equal shares, drawn at random."""

    def assign(self, data: Dataset, sites: Sequence[str], rng: np.random.Generator) -> list[Array]:
        return np.array_split(rng.permutation(len(data.targets)), len(sites))


@dataclass(frozen=True)
class Dirichlet(Split):
    """Each class is shared out in proportions drawn from Dirichlet(`alpha`): the smaller, the more lopsided.

    A client that draws nothing gets one record from the largest. For regression, deciles stand in for classes.
    """

    alpha: float = 0.5

    def __post_init__(self) -> None:
        checks.positive("Dirichlet's alpha", self.alpha)

    def assign(self, data: Dataset, sites: Sequence[str], rng: np.random.Generator) -> list[Array]:
        strata = data.sort_keys
        if data.classes is None or data.targets.ndim > 1:
            strata = np.argsort(np.argsort(strata, kind="stable")) * _REGRESSION_STRATA // len(strata)
        owner = np.empty(len(strata), dtype=np.int64)
        for stratum in np.unique(strata):
            rows = rng.permutation(np.flatnonzero(strata == stratum))
            ends = np.round(np.cumsum(rng.dirichlet(np.full(len(sites), self.alpha)))[:-1] * len(rows))
            owner[rows] = np.searchsorted(ends, np.arange(len(rows)), side="right")
        sizes = np.bincount(owner, minlength=len(sites))
        for empty in np.flatnonzero(sizes == 0):
            largest = sizes.argmax()
            owner[rng.choice(np.flatnonzero(owner == largest))] = empty
            sizes[largest] -= 1
            sizes[empty] = 1
        return np.split(np.argsort(owner, kind="stable"), np.cumsum(sizes)[:-1])


@dataclass(frozen=True)
class Shards(Split):
    """Records are sorted by target and cut into equal shards, and each client draws `per_client` of them."""

    per_client: int = 2

    def __post_init__(self) -> None:
        checks.count("Shards' per_client", self.per_client)

    def assign(self, data: Dataset, sites: Sequence[str], rng: np.random.Generator) -> list[Array]:
        count = len(sites) * self.per_client
        if count > len(data.targets):
            raise SettingError(f"{count} shards are more than the {len(data.targets)} training records of {data.name}")
        shards = np.array_split(np.argsort(data.sort_keys, kind="stable"), count)
        hands = rng.permutation(count).reshape(len(sites), -1)
        return [np.concatenate([shards[shard] for shard in hand]) for hand in hands]


@dataclass(frozen=True)
class ByOwner(Split):
    """Each record goes to its owner: to the site of that name or, where clients have no names, in sorted order."""

    def assign(self, data: Dataset, sites: Sequence[str], rng: np.random.Generator) -> list[Array]:
        if data.owners is None:
            raise SettingError(f"{data.name} has no owners: name the column with owner=, or choose another split")
        found, owner = np.unique(data.owners, return_inverse=True)
        owners = [str(name) for name in found]
        if len(owners) != len(sites):
            raise SettingError(f"{data.name} has {len(owners)} owners, but the network has {len(sites)} clients")
        if set(owners) == set(sites):
            return [np.flatnonzero(owner == owners.index(site)) for site in sites]
        if list(sites) != [str(client) for client in range(len(sites))]:
            stranger = next(name for name in owners if name not in sites)
            raise SettingError(
                f"the owner {stranger!r} is no site of the network. {checks.suggestion(stranger, sites)}"
            )
        return [np.flatnonzero(owner == position) for position in range(len(owners))]


def default_split(data: Dataset) -> Split:
    return IID() if data.owners is None else ByOwner()


GivenSplit = Split | list[Any] | tuple[Any, ...] | Array | None  # A list holds the positions of each client's records.


def as_split(given: GivenSplit, data: Dataset) -> Split:
    example = "a split such as ds.Dirichlet(0.5), or a list of positions for each client"
    checks.instance("split", given, Split | list | tuple | np.ndarray | None, example)
    return default_split(data) if given is None else given if isinstance(given, Split) else _Listed(list(given))
