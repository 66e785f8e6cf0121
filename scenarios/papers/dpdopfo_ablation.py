"""DPDOPFO paper, Table 4: the full method, without tracking, and with a projection in place of the oracle.

The table names no data set; its accuracies suggest Fashion-MNIST. The published noise leaves all three at chance, so
set `noise` to false to see what each part does.
`exchanges=2` is the paper's exact form; the manual's figures were measured with 1.
"""

import desim as ds
from desim import checks

DATA = ("mnist", "fashion_mnist")


def scenario(
    data: str = "fashion_mnist",
    noise: bool = True,
    rounds: int = 10,
    loss: float = 0.0,
    latency_s: float = 0.0,
    quick: bool = False,
    exchanges: int = 1,
) -> ds.Scenario:
    images = getattr(ds, checks.choice("data", data, DATA))(records=1000 if quick else None)
    shared = {
        "step": 0.05,
        "round_epsilon": 0.1 if noise else None,
        "local_epochs": 1,
        "local_step": 0.01,
        "exchanges": exchanges,
    }
    return ds.Scenario(
        network=ds.Network(ds.random_directed(20, degree=3), ds.Link(latency_s=latency_s, loss=loss)),
        problem=ds.Neural(ds.cnn(), images, ds.Dirichlet(0.5), ds.PerLayer("spectral")),
        algorithms={
            "full": ds.DPDOPFO(**shared),
            "no_tracking": ds.DPDOPFO(**shared, tracking=False),
            "projection": ds.DPDOPFO(**shared, projection_step=shared["local_step"]),
        },
        rounds=min(rounds, 2) if quick else rounds,
        compute_s=0.01,
        round_s=5.0,
        evaluation=ds.Evaluation(every=max(1, rounds // 5), clients=3),
    )
