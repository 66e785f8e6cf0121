"""The work that both sides of each comparison do. It needs only NumPy, so every environment can import it."""

import json
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

BATCH = 32
STEP = 0.05
MESSAGING_CLIENTS, SOFTMAX_CLIENTS, QUADRATIC_CLIENTS, CNN_CLIENTS = 1000, 100, 100, 20
LATENCY_MEDIAN_S, LATENCY_SIGMA, COMPUTE_S = 0.04, 0.5, 0.05
PATIENCE_S = 5.0
METHODS_STEP, ADMM = 0.2, {"penalty": 0.7, "relaxation": 0.4}


def neighbours(client: int, clients: int) -> list[int]:
    """Two on each side of a ring, so every Metropolis weight is 1/5."""
    return [(client + offset) % clients for offset in (-2, -1, 1, 2)]


def centres(clients: int, dimension: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((clients, dimension))


def uneven_graph() -> np.ndarray:
    """The links of a ring of eight with three chords, so that degrees and weights differ."""
    links = np.roll(np.eye(8), 1, axis=1)
    links[[0, 0, 2], [3, 5, 6]] = 1
    return links + links.T


def uneven_quadratics() -> tuple[np.ndarray, np.ndarray]:
    """A matrix of curvatures and a centre for each of that graph's clients."""
    roots = np.random.default_rng(1).standard_normal((8, 6, 6)) / 4
    return roots @ roots.swapaxes(1, 2) + 0.2 * np.eye(6), centres(8, 6)


@cache
def images(clients: int) -> tuple[np.ndarray, np.ndarray]:
    """One batch a client, of 784 pixels a record in ten classes. Client i holds rows i·BATCH and on."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=clients * BATCH)
    pixels = 0.2 * rng.random((10, 784))[labels] + 0.8 * rng.random((len(labels), 784))
    return pixels.astype(np.float32), labels


def batch_of(client: int, clients: int) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = images(clients)
    rows = slice(client * BATCH, (client + 1) * BATCH)
    return pixels[rows], labels[rows]


def serve(**sides: Callable[..., dict]) -> None:
    """Run a side as `python FILE NAME ROUNDS RESULT.json [ENGINE]`. It gives `count`, `seconds` and any `models`."""
    name, rounds, result, *engine = sys.argv[1:]
    Path(result).write_text(json.dumps(sides[name](int(rounds), *engine)))
