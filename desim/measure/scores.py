"""What is measured of each model by itself."""

from collections.abc import Callable, Mapping

import numpy as np

from desim.arrays import Array
from desim.constraints.base import Unconstrained
from desim.measure.report import Report
from desim.problems.base import Objective

# From models, one a row, and their round to columns of the metrics. A column that means nothing here is None.
Score = Callable[[Objective, Array, int], Mapping[str, Array | None]]

_DEAR_FLOPS = 1e6


def _training(objective: Objective, models: Array, round: int) -> dict[str, Array]:
    return {"loss": objective.losses(models, round)}


def _testing(objective: Objective, models: Array, round: int) -> dict[str, Array | None]:
    return dict(zip(("test_loss", "accuracy"), objective.test_scores(models), strict=True))


def _feasibility(objective: Objective, models: Array, round: int) -> dict[str, Array]:
    if isinstance(objective.constraint, Unconstrained):
        return {"violation": np.zeros(len(models))}
    return {"violation": np.array([objective.constraint.violation(model) for model in models])}


SCORES: list[Score] = [_training, _testing, _feasibility]


def score(objective: Objective, reports: list[Report], round: int) -> None:
    models = [report.model for report in reports]
    positions = list(range(len(models)))
    if objective.evaluation_flops > _DEAR_FLOPS:  # Followers of one leader hold equal models: measure each once.
        first: dict[bytes, int] = {}
        positions = [first.setdefault(model.tobytes(), len(first)) for model in models]
        models = list(dict(zip(positions, models, strict=True)).values())
    stacked = np.array(models)
    for measure in SCORES:
        for name, column in measure(objective, stacked, round).items():
            if column is not None:
                for report, value in zip(reports, column[positions].tolist(), strict=True):
                    report.values[name] = value


def set_consensus(reports: list[Report], mean: Array) -> None:
    distances = np.linalg.norm(np.array([report.model for report in reports]) - mean, axis=1)
    for report, distance in zip(reports, distances.tolist(), strict=True):
        report.values["consensus_error"] = distance
