"""Clients chase an optimum that drifts and twice jumps, with a step size set by how much the problem changes.

Regret is measured against each round's own optimum. A step that shrinks with time suits a fixed problem, but here it
leaves the clients ever slower to follow. Corollary 1's constant step keeps up.
"""

import numpy as np

import desim as ds


def scenario(
    drift: float = 0.005, jumps: int = 2, loss: float = 0.0, clients: int = 20, rounds: int = 300, seed: int = 0
) -> ds.Scenario:
    centres = 0.5 * np.random.default_rng(seed).standard_normal((clients, 10))
    shifts = [rounds * jump // (jumps + 1) + 1 for jump in range(1, jumps + 1)]
    problem = ds.DriftingQuadratic(centres, ds.L2Ball(2), drift=drift, orbit=0.5, shifts=shifts)
    step = ds.corollary_step(problem, clients, rounds, beta=0.2, seed=seed)
    return ds.Scenario(
        network=ds.Network(ds.random_directed(clients, degree=3), ds.Link(latency_s=0.02, loss=loss)),
        problem=problem,
        algorithms={
            "corollary_step": ds.DPDOPFO(
                step=step, description=f"DPDOPFO without noise, at a constant step of {step:.3f}."
            ),
            "shrinking_step": ds.DPDOPFO(
                step=lambda round: 1 / (round + 1), description="The same, at a step of 1/(t + 1)."
            ),
        },
        rounds=rounds,
        round_s=0.2,
        evaluation=ds.Evaluation(every=1),
    )
