"""Which models are measured."""

import math
from dataclasses import dataclass

import numpy as np

from desim import checks
from desim.problems.base import Comparators, Objective
from desim.seeds import stream

_BUDGET_FLOPS = 1.5e11  # For each algorithm: a few seconds.
_ALL_CLIENTS_UP_TO = 256
_LARGE_SAMPLE, _SMALL_SAMPLE = 100, 4
_FEWEST_EVALUATIONS = 10


@dataclass(frozen=True)
class Evaluation:
    """Measure `every` so many rounds and at the end, and a random sample of so many `clients`.

    Left at None, each is chosen to keep measuring cheap; run.json and the summary state the choice.
    Regret needs every round.
    """

    every: int | None = None
    clients: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                checks.count(f"Evaluation's {name}", value)


@dataclass(frozen=True)
class EvaluationPlan:
    every: int
    clients: tuple[int, ...]
    comparators: Comparators | None = None


def plan(wanted: Evaluation, objective: Objective, rounds: int, seed: int) -> tuple[int, tuple[int, ...]]:
    """How often to measure, and whom. Clients are given up before rounds are, since regret needs them all."""
    clients = len(objective.records)
    affordable = _BUDGET_FLOPS / max(objective.evaluation_flops, 1)
    sample = wanted.clients
    if sample is None:
        most = clients if clients <= _ALL_CLIENTS_UP_TO else _LARGE_SAMPLE
        sample = min(most, max(_SMALL_SAMPLE, int(affordable * (wanted.every or 1) / rounds)))
    sample = min(sample, clients)
    every = wanted.every
    if every is None:
        overspend = sample * rounds / affordable
        every = 1 if overspend <= 3 else min(math.ceil(overspend), max(1, rounds // _FEWEST_EVALUATIONS))
    return every, tuple(np.sort(stream(seed, "evaluation").permutation(clients)[:sample]).tolist())
