"""The cases that ds.TCP is checked on. Which are held out was fixed before any was measured: never move one."""

import itertools
import math
from typing import NamedTuple


class Transfer(NamedTuple):
    """One message to each of `receivers`, timed from the first byte sent to the last received."""

    size_bytes: int
    round_trip_s: float
    loss: float
    rate_bps: float  # Of the sender's uplink if there are several receivers, and otherwise of the link.
    congestion: str = "cubic"
    streams: int = 1
    window_bytes: int | None = None
    idle_s: float | None = None  # If set, an equal message has arrived on the connection this long before.
    receivers: int = 1

    @property
    def name(self) -> str:
        extras = [
            f"{key}={value}" for key, usual in self._field_defaults.items() if (value := getattr(self, key)) != usual
        ]
        path = f"{self.round_trip_s * 1e3:g} ms {self.loss * 100:g}% {self.rate_bps / 1e6:g} Mbit/s"
        return " ".join([f"{self.size_bytes / 1e6:g} MB", path, *extras])

    @property
    def repeats(self) -> int:
        """Lossy cases vary widely, so they get up to 40 turns, within about five minutes and 50 MB."""
        if not self.loss:
            return 3
        mathis_s = self.size_bytes * self.round_trip_s * math.sqrt(self.loss) / (1.22 * 1448)
        return max(3, min(40, int(300 / mathis_s), int(50e6 / self.size_bytes / self.receivers)))


class FedAvg(NamedTuple):
    """A server and a client for each round trip. The figure is the mean time of a round."""

    name: str
    size_bytes: int
    round_trips_s: tuple[float, ...]
    loss: float
    link_bps: float
    server_bps: float  # Its uplink's rate, and its downlink's.
    compute_s: float
    rounds: int = 10
    repeats: int = 3


def _checkerboard(*axes, **settings):
    """Sizes, round trips and losses in all combinations. Neighbours differ in rate and in being held out."""
    for cell in itertools.product(*map(enumerate, axes)):
        places, values = zip(*cell, strict=True)
        yield Transfer(*values, (10e6, 20e6, 50e6)[sum(places) % 3], **settings), sum(places) % 2 == 1


_SIZES = (20_000, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000)
GROUPS = {
    "CUBIC": [*_checkerboard(_SIZES, (0.02, 0.05, 0.1, 0.25), (0, 0.001, 0.01, 0.03))],
    "Reno": [*_checkerboard((300_000, 3_000_000), (0.03, 0.12), (0, 0.002, 0.02), congestion="reno")],
    "Four streams": [*_checkerboard((300_000, 3_000_000), (0.04, 0.16), (0, 0.01), streams=4)],
    "A small window": [*_checkerboard((1_000_000, 3_000_000), (0.08, 0.2), (0,), window_bytes=100_000)],
    "A second message": [
        *_checkerboard((300_000, 1_000_000), (0.06, 0.16), (0, 0.005), idle_s=0.0),
        *_checkerboard((300_000, 1_000_000), (0.06, 0.16), (0, 0.005), idle_s=3.0),
    ],
    "A shared uplink": [*_checkerboard((200_000, 2_000_000), (0.03, 0.12), (0, 0.005), receivers=4)],
    "FedAvg": [
        (FedAvg("FedAvg of 0.5 MB", 500_000, (0.03, 0.06, 0.12), 0.002, 20e6, 30e6, 0.5), False),
        (FedAvg("FedAvg of 1 MB without loss", 1_000_000, (0.02, 0.05, 0.1, 0.16), 0, 20e6, 40e6, 1.0), True),
        (FedAvg("FedAvg of 1 MB at 0.5% loss", 1_000_000, (0.02, 0.05, 0.1, 0.16), 0.005, 20e6, 40e6, 1.0), True),
        (FedAvg("FedAvg of 2 MB behind a slow server", 2_000_000, (0.02, 0.04, 0.08), 0.001, 50e6, 15e6, 0.2), True),
    ],
}
CASES = {case.name: case for group in GROUPS.values() for case, _ in group}
