"""GML and GraphML, as the Internet Topology Zoo and networkx write them."""

import math
import re
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np

from desim.errors import FileError
from desim.readers.attributes import FIBRE_KM_PER_S, Attributes
from desim.readers.measured import Hints, Measured, Measurement, Pair, distinct_names

GML, GRAPHML = "GML graph", "GraphML graph"
_EARTH_RADIUS_KM = 6371.0
# Two routers in one city have the same coordinates, and still some cable between them.
_SHORTEST_KM = 1.0
_GML_START = re.compile(r"^\s*graph\s*\[", re.MULTILINE | re.IGNORECASE)


def is_gml(lines: Sequence[str]) -> bool:
    return _GML_START.search("\n".join(islice(lines, 50))) is not None


def is_graphml(lines: Sequence[str]) -> bool:
    return any("<graphml" in line for line in islice(lines, 50))


def read_graph(file: Path, lines: Sequence[str], kind: str, hints: Hints, notes: list[str]) -> Measured:
    graph = _parse(file, "\n".join(lines).strip() if kind == GRAPHML else "\n".join(lines), kind)
    number = {node: position for position, node in enumerate(graph)}
    nodes = [{key.casefold(): value for key, value in data.items()} for _, data in graph.nodes(data=True)]
    given = [str(data.get("label", data.get("name", ""))).strip() for data in nodes]
    labels = [label or str(node) for label, node in zip(given, graph, strict=True)]
    measured = Measured(kind, distinct_names(labels, notes))
    edges = [(number[src], number[dst], data) for src, dst, data in graph.edges(data=True) if src != dst]
    if not edges:
        raise FileError(f"{file} has no edge between two nodes")
    if loops := nx.number_of_selfloops(graph):
        notes.append(f"{loops} edges join a node to itself, and make no link")

    def place(edge: int) -> str:
        return f"{file}, the edge from {measured.sites[edges[edge][0]]} to {measured.sites[edges[edge][1]]}"

    keys = dict.fromkeys(key for *_, data in edges for key in data)
    columns = {key: [str(data.get(key, "")).strip() for *_, data in edges] for key in keys}
    attributes = Attributes(columns, len(edges), str(file), place, hints, hints.decimal, measured.reading, notes)
    latency_s = attributes.latency_s()
    by_map = np.array([_distance_km(file, nodes[src], nodes[dst]) for src, dst, _ in edges]) / FIBRE_KM_PER_S
    if mapped := int((np.isnan(latency_s) & ~np.isnan(by_map)).sum()):
        measured.reading.setdefault("latencies", f"coordinates, at {FIBRE_KM_PER_S:,.0f} km/s")
        notes.append(f"{mapped} edges take their latency from their ends' coordinates, at {FIBRE_KM_PER_S:,.0f} km/s")
        latency_s = np.where(np.isnan(latency_s), by_map, latency_s)
    unknown = np.isnan(latency_s)
    if unknown.all():
        attributes.note_unused()
    elif unknown.any():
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
    if not (graph.is_directed() if hints.directed is None else hints.directed):
        fastest = {(dst, src): link for (src, dst), link in fastest.items()} | fastest
    measured.links = {pair: {0.0: link} for pair, link in fastest.items()}
    return measured


def _parse(file: Path, text: str, kind: str) -> nx.Graph:
    try:
        if kind == GML:
            # The Zoo's files repeat edges and labels without declaring it, which networkx would refuse.
            text = re.sub(r"\bmultigraph\s+\d", "", text)
            return nx.parse_gml(_GML_START.sub(lambda start: f"{start[0]} multigraph 1 ", text, count=1), label=None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of untyped keys, which are read as text here anyway.
            return nx.parse_graphml(re.sub(r"^<\?xml.*?\?>", "", text), force_multigraph=True)
    # networkx lets the errors of its own indexing and conversions through.
    except (nx.NetworkXError, ParseError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = re.sub(r"at \((\d+), \d+\)", r"on line \1", str(error))
        raise FileError(f"{file} is not a valid {kind}: {cause}") from None


def _distance_km(file: Path, one: dict[str, Any], other: dict[str, Any]) -> float:
    """Along a great circle; NaN if either node has no coordinates."""
    (north, east), (other_north, other_east) = _coordinates(file, one), _coordinates(file, other)
    haversine = (
        math.sin((north - other_north) / 2) ** 2
        + math.cos(north) * math.cos(other_north) * math.sin((east - other_east) / 2) ** 2
    )
    if math.isnan(haversine):
        return math.nan
    return max(_SHORTEST_KM, 2 * _EARTH_RADIUS_KM * math.asin(min(1.0, math.sqrt(haversine))))


def _coordinates(file: Path, node: dict[str, Any]) -> tuple[float, float]:
    given = [
        next((node[key] for key in keys if key in node), "")
        for keys in (("latitude", "lat"), ("longitude", "lon", "lng", "long"))
    ]
    try:
        north, east = (float(str(value).replace(",", ".") or "nan") for value in given)
    except ValueError:
        raise FileError(f"{file}: the coordinates {given} of {node.get('label', 'a node')} are not numbers") from None
    # Some collections keep a drawing's x and y under these names.
    on_earth = abs(north) <= 90 and abs(east) <= 360
    return (math.radians(north), math.radians(east)) if on_earth else (math.nan, math.nan)
