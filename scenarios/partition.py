"""Some of the clients are cut off for a while, and then the network heals.

Under DGD each side learns on from the classes that it holds, so the two drift apart, and agree again afterwards.
FedAvg's server goes on without those cut off, and a Swarm leader reaches only its own side. With `one_way`, those cut
off still hear the others, but are not heard. `file` takes your own network.
"""

import desim as ds

PICTURE = "accuracy"


def scenario(
    start_s: float = 40.0,
    end_s: float = 70.0,
    one_way: bool = False,
    cut_off: int = 4,
    clients: int = 12,
    file: str = "",
    rounds: int = 200,
) -> ds.Scenario:
    faults = [ds.Partition(range(cut_off), start_s, end_s, one_way=one_way)]
    link = ds.Link(latency_s=ds.LogNormal(median=0.02, sigma=0.3))
    return ds.Scenario(
        network=ds.read_network(file, faults=faults) if file else ds.Network(ds.grid(clients), link, faults=faults),
        problem=ds.Logistic(ds.digits(), split=ds.Shards(2)),
        algorithms={"dgd": ds.DGD(step=0.3), "fedavg": ds.FedAvg(step=0.5), "swarm": ds.Swarm(step=0.5)},
        rounds=rounds,
        compute_s=0.02,
        round_s=0.5,
        evaluation=ds.Evaluation(every=1),
    )
