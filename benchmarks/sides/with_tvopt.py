"""DGD in tvopt, which has no clock and no trace."""

import time

import numpy as np
import work
from tvopt import costs, distributed_solvers, networks


def dgd(rounds: int) -> dict:
    clients = work.QUADRATIC_CLIENTS
    adjacency = np.zeros((clients, clients))
    for client in range(clients):
        adjacency[client, work.neighbours(client, clients)] = 1
    losses = costs.SeparableCost([costs.Quadratic(np.eye(50), -centre) for centre in work.centres(clients, 50)])
    problem = {"f": losses, "network": networks.Network(adjacency)}
    first = distributed_solvers.dpgm(problem, work.STEP, num_iter=1)
    began = time.perf_counter()
    last = distributed_solvers.dpgm(problem, work.STEP, x_0=first, num_iter=rounds)
    return {"count": clients * rounds, "seconds": time.perf_counter() - began, "models": last[:, 0].T.tolist()}


if __name__ == "__main__":
    work.serve(dgd=dgd)
