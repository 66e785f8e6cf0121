"""What ds.TCP costs to simulate, at 1,000 clients: python benchmarks/tcp_speed.py [--turns N]

Each row runs with and without it in alternating turns, into a run folder, and is timed by the processor's time.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import networkx as nx
import numpy as np

import desim as ds

CLIENTS = 1000
_JITTER = ds.LogNormal(median=0.04, sigma=0.5)
_LINES = {"uplink_bps": 100e6, "downlink_bps": 100e6}


class Padded(ds.Algorithm):
    """DGD whose messages also hold bytes that cost nothing to send, so that the transport's share is at its largest."""

    def __init__(self, size_bytes: float) -> None:
        super().__init__()
        self._padding = bytes(int(size_bytes))

    def run(self, client):
        x = client.initial_model
        for _ in client.rounds():
            client.broadcast(x=x, padding=self._padding)
            x = (yield client.gather()).mix("x")
            x = x - 0.05 * (yield client.gradient(x))
            client.report(x)


# The algorithm, the numbers in a model, the packet loss, the lines and the rounds.
ROWS = {
    "DGD, 64 bytes": (ds.DGD(0.05), 8, 0, {}, 10),
    "DGD, 64 bytes, lines, loss": (ds.DGD(0.05), 8, 0.001, _LINES, 10),
    "DGD, 100 kB, lines, loss": (ds.DGD(0.05), 12_500, 0.001, _LINES, 4),
    "FedAvg, 64 bytes, lines, loss": (ds.FedAvg(0.3), 8, 0.001, _LINES, 10),
    "FedAvg, 100 kB, lines, loss": (ds.FedAvg(0.3), 12_500, 0.001, _LINES, 4),
    "DGD padded to 400 MB, lines": (Padded(400e6), 8, 0, _LINES, 10),
    "DGD padded to 1 MB, lines, loss": (Padded(1e6), 8, 0.001, _LINES, 10),
    "DGD padded to 5 MB, lines, loss": (Padded(5e6), 8, 0.001, _LINES, 10),
    "DGD padded to 400 MB, lines, loss": (Padded(400e6), 8, 0.001, _LINES, 10),
}


def scenario(row: str, tcp: bool) -> ds.Scenario:
    """Without TCP nothing is lost, so that both sides deliver every message."""
    algorithm, dimension, loss, lines, rounds = ROWS[row]
    link = ds.Link(_JITTER, loss if tcp else 0)
    network = ds.Network(nx.circulant_graph(CLIENTS, [1, 2]), link, **lines, transport=ds.TCP() if tcp else None)
    problem = ds.Quadratic(np.random.default_rng(0).standard_normal((CLIENTS, dimension)))
    return ds.Scenario(network, problem, {"a": algorithm}, rounds, compute_s=ds.LogNormal(0.1, 0.5), patience_s=1e6)


def cpu_s(row: str, tcp: bool) -> float:
    ready = scenario(row, tcp)
    with tempfile.TemporaryDirectory() as scratch:
        began_s = time.process_time()
        ds.run(ready, out=Path(scratch) / "run", overview=False)
        return time.process_time() - began_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    turns = parser.parse_args().turns
    cpu_s(next(iter(ROWS)), True)  # Imports happen here.
    print("| Run | Without (s) | With TCP (s) | Ratio | Single turns |\n|---|---|---|---|---|")
    for row in ROWS:
        pairs = [(cpu_s(row, False), cpu_s(row, True)) for _ in range(turns)]
        ratios = sorted(with_s / without_s for without_s, with_s in pairs)
        without_s, with_s = map(statistics.median, zip(*pairs, strict=True))
        ratio = f"**{statistics.median(ratios):.1f}×** | {ratios[0]:.1f} to {ratios[-1]:.1f}"
        print(f"| {row} | {without_s:.2f} | {with_s:.2f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
