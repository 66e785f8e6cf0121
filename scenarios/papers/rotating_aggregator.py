"""Rotating-aggregator paper, Tables 1 to 8: a central server and a rotating aggregator, with and without DP-SGD.

Five clients, numbered from 1 as in the paper, hold equal random shares of `data` (mnist or cifar10). The graph is the
one that the paper's Table 5 implies. `election`, `private` and `clipping` are those of ds.RotatingDPFedAvg.
"""

import networkx as nx

import desim as ds
from desim import checks

DATA = ("mnist", "fashion_mnist", "cifar10")
EDGES = [(1, 2), (1, 5), (2, 3), (2, 4), (2, 5), (3, 4), (4, 5)]


def scenario(
    data: str = "mnist",
    step: float = 0.1,
    private_step: float = 0.3,
    noise_multiplier: float = 0.5,
    clipping: str = "example",
    private: str = "all",
    election: str = "rotating_degree",
    rounds: int = 5,
    loss: float = 0.0,
    latency_s: float = 0.0,
    quick: bool = False,
) -> ds.Scenario:
    images = getattr(ds, checks.choice("data", data, DATA))(records=1000 if quick else None)
    graph = nx.empty_graph(range(1, 6))
    graph.add_edges_from(EDGES)
    privacy = {"noise_multiplier": noise_multiplier, "clip": 1.0, "clipping": clipping, "private": private}
    return ds.Scenario(
        network=ds.Network(graph, ds.Link(latency_s=latency_s, loss=loss)),
        problem=ds.Neural(ds.cnn(), images, ds.IID()),
        algorithms={
            "central": ds.FedAvg(step=step),
            "central_dp": ds.FedAvg(step=private_step, **privacy),
            "peer": ds.RotatingDPFedAvg(step=step, election=election),
            "peer_dp": ds.RotatingDPFedAvg(step=private_step, election=election, **privacy),
        },
        rounds=rounds,
        compute_s=0.01,
        patience_s=1.0,
        evaluation=ds.Evaluation(every=1, clients=5),
    )
