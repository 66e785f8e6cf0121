"""DPDOPFO paper, Table 1: the linear oracle against the projection, on each feasible set.

Clients with different quadratic losses agree on a side × side matrix. `feasible_set` is simplex, l1, l2, nuclear,
trace or polytope. Both algorithms approach the same optimum; the table is about what a step costs, so raise `side`
and time each with --only. benchmarks/oracles.py times the two operations alone.
"""

import numpy as np

import desim as ds
from desim import checks


def polytope(dimension: int, rng: np.random.Generator) -> ds.Polytope:
    """A cube, cut by random half-spaces."""
    normals = np.vstack([np.eye(dimension), -np.eye(dimension), rng.standard_normal((dimension, dimension))])
    return ds.Polytope(normals, np.ones(len(normals)))


def scenario(
    feasible_set: str = "nuclear",
    side: int = 5,
    rounds: int = 200,
    loss: float = 0.0,
    latency_s: float = 0.0,
    quick: bool = False,
    seed: int = 0,
) -> ds.Scenario:
    rng, clients = np.random.default_rng(seed), 8
    sets = {
        "simplex": ds.Simplex,
        "l1": lambda: ds.L1Ball(1),
        "l2": lambda: ds.L2Ball(1),
        "nuclear": lambda: ds.NuclearBall(1, (side, side)),
        "trace": lambda: ds.TraceBall(1, (side, side)),
        "polytope": lambda: polytope(side**2, rng),
    }
    centres = rng.standard_normal((clients, checks.count("side", side) ** 2))
    return ds.Scenario(
        network=ds.Network(ds.random_directed(clients, degree=3), ds.Link(latency_s=latency_s, loss=loss)),
        problem=ds.Quadratic(centres, sets[checks.choice("feasible_set", feasible_set, sets)]()),
        algorithms={
            "oracle": ds.DPDOPFO(step=lambda t: 2 / (t + 2), exchanges=2),
            "projection": ds.DPDOPFO(projection_step=0.1, exchanges=2),
        },
        rounds=min(rounds, 10) if quick else rounds,
        round_s=1.0,
    )
