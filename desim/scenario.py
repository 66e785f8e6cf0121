"""What a run compares, and under which conditions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from desim import checks
from desim.client.algorithm import Algorithm, check_pacing
from desim.distributions import Distribution, Quantity, as_distribution
from desim.errors import SettingError
from desim.measure.evaluation import Evaluation
from desim.network.network import Network
from desim.problems.problem import Problem

_MOST_MODEL_BYTES = 1e13  # The trace adds bytes up in 64 bits.

ENGINES = ("auto", "event", "stacked")


@dataclass(frozen=True)
class Scenario:
    """Each of `algorithms`, by label, runs on its own copy of the same network and problem.

    `compute_s` is the simulated time of one minibatch gradient, for all clients or as a list with one each. A client
    waits up to `patience_s` for its neighbours, by default enough for slow messages; `round_s` sets a fixed timetable
    instead. A run ends after `rounds`, at `stop_s`, or when its curve reaches `stop_accuracy`. A message more
    than `horizon_rounds` ahead of a client that gathers is dropped. With `model_bytes`, messages are sized as if the
    model were that large, while the problem's own does the learning. `conclusion` is a function from the finished Run
    to sentences, which are printed under a short table. `engine` is "event", "stacked", or "auto" for the stacked one
    where a run is large and it gives the same results.
    """

    network: Network
    problem: Problem
    algorithms: Mapping[str, Algorithm]
    rounds: int = 100
    _: KW_ONLY
    compute_s: Quantity | Sequence[Quantity] = 0.05
    patience_s: float | None = None
    round_s: float | None = None
    evaluation: Evaluation = field(default_factory=Evaluation)
    stop_s: float | None = None
    stop_accuracy: float | None = None
    horizon_rounds: int = 64
    model_bytes: float | None = None
    conclusion: Callable[[Any], str | Iterable[str]] | None = None
    engine: str = "auto"

    def __post_init__(self) -> None:
        checks.instance("network", self.network, Network, "a ds.Network, such as ds.Network(ds.ring(8))")
        checks.instance("problem", self.problem, Problem, "a problem, such as ds.Logistic(ds.digits())")
        checks.instance("evaluation", self.evaluation, Evaluation, "a ds.Evaluation")
        checks.instance("algorithms", self.algorithms, Mapping, 'a dict by label, such as {"dgd": ds.DGD()}')
        if not self.algorithms:
            raise SettingError("algorithms is empty")
        for label, algorithm in self.algorithms.items():
            if not isinstance(label, str) or not label.strip():
                raise SettingError(f"an algorithm's label must be some text, not {label!r}")
            checks.instance(f"algorithm {label!r}", algorithm, Algorithm, "an instance of ds.Algorithm")
            if algorithm.network is not None and algorithm.network.sites != self.network.sites:
                raise SettingError(f"the network of algorithm {label!r} must have the scenario's clients")
        checks.count("rounds", self.rounds)
        checks.count("horizon_rounds", self.horizon_rounds)
        checks.choice("engine", self.engine, ENGINES)
        check_pacing(self.patience_s, self.round_s)
        compute_times(self)
        if self.conclusion is not None and not callable(self.conclusion):
            raise SettingError("conclusion must be a function of the run. Fixed text belongs in the file's docstring")
        if self.stop_s is not None:
            checks.positive("stop_s", self.stop_s)
        if self.stop_accuracy is not None:
            checks.fraction("stop_accuracy", self.stop_accuracy)
        if self.model_bytes is not None:
            checks.between("model_bytes", self.model_bytes, 1, _MOST_MODEL_BYTES)


def compute_times(scenario: Scenario) -> list[Distribution]:
    given, clients = scenario.compute_s, scenario.network.clients
    if isinstance(given, str) or not isinstance(given, Sequence | np.ndarray):
        return [as_distribution("compute_s", given)] * clients
    if len(given) != clients:
        raise SettingError(f"compute_s has {len(given)} values for {clients} clients")
    return [as_distribution("compute_s", each) for each in given]
