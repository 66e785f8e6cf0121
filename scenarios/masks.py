"""Clients get close to a trusted server's accuracy at the same ε, with no server, over links that lose messages.

Neighbours add masks: noise with opposite signs, which hides each message and cancels in the average. RobustPush has its
defaults here, and gossip is tuned for 20% loss at ε = 1. docs/masks.md compares them with each one tuned.
"""

import networkx as nx

import desim as ds

AHEAD = (1, 3, 7)


def scenario(
    loss: float = 0.2, epsilon: float = 1.0, colluders: int = 0, clients: int = 20, rounds: int = 100
) -> ds.Scenario:
    links = nx.empty_graph(clients, nx.DiGraph)
    links.add_edges_from((i, (i + ahead) % clients) for i in range(clients) for ahead in AHEAD if ahead % clients)
    return ds.Scenario(
        network=ds.Network(links, ds.Link(latency_s=ds.LogNormal(median=0.04, sigma=0.5), loss=loss)),
        problem=ds.Logistic(ds.digits(), split=ds.Dirichlet(0.5), constraint=ds.L2Ball(10)),
        algorithms={
            "own_noise": ds.RobustPush(epsilon=epsilon, description="Each client adds all of the noise itself."),
            "masks_gossip": ds.PrivateDSGD(
                epsilon,
                step=lambda t: 0.3 * (1 - t / (rounds + 1)),
                masks=ds.Masks(colluders, ratio=1.4),
                description="Masks with plain averaging. Each lost message leaves some of them uncancelled.",
            ),
            "masks_robust": ds.RobustPush(
                epsilon=epsilon,
                masks=ds.Masks(colluders),
                description="Masks over running sums, which loss only delays.",
            ),
        },
        rounds=rounds,
        compute_s=0.05,
        patience_s=0.5,
    )
