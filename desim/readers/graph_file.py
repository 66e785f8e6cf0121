"""The sites and links of a parsed graph, with latencies from its attributes or its coordinates."""

import math
from pathlib import Path
from typing import Any
from unicodedata import normalize

import networkx as nx
import numpy as np

from desim import checks
from desim.errors import FileError
from desim.network.coordinates import NAMES, on_globe
from desim.readers.attributes import Attributes
from desim.readers.edge_list import is_directed
from desim.readers.measured import Hints, Measured, Measurement, Pair, distinct_names, mirrored

_EARTH_RADIUS_KM = 6371.0


def read_graph(file: Path, graph: nx.Graph, format: str, hints: Hints, notes: list[str]) -> Measured:
    listed = format.endswith("list")  # These state neither the nodes' order nor a direction.
    order = sorted(graph, key=float) if listed and all(map(str.isdecimal, graph)) else list(graph)
    number = {node: position for position, node in enumerate(order)}
    nodes = [
        {str(key).casefold(): x for key, x in (_defaults(graph, "node") | graph.nodes[node]).items()} for node in order
    ]
    labels = [
        str(data.get("label", data.get("name", ""))).strip() or str(node)
        for node, data in zip(order, nodes, strict=True)
    ]
    measured = Measured(f"{format} graph", distinct_names([normalize("NFC", label) for label in labels], notes))
    edges = [(number[src], number[dst], data) for src, dst, data in graph.edges(data=True) if src != dst]
    if not edges:
        raise FileError(f"{file} has no edge between two nodes")
    if loops := nx.number_of_selfloops(graph):
        notes.append(f"{loops} edges join a node to itself, and make no link")

    def place(edge: int) -> str:
        return f"{file}, the edge from {measured.sites[edges[edge][0]]} to {measured.sites[edges[edge][1]]}"

    defaults = {key: x for key, x in graph.graph.items() if "unit" in str(key).casefold()} | _defaults(graph, "edge")
    keys = dict.fromkeys(key for *_, data in edges for key in data) | defaults
    checks.fits_in_memory(f"reading {file}", 64 * len(keys) * len(edges))
    columns = {str(key): [str(data.get(key, defaults.get(key, ""))).strip() for *_, data in edges] for key in keys}
    attributes = Attributes(columns, len(edges), str(file), place, hints, measured.reading, notes)
    degrees = [_coordinates(file, node) for node in nodes]
    measured.coordinates = {site: place for site, place in enumerate(degrees) if on_globe(*place)}
    north, east = np.radians(degrees)[[edge[:2] for edge in edges]].T
    haversine = (
        np.sin((north[0] - north[1]) / 2) ** 2 + np.cos(north).prod(axis=0) * np.sin((east[0] - east[1]) / 2) ** 2
    )
    latency_s = attributes.latency_s(2 * _EARTH_RADIUS_KM * np.arcsin(np.sqrt(haversine).clip(max=1)))
    unknown = np.isnan(latency_s)
    if unknown.any() and not unknown.all():
        latency_s[unknown] = median_s = np.nanmedian(latency_s)
        notes.append(
            f"{unknown.sum()} edges have no latency, length or coordinates, and take the median, {median_s:.3g} s"
        )

    fastest: dict[Pair, Measurement] = {}
    rows = zip(edges, attributes.measurements(latency_s), strict=True)
    for (src, dst, _), link in sorted(rows, key=lambda row: (row[1].latency_s or 0, -(row[1].bandwidth_bps or 0))):
        fastest.setdefault((src, dst), link)
    if len(fastest) < len(edges):
        notes.append(f"{len(edges) - len(fastest)} edges run beside another; only the fastest of each pair is used")
    if unknown.all():
        attributes.note_unused()
    directed = graph.is_directed() if hints.directed is None else hints.directed
    directed = is_directed(list(fastest), hints, measured.reading, notes) if listed else directed
    measured.links = mirrored({pair: {0.0: link} for pair, link in fastest.items()}, directed)
    return measured


def _defaults(graph: nx.Graph, part: str) -> dict[str, Any]:
    stated = graph.graph.get(f"{part}_default")
    return stated if isinstance(stated, dict) else {}


def _coordinates(file: Path, node: dict[str, Any]) -> tuple[float, float]:
    """In degrees; NaN if there are none."""
    given = [next((node[key] for key in keys if node.get(key) is not None), "") for keys in NAMES]
    try:
        north, east = (float(str(value).replace(",", ".") or "nan") for value in given)
    except ValueError:
        raise FileError(f"{file}: the coordinates {given} of {node.get('label', 'a node')} are not numbers") from None
    return (north, east) if on_globe(north, east) else (math.nan, math.nan)
