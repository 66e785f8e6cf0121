"""RobustDPDOPFO trains the DPDOPFO paper's CNN while a fifth of the messages are lost.

A round is one batch for each client. `epsilon` is the total for the run, and 0 stands for no noise and no privacy.
With noise, batches are larger Poisson samples, and tanh takes the place of ReLU, since it suffers less from clipping.
The steps were tuned, and the manual's figures measured, without `healing`.
"""

import desim as ds
from desim import checks

DATA = ("mnist", "fashion_mnist", "cifar10")


def scenario(
    data: str = "mnist",
    alpha: float = 0.5,
    epsilon: float = 0.0,
    rounds: int = 500,
    loss: float = 0.2,
    latency_s: float = 0.0,
    quick: bool = False,
    healing: bool = False,
) -> ds.Scenario:
    images = getattr(ds, checks.choice("data", data, DATA))(records=1000 if quick else None)
    if epsilon:
        network, scale, first_step, batch_size = ds.cnn(activation="tanh"), 24, 0.02, 128
    else:
        network, scale, first_step, batch_size = ds.cnn(), 12, 0.025, 32
    robust = ds.RobustDPDOPFO(
        epsilon or None, step=lambda t: first_step / (1 + t / 20), heal=None if healing else 0, batch_size=batch_size
    )
    return ds.Scenario(
        network=ds.Network(ds.random_directed(20, degree=3), ds.Link(latency_s=latency_s, loss=loss)),
        problem=ds.Neural(network, images, ds.Dirichlet(alpha), ds.PerLayer("spectral", scale)),
        algorithms={"robust": robust},
        rounds=min(rounds, 10) if quick else rounds,
        compute_s=0.01,
        round_s=1.0,
        evaluation=ds.Evaluation(every=max(1, rounds // 5), clients=5),
    )
