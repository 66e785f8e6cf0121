"""Which clients the replay draws, and where."""

from __future__ import annotations

import networkx as nx
import numpy as np

from desim.trace.folder import scan
from desim.views.folder.run_folder import RunFolder

MAX_WHOLE = 100  # A network up to this size is drawn whole.
SAMPLE = 48
MAX_SPREAD_DEGREE = 6  # A denser graph has no shape worth showing.


def shown_clients(run: RunFolder) -> list[int]:
    """Everyone, or else clients whose loss was measured, with a few neighbours each if those never change."""
    clients = len(run.clients)
    if clients <= MAX_WHOLE:
        return list(range(clients))
    graph = nx.empty_graph(clients)
    if run.info["network"].get("graph_period") == 1 and (links := next(scan(run, "graphs"), None)):
        graph.add_edges_from(zip(links["src"].to_pylist(), links["dst"].to_pylist(), strict=True))
    measured = next(scan(run, "metrics", ["client"]), None)
    centres = [] if measured is None else measured["client"].unique().to_pylist()
    shown: dict[int, None] = {}
    for centre in [*centres, *range(clients)]:
        shown |= dict.fromkeys([centre, *list(graph[centre])[:3]])
        if len(shown) >= SAMPLE:
            break
    return list(shown)[:SAMPLE]


def layout(nodes: int, src: list[int], dst: list[int], *, hub: bool) -> list[list[float]]:
    """Places within the square from -1 to 1, and last the server's.

    A sparse, connected graph shows its shape. Otherwise, or with a ``hub`` in the middle, the nodes form a circle.
    """
    graph = nx.empty_graph(nodes)
    graph.add_edges_from(zip(src, dst, strict=True))
    angles = 2 * np.pi * np.arange(nodes) / nodes
    places = np.column_stack([np.sin(angles), -np.cos(angles)])
    sparse = nodes > 3 and 2 * graph.number_of_edges() <= MAX_SPREAD_DEGREE * nodes
    if sparse and not hub and nx.is_connected(graph) and nx.diameter(graph) > 1:
        for start in (_unfolded(graph), places):
            found = nx.kamada_kawai_layout(graph, pos=dict(enumerate(start + 0.01 * places)))
            spread = _upright(np.array([found[node] for node in range(nodes)]))
            gaps = np.linalg.norm(spread[:, None] - spread[None], axis=2) + np.eye(nodes)
            if gaps.min() > min(0.15, 3 / nodes):  # Otherwise some nodes would hide others.
                return [*spread.round(4).tolist(), [0.0, 0.0]]
    return [*places.round(4).tolist(), [0.0, 0.0]]


def _unfolded(graph: nx.Graph) -> np.ndarray:
    """Classical scaling of the hop distances. Started from a circle, the layout leaves a grid twisted."""
    centring = np.eye(len(graph)) - 1 / len(graph)
    values, vectors = np.linalg.eigh(-centring @ nx.floyd_warshall_numpy(graph) ** 2 @ centring / 2)
    return vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(0))


def _upright(places: np.ndarray) -> np.ndarray:
    """Turned to the angle at which it can be drawn largest, which sets a grid square."""
    points = places @ np.array([1, 1j])
    turns = points * np.exp(1j * np.radians(np.arange(90)))[:, None]
    extents = np.maximum(np.ptp(turns.real, axis=1), np.ptp(turns.imag, axis=1))
    best = 0 if extents.min() > 0.97 * extents[0] else extents.argmin()
    turned = np.column_stack([turns[best].real, turns[best].imag])
    return (turned - (turned.min(axis=0) + turned.max(axis=0)) / 2) * 2 / extents[best]
