"""Unequal devices crash and return at random, and two of them are far slower than the rest.

Every method keeps going; they differ in how long they wait for peers that are down or slow. A device that crashes
restarts from the last model that it reported. `file` takes your own network.
"""

import desim as ds

PICTURE = "accuracy"


def scenario(
    mean_up_s: float = 20.0,
    mean_down_s: float = 5.0,
    slowdown: float = 8.0,
    patience_s: float = 0.3,
    clients: int = 16,
    file: str = "",
    stop_s: float = 40.0,
) -> ds.Scenario:
    faults = [
        ds.Churn(mean_up_s, mean_down_s),
        ds.Straggler(None, slowdown=ds.LogNormal(median=1, sigma=0.3)),
        ds.Straggler([0, 1], slowdown=slowdown),
    ]
    link = ds.Link(latency_s=ds.LogNormal(median=0.03, sigma=0.5), loss=0.02)
    return ds.Scenario(
        network=ds.read_network(file, faults=faults) if file else ds.Network(ds.grid(clients), link, faults=faults),
        problem=ds.Logistic(ds.digits(), split=ds.Dirichlet(0.5)),
        algorithms={
            "dgd": ds.DGD(step=0.5),
            "gossip learning": ds.GossipLearning(step=0.5),
            "fedavg": ds.FedAvg(step=0.5),
            "swarm": ds.Swarm(step=0.5),
        },
        rounds=1000,
        stop_s=stop_s,
        compute_s=0.05,
        patience_s=patience_s,
    )
