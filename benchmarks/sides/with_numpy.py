"""DGD as one line of NumPy, with no clock, messages or trace: the limit for any simulator."""

import time

import numpy as np
import work


def dgd(rounds: int) -> dict:
    clients = work.QUADRATIC_CLIENTS
    weights, centres = np.eye(clients) / 5, work.centres(clients, 50)
    for client in range(clients):
        weights[client, work.neighbours(client, clients)] = 1 / 5
    x = work.STEP * centres  # The first round, from zero.
    began = time.perf_counter()
    for _ in range(rounds):
        x = weights @ x - work.STEP * (x - centres)
    return {"count": clients * rounds, "seconds": time.perf_counter() - began, "models": x.tolist()}


if __name__ == "__main__":
    work.serve(dgd=dgd)
