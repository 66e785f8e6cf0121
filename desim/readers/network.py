"""`read_network`: a Network from a file of measurements."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from desim import checks
from desim.errors import warn
from desim.files.source import read_source
from desim.files.text import FilePath
from desim.network.faults import Fault, Site
from desim.network.link import Link
from desim.network.network import Network, Rates
from desim.network.tcp import TCP
from desim.readers.assembly import Choices, assemble
from desim.readers.formats import read_measured
from desim.readers.measured import Hints


def read_network(
    path: FilePath | Sequence[FilePath],
    *,
    format: str | None = None,
    unit: str | None = None,
    round_trip: bool | None = None,
    directed: bool | None = None,
    interval_s: float | None = None,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    sites: Sequence[Site] | None = None,
    overlay: Any = None,
    server: Site | None = None,
    link: Link | None = None,
    jitter: float = 0.0,
    uplink_bps: Rates = None,
    downlink_bps: Rates = None,
    medium_bps: float | None = None,
    queue_messages: int | None = None,
    faults: Sequence[Fault] = (),
    transport: TCP | None = None,
    coordinates: Mapping[Site, tuple[float, float]] | None = None,
) -> Network:
    """A network from a latency matrix, an edge list, a graph file or a contact trace; or from a list of matrices that
    follow each other in time. Whatever had to be assumed is named in a warning.

    Args:
        format: "matrix", "edges", "adjacency", "contacts", "gml" or "graphml". By default the content decides.
        unit: Of latencies: "s", "ms", "us" or "ns". By default the file's; or ms, or seconds if most are below 1.
        round_trip: Whether latencies are halved. By default, those of a matrix and of a column called rtt or ping.
        directed: Whether a row or a cell stands for one direction only.
        interval_s: The time between the matrices of a series, or that a row of `time i j` covers.
        columns: Names for the roles src, dst, time, start, end, latency, loss, bandwidth and distance.
        decimal: "." or ",", for a file that leaves it open.
        sheet: Of an Excel workbook, by name. By default the first.
        sites: The sites that become clients, in order: names, distinctive parts of names, or positions in the file.
            A site then goes by the name that is given here.
        overlay: Who talks to whom, in place of every measured pair: any topology, or k for each site's k nearest.
        server: Where FedAvg's server is. By default, at the site whose slowest round trip is shortest.
        link: The loss, bandwidth, packet size or latency of links for which the file gives none.
        jitter: Makes each latency the median of a log-normal distribution with this sigma.
        coordinates: The (latitude, longitude) of any of the file's sites, for the replay. By default the file's own.

    The remaining arguments are those of `Network`.
    """
    paths: list[Any] = list(path) if isinstance(path, list | tuple) else [path]
    checks.instance("columns", columns, Mapping | None, "a dict such as {'latency': 'weight'}")
    round_trip = checks.optional(checks.flag, "round_trip", round_trip)
    directed = checks.optional(checks.flag, "directed", directed)
    hints = Hints(format, unit, round_trip, directed, interval_s, dict(columns or {}), decimal)
    passed_on: dict[str, Any] = {
        "uplink_bps": uplink_bps,
        "downlink_bps": downlink_bps,
        "medium_bps": medium_bps,
        "queue_messages": queue_messages,
        "transport": transport,
        "faults": faults,
    }
    link = Link() if link is None else link
    choices = Choices(sites, overlay, server, link, jitter, passed_on, coordinates)
    notes: list[str] = []
    sources = [read_source(file, sheet, notes) for file in paths]
    network = assemble(read_measured(sources, hints, notes), choices, notes)
    for note in dict.fromkeys(notes):
        warn(f"{Path(paths[0]).name}: {note}")
    return network
