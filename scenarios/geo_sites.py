"""Sites on six continents train one model: which method gets there first, and at what traffic?

Without a file, latencies are modelled from the distances between twelve cities. Set `file` to your own latency matrix,
edge list or GML graph; `sites` takes a comma-separated choice of its sites. Peers talk to their nearest `neighbours`,
and FedAvg's server sits at the most central site, behind an uplink like everyone else's.
"""

import tempfile
from pathlib import Path

import numpy as np

import desim as ds

PICTURE = "accuracy"

CITIES = {
    "London": (51.5, -0.1),
    "Frankfurt": (50.1, 8.7),
    "Virginia": (39.0, -77.5),
    "Montreal": (45.5, -73.6),
    "Oregon": (45.8, -119.7),
    "Sao Paulo": (-23.5, -46.6),
    "Cape Town": (-33.9, 18.4),
    "Mumbai": (19.1, 72.9),
    "Singapore": (1.3, 103.8),
    "Tokyo": (35.7, 139.7),
    "Seoul": (37.6, 127.0),
    "Sydney": (-33.9, 151.2),
}


def write_modelled_matrix(path: Path) -> Path:
    """Cables are taken to run half as far again as the great circle, at 200 km a millisecond."""
    north, east = np.radians(list(CITIES.values())).T
    cosine = np.outer(np.sin(north), np.sin(north)) + np.outer(np.cos(north), np.cos(north)) * np.cos(
        east[:, None] - east
    )
    latency_ms = 1 + 1.5 * 6371 * np.arccos(cosine.clip(max=1)) / 200
    rows = [["one way (ms)", *CITIES], *([city, *row.round(1)] for city, row in zip(CITIES, latency_ms, strict=True))]
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))
    return path


def scenario(
    file: str = "",
    sites: str = "",
    neighbours: int = 3,
    loss: float = 0.0,
    uplink_mbps: float = 10.0,
    stop_s: float = 20.0,
) -> ds.Scenario:
    with tempfile.TemporaryDirectory() as folder:
        network = ds.read_network(
            file or write_modelled_matrix(Path(folder) / "cities.csv"),
            sites=[site.strip() for site in sites.split(",")] if sites else None,
            overlay=neighbours,
            link=ds.Link(loss=loss),
            jitter=0.1,
            uplink_bps=uplink_mbps * 1e6,
            coordinates=None if file else CITIES,
        )
    return ds.Scenario(
        network=network,
        problem=ds.Logistic(ds.digits(), split=ds.Dirichlet(0.5)),
        algorithms={
            "dgd": ds.DGD(step=0.3),
            "gossip learning": ds.GossipLearning(step=0.3, rest_s=0.05),
            "fedavg": ds.FedAvg(step=0.5),
            "swarm": ds.Swarm(step=0.5),
        },
        rounds=1000,
        stop_s=stop_s,
        compute_s=0.02,
    )
