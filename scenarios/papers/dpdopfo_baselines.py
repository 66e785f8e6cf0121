"""DPDOPFO paper, Table 2 and Figures 2 to 5: a CNN under DPDOPFO, FedAvg, Swarm Learning and DGD.

Every round is one local epoch. `data` is mnist or fashion_mnist, and a smaller `alpha` makes clients' data less alike:
the figures use 0.5, and the table 0.85, 0.65 and 0.45. The paper names no feasible set, so each layer gets a
spectral-norm ball. DPDOPFO runs with the published noise and without any.
`exchanges=2` is the paper's exact form; the manual's figures were measured with 1.
"""

import desim as ds
from desim import checks

DATA = ("mnist", "fashion_mnist")
CLIENTS, BATCH_SIZE = 20, 32


class EpochDGD(ds.Algorithm):
    """DGD with a local epoch in place of one gradient step, so that it sees as much data as the others."""

    def run(self, client):
        x = client.initial_model
        for t in client.rounds():
            client.broadcast(x=x)
            inbox = yield client.gather()
            x = client.constraint.project((yield client.train(inbox.mix("x"), self.step(t), epochs=1)))
            client.report(x)


def scenario(
    data: str = "mnist",
    alpha: float = 0.5,
    round_epsilon: float = 0.1,
    rounds: int = 10,
    loss: float = 0.0,
    latency_s: float = 0.0,
    quick: bool = False,
    exchanges: int = 1,
) -> ds.Scenario:
    images = getattr(ds, checks.choice("data", data, DATA))(records=1000 if quick else None)
    mean_epoch = max(1, round(len(images.targets) / CLIENTS / BATCH_SIZE))
    return ds.Scenario(
        network=ds.Network(ds.random_directed(CLIENTS, degree=3), ds.Link(latency_s=latency_s, loss=loss)),
        problem=ds.Neural(ds.cnn(), images, ds.Dirichlet(alpha), ds.PerLayer("spectral"), batch_size=BATCH_SIZE),
        algorithms={
            "dpdopfo": ds.DPDOPFO(step=0.05, round_epsilon=round_epsilon, local_epochs=1, exchanges=exchanges),
            "dpdopfo_no_noise": ds.DPDOPFO(step=0.05, local_epochs=1, exchanges=exchanges),
            "fedavg": ds.FedAvg(step=0.05, patience_s=1.0),
            "swarm": ds.Swarm(sync_batches=mean_epoch, patience_s=1.0),
            "dgd": EpochDGD(step=0.01),
        },
        rounds=min(rounds, 2) if quick else rounds,
        compute_s=0.01,
        round_s=5.0,
        evaluation=ds.Evaluation(every=max(1, rounds // 5), clients=3),
    )
