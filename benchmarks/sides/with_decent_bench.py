"""decent-bench, which passes messages between agents but has no clock and no trace."""

import time

import decent_bench
import networkx as nx
import numpy as np
import work
from decent_array import interoperability as iop
from decent_array.types import Devices, Frameworks
from decent_bench.agents import Agent
from decent_bench.algorithms import federated, p2p
from decent_bench.costs import QuadraticCost
from decent_bench.networks import FedNetwork, P2PNetwork


def agents(curvatures: np.ndarray, centres: np.ndarray, rounds: int) -> list[Agent]:
    """They keep no history of their models, which is their fastest setting."""
    pairs = zip(curvatures, centres, strict=True)
    costs = (QuadraticCost(iop.from_numpy(matrix), iop.from_numpy(-matrix @ centre)) for matrix, centre in pairs)
    return [Agent(cost, state_snapshot_period=rounds) for cost in costs]


def models(holders: list[Agent]) -> list[list[float]]:
    return [iop.to_numpy(agent.x).tolist() for agent in holders]


def dgd(rounds: int) -> dict:
    clients = work.QUADRATIC_CLIENTS
    everyone = agents(np.tile(np.eye(50), (clients, 1, 1)), work.centres(clients, 50), rounds + 1)
    network, method = P2PNetwork(nx.circulant_graph(clients, [1, 2]), everyone), p2p.DGD(work.STEP)
    method.run(network, 1)
    began = time.perf_counter()
    method.run(network, rounds + 1, start_iteration=1)
    return {"count": clients * rounds, "seconds": time.perf_counter() - began, "models": models(everyone)}


def methods(rounds: int) -> dict:
    graph, step, found = nx.from_numpy_array(work.uneven_graph()), work.METHODS_STEP, {}
    for name, method in {
        "DGD": p2p.DGD(step),
        "EXTRA": p2p.EXTRA(step),
        "ExactDiffusion": p2p.ED(step),
        "ADMM": p2p.ADMM(**work.ADMM),
    }.items():
        everyone = agents(*work.uneven_quadratics(), rounds)
        method.run(P2PNetwork(graph, everyone), rounds)
        found[name] = models(everyone)
    star = FedNetwork(agents(*work.uneven_quadratics(), rounds))
    federated.Scaffold(step, num_local_steps=4).run(star, rounds)
    return found | {"SCAFFOLD": models([star.server()])}


if __name__ == "__main__":
    decent_bench.benchmark.configure(Frameworks.NUMPY, Devices.CPU)
    work.serve(dgd=dgd, methods=methods)
