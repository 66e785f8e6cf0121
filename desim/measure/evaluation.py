"""Which models are measured."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.errors import SettingError
from desim.network.effects import Site
from desim.network.network import Network
from desim.problems.base import Comparators, Objective
from desim.seeds import stream
from desim.trace.names import check_measure_name

_BUDGET_FLOPS = 1.5e11  # For each algorithm: a few seconds.
_ALL_CLIENTS_UP_TO = 256
_LARGE_SAMPLE, _SMALL_SAMPLE = 100, 4
_FEWEST_EVALUATIONS = 10


Metric = Callable[[Array], float]


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Measure `every` so many rounds and at the end, and a random sample of so many `clients`, or those in a list.

    Left at None, each is chosen to keep measuring cheap; run.json and the summary state the choice.
    Regret needs every round. `metrics` names functions from the flat model to a number, and each becomes a column.
    """

    every: int | None = None
    clients: int | Iterable[Site] | None = None
    metrics: Mapping[str, Metric] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        checks.optional(checks.count, "Evaluation's every", self.every)
        if isinstance(self.clients, Iterable) and not isinstance(self.clients, str):
            object.__setattr__(self, "clients", tuple(self.clients))
            if not self.clients:
                raise SettingError("Evaluation's list of clients is empty")
        else:
            checks.optional(checks.count, "Evaluation's clients, unless it is a list,", self.clients)
        checks.instance("Evaluation's metrics", self.metrics, Mapping, 'a dict, such as {"norm": np.linalg.norm}')
        for name, metric in self.metrics.items():
            check_measure_name(name)
            checks.instance(f"the metric {name!r}", metric, Callable, "a function of the model")

    def __repr__(self) -> str:
        metrics = f", metrics={list(self.metrics)}" if self.metrics else ""  # A function's text holds an address.
        return f"Evaluation(every={self.every}, clients={self.clients}{metrics})"


@dataclass(frozen=True)
class EvaluationPlan:
    every: int
    clients: tuple[int, ...]
    comparators: Comparators | None = None
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    liars: frozenset[int] = frozenset()  # Nodes whose models count in no result.


def plan(
    wanted: Evaluation, objective: Objective, network: Network, rounds: int, seed: int
) -> tuple[int, tuple[int, ...]]:
    """How often to measure, and whom. Clients are given up before rounds are, since regret needs them all."""
    clients, liars = len(objective.records), set(network.liars(with_server=False))
    if len(liars) == clients:
        raise SettingError("every client is Byzantine, and results cover only honest ones: leave one out")
    affordable = _BUDGET_FLOPS / max(objective.evaluation_flops, 1)
    if isinstance(wanted.clients, Iterable):
        chosen = sorted({network.number(site) for site in wanted.clients})
        if chosen[-1] >= clients:
            raise SettingError("Evaluation's clients cannot list the server, which is measured whenever it reports")
        if not (chosen := [client for client in chosen if client not in liars]):
            raise SettingError("all of Evaluation's clients are Byzantine, and results cover only honest ones")
        sample: int | None = len(chosen)
    else:
        chosen, sample = [], wanted.clients
    if sample is None:
        most = clients if clients <= _ALL_CLIENTS_UP_TO else _LARGE_SAMPLE
        sample = min(most, max(_SMALL_SAMPLE, int(affordable * (wanted.every or 1) / rounds)))
    sample = min(sample, clients - len(liars))
    every = wanted.every
    if every is None:
        overspend = sample * rounds / affordable
        every = 1 if overspend <= 3 else min(math.ceil(overspend), max(1, rounds // _FEWEST_EVALUATIONS))
    order = stream(seed, "evaluation").permutation(clients)
    return every, tuple(chosen or np.sort(order[~np.isin(order, list(liars))][:sample]).tolist())
