"""desim's side of each comparison, with the full trace written to disk."""

import tempfile
import time
from collections.abc import Callable
from functools import partial

import networkx as nx
import numpy as np
import work

import desim as ds

LATENCY_S = ds.LogNormal(median=work.LATENCY_MEDIAN_S, sigma=work.LATENCY_SIGMA)


def ring(clients: int, link: ds.Link | None = None) -> ds.Network:
    return ds.Network(nx.circulant_graph(clients, [1, 2]), link or ds.Link())


def images(clients: int, *shape: int) -> ds.Dataset:
    pixels, labels = work.images(clients)
    pixels = pixels.reshape(-1, *shape)
    return ds.Dataset("images", pixels, labels, pixels[:0], labels[:0], classes=tuple("0123456789"))


def measure(scenario: Callable[..., ds.Scenario], rounds: int, engine: str, per_round: int) -> dict:
    """A run of 1 + `rounds` rounds less a run of one on the same engine, which takes off the set-up.

    The peers evaluate nothing. Here one client is evaluated once, in both runs.
    """

    def timed(length: int, engine: str) -> tuple[float, np.ndarray, str]:
        built = scenario(rounds=length, evaluation=ds.Evaluation(every=length, clients=1), engine=engine)
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            run = ds.run(built, folder, overview=False)
            return time.perf_counter() - began, np.array(run.models["it"]), run.info["algorithms"][0]["engine"]

    timed(1, engine)  # Imports.
    whole_s, models, used = timed(rounds + 1, engine)
    set_up_s = min(timed(1, used)[0] for _ in range(2))
    if whole_s < 2 * set_up_s:  # The difference would be mostly noise, so the set-up counts against desim.
        set_up_s = 0
    return {"count": per_round * rounds, "seconds": whole_s - set_up_s, "models": models, "engine": used}


def messages(rounds: int, engine: str = "auto") -> dict:
    clients = work.MESSAGING_CLIENTS
    network, problem = ring(clients, ds.Link(latency_s=LATENCY_S)), ds.Quadratic(work.centres(clients, 8))
    scenario = partial(ds.Scenario, network, problem, {"it": ds.DGD(step=work.STEP)}, patience_s=work.PATIENCE_S)
    return measure(scenario, rounds, engine, 4 * clients) | {"models": None}


def gossip(rounds: int, engine: str = "auto") -> dict:
    clients = work.SOFTMAX_CLIENTS
    problem = ds.Logistic(images(clients, 784), batch_size=work.BATCH)
    scenario = partial(ds.Scenario, ring(clients), problem, {"it": ds.GossipLearning(step=work.STEP)})
    return measure(scenario, rounds, engine, clients) | {"models": None}


def fedavg(rounds: int, engine: str = "auto") -> dict:
    clients = work.SOFTMAX_CLIENTS
    problem = ds.Logistic(images(clients, 784), batch_size=work.BATCH)
    result = measure(
        partial(ds.Scenario, ring(clients), problem, {"it": ds.FedAvg(step=work.STEP)}), rounds, engine, clients
    )
    return result | {"models": result["models"][:1].tolist()}


def quadratic(rounds: int, engine: str = "auto") -> dict:
    clients = work.QUADRATIC_CLIENTS
    problem = ds.Quadratic(work.centres(clients, 50))
    result = measure(
        partial(ds.Scenario, ring(clients), problem, {"it": ds.DGD(step=work.STEP)}), rounds, engine, clients
    )
    return result | {"models": result["models"].tolist()}


def cnn(rounds: int, engine: str = "auto", link: ds.Link | None = None) -> dict:
    clients = work.CNN_CLIENTS
    problem = ds.Neural(ds.cnn(), images(clients, 1, 28, 28), batch_size=work.BATCH)
    scenario = partial(ds.Scenario, ring(clients, link), problem, {"it": ds.DGD(step=work.STEP)}, patience_s=0.5)
    return measure(scenario, rounds, engine, clients) | {"models": None}


if __name__ == "__main__":
    lossy = partial(cnn, link=ds.Link(latency_s=LATENCY_S, loss=0.2))
    work.serve(messages=messages, gossip=gossip, fedavg=fedavg, quadratic=quadratic, cnn=cnn, lossy_cnn=lossy)
