"""What a client needs of an engine, beside the answers to its requests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from desim.arrays import Array
from desim.client.elections import Election, Rule
from desim.client.merging import Merging
from desim.client.message import Message
from desim.network.graph import Neighbourhood
from desim.network.network import Network
from desim.network.round_graphs import Graphs
from desim.privacy.release import Release
from desim.problems.base import Objective


@dataclass(frozen=True)
class Facts:
    """What is the same for every node, throughout a run."""

    network: Network
    objective: Objective
    nodes: int  # The clients, and the server if there is one.
    seed: int
    last_round: int
    patience_s: float
    round_s: float | None
    mean_records: float
    liars: frozenset[int] = frozenset()  # No algorithm is told.
    merging: Merging = field(default_factory=lambda: Merging(None))

    @cached_property
    def links_recur(self) -> bool:
        return self.nodes > self.network.clients or Graphs(self.network.topology, self.seed).links_recur

    @cached_property
    def max_degree(self) -> int:
        return int(np.bincount(Graphs(self.network.topology, self.seed).at(1, 0.0).dst, minlength=1).max())


class Host(Protocol):
    """One node's state, and what it can do at once. The client has checked every argument."""

    id: int
    seed: int  # Of the node's own random streams.

    @property
    def time_s(self) -> float: ...

    @property
    def round(self) -> int: ...

    @property
    def latest_round(self) -> int: ...

    @property
    def completed_round(self) -> int: ...

    @property
    def neighbourhood(self) -> Neighbourhood: ...

    @property
    def mean_degree(self) -> float: ...

    @property
    def model(self) -> Array:
        """The last one reported."""

    @property
    def statistics(self) -> Array:
        """A copy of BatchNorm's, or nothing if they are not to be sent."""

    def set_statistics(self, statistics: Array) -> None: ...

    def begin_round(self, round: int) -> None: ...

    def next_round(self) -> bool:
        """Move on, past any rounds that went by while the node was down. False after the last."""

    def report(self, model: Array, measures: Mapping[str, float]) -> None: ...

    def send(self, receivers: Sequence[int], message: Message) -> None: ...

    def relay(self, targets: Sequence[int], message: Message, copies: int, retries: int) -> None: ...

    def record_release(self, release: Release) -> None: ...

    def elect(self, rule: Rule, round: int) -> Election: ...

    def hops(self, origin: int, target: int) -> int: ...

    def members(self) -> tuple[int, ...]: ...

    def training_time_s(self, epochs: float, batches: int | None) -> float: ...
