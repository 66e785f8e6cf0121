"""Clients learn to read digits over one-way links that change every round and lose messages.

Each client holds a lopsided share of 1,438 handwritten digits, so it must learn from the others. Every method gets
the same data, links and start.
"""

import desim as ds


def scenario(loss: float = 0.2, clients: int = 20, rounds: int = 100) -> ds.Scenario:
    return ds.Scenario(
        network=ds.Network(
            topology=ds.random_directed(clients, degree=3),
            link=ds.Link(latency_s=ds.LogNormal(median=0.04, sigma=0.5), loss=loss, bandwidth_bps=10e6),
        ),
        problem=ds.Logistic(ds.digits(), split=ds.Dirichlet(0.5), constraint=ds.L2Ball(10)),
        algorithms={
            "dpdopfo": ds.DPDOPFO(
                step=0.05,
                round_epsilon=0.1,
                description="The published private method. Its noise is about 250 a weight, on weights below 1, "
                "so it drowns the model and can only guess.",
            ),
            "dpdopfo_no_noise": ds.DPDOPFO(
                step=0.05,
                description="The same without noise. Each lost message leaves a lasting error in its estimate of "
                "the gradient.",
            ),
            "robust": ds.RobustDPDOPFO(
                description="DPDOPFO repaired: the next message to get through makes up for the lost ones."
            ),
            "robust_private": ds.RobustDPDOPFO(
                epsilon=4.0, description="The same with clipped, noised gradients, and a guarantee that is proved."
            ),
            "dgd": ds.DGD(step=0.5),
            "swarm": ds.Swarm(step=0.5),
            "fedavg": ds.FedAvg(step=0.5),
            "rotating_dp": ds.RotatingDPFedAvg(step=0.5, noise_multiplier=3.0, clip=2.0),
        },
        rounds=rounds,
        compute_s=0.05,  # simulated time of one minibatch gradient
        patience_s=0.5,  # how long a client waits for its neighbours in a round
    )
