"""Does averaging still find the average when some links are one-way?

On a one-way ring, client 0 is also heard by many others. Plain averaging (DGD) agrees on a point that leans towards
those who are heard most, and stays there. Push-sum sends a weight along with the value, and dividing by it undoes the
lean.

Try --set listeners=0: everyone is heard equally, and the bias is gone.
"""

import networkx as nx
import numpy as np

import desim as ds

PICTURE = "gap"


def scenario(listeners: int = 6, clients: int = 10, rounds: int = 300, seed: int = 0) -> ds.Scenario:
    graph = nx.cycle_graph(clients, nx.DiGraph)
    graph.add_edges_from((0, listener) for listener in range(2, min(clients, 2 + listeners)))
    return ds.Scenario(
        network=ds.Network(graph, ds.Link(latency_s=0.05)),
        problem=ds.Quadratic(np.random.default_rng(seed).normal(size=(clients, 10))),
        algorithms={
            "plain averaging": ds.DGD(step=lambda round: 1 / round),
            "push-sum": ds.GradientPush(step=lambda round: 1 / round),
        },
        rounds=rounds,
    )
