"""DPDOPFO paper, Table 3: MNIST 0 against 1 in an ℓ1 ball, with RobustDPDOPFO and PrivateDSGD beside it.

`epsilon` is spent in every round by dpdopfo and dp_psgd, as in the paper, and over the whole run by robust and
private_dsgd, whose steps benchmarks/tuning.py chose. Compare the totals in the summary. They are for one record
replaced, as the paper defines it, but that of dp_psgd is for one added or removed.
"""

import desim as ds


def scenario(
    epsilon: float = 0.1, rounds: int = 100, loss: float = 0.0, latency_s: float = 0.0, quick: bool = False
) -> ds.Scenario:
    images = ds.mnist(classes=(0, 1), records=1000 if quick else None)
    return ds.Scenario(
        network=ds.Network(ds.random_directed(20, degree=3), ds.Link(latency_s=latency_s, loss=loss)),
        problem=ds.Logistic(images, ds.Dirichlet(0.5), ds.L1Ball(10)),
        algorithms={
            "dpdopfo": ds.DPDOPFO(step=0.05, round_epsilon=epsilon, exchanges=2),
            "dpdopfo_no_noise": ds.DPDOPFO(step=0.05, exchanges=2),
            "dp_psgd": ds.DPPSGD(step=0.03, round_epsilon=epsilon),
            "psgd": ds.PSGD(step=0.5),
            "frank_wolfe": ds.FrankWolfe(),
            "robust": ds.RobustDPDOPFO(epsilon, step=lambda t: 0.2 / (1 + t / 20), adjacency="replace_one"),
            "private_dsgd": ds.PrivateDSGD(epsilon, step=lambda t: 0.0125 / (1 + t / 20), adjacency="replace_one"),
        },
        rounds=min(rounds, 10) if quick else rounds,
        compute_s=0.001,
        round_s=1.0,
        evaluation=ds.Evaluation(every=5),
    )
