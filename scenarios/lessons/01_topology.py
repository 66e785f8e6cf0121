"""How much does the shape of a network matter for agreeing on an average?

Each client starts with a value of its own and keeps averaging it with its neighbours'. Disagreement falls by a constant
factor each round, and the graph alone sets that factor: a ring and a star are slow, and a few long links are fast.

Try --set clients=64: the ring needs four times the rounds, and the exponential graph a fifth more.
"""

import numpy as np

import desim as ds

PICTURE = "consensus"


class Averaging(ds.Algorithm):
    def run(self, client):
        x = client.initial_model
        x = x - (yield client.gradient(x))  # One full step on ½‖x − centre‖² lands on the client's own centre.
        for _ in client.rounds():
            client.broadcast(x=x)
            inbox = yield client.gather()
            x = inbox.mix("x")
            client.report(x)


def scenario(clients: int = 32, rounds: int = 40, seed: int = 0) -> ds.Scenario:
    shapes = {"ring": ds.ring, "star": ds.star, "grid": ds.grid, "exponential": ds.exponential}
    networks = {name: ds.Network(shape(clients), ds.Link(latency_s=0.05)) for name, shape in shapes.items()}
    return ds.Scenario(
        network=networks["ring"],
        problem=ds.Quadratic(np.random.default_rng(seed).normal(size=(clients, 10))),
        algorithms={name: Averaging(network=network) for name, network in networks.items()},
        rounds=rounds,
    )
