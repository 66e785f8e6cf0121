"""How much memory a run's models take, from what its algorithm declares. Data sets are checked where they are read."""

import math

from desim.arrays import Array
from desim.setup import Setup

_MODELS_PER_CLIENT = 8  # Its own state, its messages and its neighbours' cached ones.


def client_bytes(clients: int, model: Array) -> int:
    return clients * model.nbytes * _MODELS_PER_CLIENT


def link_bytes(setup: Setup) -> float:
    """What is kept for links by the last round, if each client sends to all of its out-neighbours in every round."""
    algorithm, graphs, model = setup.algorithm, setup.graphs, setup.objective.initial_model
    compression, message_bytes = algorithm.compression, algorithm.models_per_message * model.nbytes
    kept_bytes = models_per_link(setup) * model.nbytes
    shared = not kept_bytes and compression is None  # All receivers of a broadcast hold the same arrays.
    if shared and algorithm.max_age is not None:
        return 0
    if compression is not None:
        kept_bytes += algorithm.models_per_message * compression.link_bytes(model)
    live, used = graphs.links_used(1), graphs.links_used(setup.rounds)
    former = 0 if algorithm.max_age is not None else used - live  # Their last message is kept for good.
    if shared:
        degree = max(1, live / setup.nodes)  # A broadcast stays until the last of its receivers hears a newer one.
        return min(former * (1 + math.log(degree)) / degree, setup.nodes * setup.rounds) * message_bytes
    return used * kept_bytes + (2 * live + former) * message_bytes  # One is cached, and the next on its way.


def models_per_link(setup: Setup) -> float:
    """An algorithm that can do without recurring links keeps nothing for links that rarely recur."""
    algorithm = setup.algorithm
    if algorithm.needs_recurring_links:
        return algorithm.models_per_link or 2
    return algorithm.models_per_link if algorithm.models_per_link and setup.graphs.links_recur else 0
