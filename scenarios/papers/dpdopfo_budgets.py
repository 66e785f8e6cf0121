"""DPDOPFO paper, Figures 6 and 7: a CNN at a per-round ε of 0.05, 0.1, 1 and 2.

`data` is mnist or fashion_mnist. The noise has the scale of the paper's Lemma 1, which is far larger than the weights.
`epsilon_factor` multiplies all four budgets, to find where learning begins.
`exchanges=2` is the paper's exact form; the manual's figures were measured with 1.
"""

import desim as ds
from desim import checks

DATA = ("mnist", "fashion_mnist")


def scenario(
    data: str = "mnist",
    epsilon_factor: float = 1.0,
    rounds: int = 10,
    loss: float = 0.0,
    latency_s: float = 0.0,
    quick: bool = False,
    exchanges: int = 1,
) -> ds.Scenario:
    images = getattr(ds, checks.choice("data", data, DATA))(records=1000 if quick else None)
    budgets = [epsilon_factor * published for published in (0.05, 0.1, 1, 2)]
    return ds.Scenario(
        network=ds.Network(ds.random_directed(20, degree=3), ds.Link(latency_s=latency_s, loss=loss)),
        problem=ds.Neural(ds.cnn(), images, ds.Dirichlet(0.5), ds.PerLayer("spectral")),
        algorithms={
            f"epsilon_{each:g}": ds.DPDOPFO(step=0.05, round_epsilon=each, local_epochs=1, exchanges=exchanges)
            for each in budgets
        },
        rounds=min(rounds, 2) if quick else rounds,
        compute_s=0.01,
        round_s=5.0,
        evaluation=ds.Evaluation(every=max(1, rounds // 5), clients=3),
    )
