"""How much an online problem changes, and the step size that suits it.

Over rounds t = 1 … T, H_T sums the largest change of any client's loss anywhere in the feasible set from round t to
t + 1, and D_T sums the largest change of its gradient.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.errors import SettingError
from desim.problems.base import Objective
from desim.problems.problem import Problem

LocalValues = Callable[[Array, int], tuple[Array, Array]]  # (model, round) -> each client's loss and gradient.

_ROUNDS_SAMPLED = 8
_PROBES = 4


def corollary_step(
    problem: Problem, clients: int | Sequence[str], rounds: int, *, beta: float = 1.0, seed: int = 0
) -> float:
    """The Frank–Wolfe step of DPDOPFO's Corollary 1, β·√((H_T + 1) / T), capped at 1.

    `clients` is their number, or the network's `sites`. A problem that never changes has H_T = 0.
    """
    checks.instance("problem", problem, Problem, "a problem, such as ds.DriftingQuadratic(...)")
    sites = clients if isinstance(clients, Sequence) else [str(i) for i in range(checks.count("clients", clients))]
    checks.count("rounds", rounds)
    checks.positive("beta", beta)
    objective = problem.build(sites, checks.count("seed", seed, 0))
    variation = objective.facts(rounds).get("H_T") if objective.changes else 0.0
    if variation is None:
        raise SettingError("H_T is finite only on a bounded set: give the problem a constraint, such as ds.L2Ball(10)")
    return min(1.0, beta * math.sqrt((variation + 1) / rounds))


def shift_rounds(shifts: Iterable[int]) -> tuple[int, ...]:
    """The checked rounds in which a problem changes abruptly, in order."""
    checks.instance("shifts", shifts, Iterable, "a list of rounds, such as [100, 200]")
    rounds = sorted(checks.count("the round of a shift", round, minimum=2) for round in shifts)
    if len(set(rounds)) < len(rounds):
        raise SettingError(f"shifts names a round twice: {rounds}")
    return tuple(rounds)


def estimated_variation(
    objective: Objective, local: LocalValues, rounds: int, shifts: Sequence[int] = ()
) -> dict[str, Any]:
    """H_T and D_T from every shift and a sample of other rounds. Each maximum is searched for, so they err low."""
    if math.isinf(objective.constraint.diameter):
        return {}
    abrupt = {shift - 1 for shift in shifts if shift - 1 <= rounds}
    ordinary = [round for round in range(1, rounds + 1) if round not in abrupt]
    totals = sum((_largest_change(objective, local, round) for round in sorted(abrupt)), np.zeros(2))
    if ordinary:
        sample = ordinary[:: math.ceil(len(ordinary) / _ROUNDS_SAMPLED)]
        totals += len(ordinary) * np.mean([_largest_change(objective, local, round) for round in sample], axis=0)
    return {"H_T": float(totals[0]), "D_T": float(totals[1]), "variation_exact": False}


def _largest_change(objective: Objective, local: LocalValues, round: int) -> Array:
    """Climb from the initial model, each time to the vertex towards which the most changed loss changes more."""
    model, largest = objective.initial_model, np.zeros(2)
    for _ in range(_PROBES):
        (losses, gradients), (next_losses, next_gradients) = local(model, round), local(model, round + 1)
        change, slopes = next_losses - losses, next_gradients - gradients
        steepness = np.linalg.norm(slopes, axis=1)
        largest = np.maximum(largest, [np.abs(change).max(), steepness.max()])
        client = np.abs(change).argmax() if largest[0] > 1e-9 else steepness.argmax()
        model = objective.constraint.oracle(slopes[client] if change[client] < 0 else -slopes[client])
    return largest
