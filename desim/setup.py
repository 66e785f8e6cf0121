"""Everything that one algorithm's simulation depends on, with all defaults resolved."""

from collections.abc import Sequence
from dataclasses import dataclass

from desim.client.algorithm import Algorithm
from desim.client.stand_in import StandIn
from desim.distributions import Distribution
from desim.measure.evaluation import EvaluationPlan
from desim.network.network import Network
from desim.network.round_graphs import Graphs
from desim.problems.base import Objective


@dataclass(frozen=True)
class Setup:
    label: str
    algorithm: Algorithm
    network: Network
    graphs: Graphs
    objective: Objective
    seed: int
    rounds: int
    compute_s: Sequence[Distribution]  # One a client.
    patience_s: float  # On a timetable, the length of a slot.
    round_s: float | None
    horizon_rounds: int
    evaluation: EvaluationPlan
    stop_s: float | None
    stop_accuracy: float | None
    stand_in: StandIn | None = None

    @property
    def has_server(self) -> bool:
        return hasattr(self.algorithm, "serve")

    @property
    def nodes(self) -> int:
        return self.network.clients + self.has_server

    @property
    def liars(self) -> list[int]:
        return self.network.liars(with_server=self.has_server)

    @property
    def honest_clients(self) -> list[int]:
        return sorted(set(range(self.network.clients)).difference(self.liars))
