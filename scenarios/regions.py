"""Eight cloud regions train a model of 400 MB over TCP: how soon do FedAvg and gossip learn it, and for how much?

A small problem does the learning, and messages are sized for `model_mb`. FedAvg's server is in Virginia, and gossip
runs on a ring round the globe. Hosts are untuned, so a round trip caps each of their `streams`. Each method has the
`step` and `epochs` of local work that got it there soonest, unless you set them. The prices are made up.
`file` takes your own latencies.
"""

import desim as ds

PICTURE = "accuracy"

REGIONS = {
    "Virginia": (39.0, -77.5),
    "Oregon": (45.8, -119.7),
    "Tokyo": (35.7, 139.7),
    "Sydney": (-33.9, 151.2),
    "Singapore": (1.3, 103.8),
    "Mumbai": (19.1, 72.9),
    "Frankfurt": (50.1, 8.7),
    "Sao Paulo": (-23.5, -46.6),
}
# Between those regions of AWS, as measured for github.com/relab/hotstuff, and averaged over both directions.
ROUND_TRIPS_MS = [
    [5, 72, 156, 201, 227, 190, 92, 118],
    [72, 3, 101, 142, 177, 233, 144, 178],
    [156, 101, 4, 114, 78, 135, 232, 259],
    [201, 142, 114, 4, 94, 149, 283, 313],
    [227, 177, 78, 94, 2, 60, 164, 334],
    [190, 233, 135, 149, 60, 3, 119, 303],
    [92, 144, 232, 283, 164, 119, 3, 205],
    [118, 178, 259, 313, 334, 303, 205, 4],
]
TUNED = {"fedavg": (4.0, 8), "gossip": (16.0, 4)}  # The step and the epochs.


class Gossip(ds.Algorithm):
    """Clients train locally as in FedAvg, and then average their models with their neighbours'."""

    def __init__(self, step, local_epochs):
        super().__init__(step)
        self.local_epochs = local_epochs

    def run(self, client):
        x = client.initial_model
        for t in client.rounds():
            client.broadcast(x=(yield client.train(x, self.step(t), epochs=self.local_epochs)))
            x = (yield client.gather()).mix("x")
            client.report(x)


def conclusion(run, per_gb: float, per_hour: float, home: str | None):
    """The server is a small machine, and its traffic with its `home` region is free."""
    local = {("server", home): 0, (home, "server"): 0} if home else {}
    bills, waits = run.cost(per_gb=local | {"*": per_gb}, per_hour={"server": per_hour / 4, "*": per_hour}), run.waits()
    for result, bill in zip(run.summary.itertuples(), bills.itertuples(), strict=True):
        met = "reached" if result.stopped_by == "accuracy" else "had not reached"
        sentence = (
            f"{result.algorithm} {met} the target after {result.time_s:,.0f} s, for ${bill.cost:,.2f}: "
            f"${bill.time_cost:,.2f} for machines, and ${bill.traffic_cost:,.2f} "
            f"for the {bill.bytes / 1e9:,.1f} GB that had left by then."
        )
        own = waits[waits.algorithm == result.algorithm]
        for link in own.head(1).itertuples():
            share = link.waited_s / own.waited_s.sum()
            sentence += f" {link.src_site} to {link.dst_site} caused {share:.0%} of the waiting."
        yield sentence


def scenario(
    model_mb: float = 400.0,
    streams: int = 1,
    line_gbps: float = 1.0,
    compute_s: float = 1.0,
    accuracy: float = 0.92,
    per_gb: float = 0.05,
    per_hour: float = 4.0,
    step: float | None = None,
    epochs: int | None = None,
    file: str = "",
) -> ds.Scenario:
    tcp, line_bps = ds.TCP(window_bytes=2.6e6, streams=streams), line_gbps * 1e9
    if file:
        network = ds.read_network(file, overlay=2, uplink_bps=line_bps, downlink_bps=line_bps, transport=tcp)
    else:
        rows = {site: row for row, site in enumerate(REGIONS)} | {"server": 0}
        links = {(a, b): ds.Link(ROUND_TRIPS_MS[rows[a]][rows[b]] / 2000) for a in rows for b in rows if a != b}
        network = ds.Network(
            ds.ring(len(REGIONS)),
            links=links,
            sites=list(REGIONS),
            uplink_bps=line_bps,
            downlink_bps=line_bps,
            transport=tcp,
            coordinates=REGIONS | {"server": REGIONS["Virginia"]},
        )
    methods = {"fedavg": ds.FedAvg, "gossip": Gossip}
    return ds.Scenario(
        network=network,
        problem=ds.Logistic(ds.digits(), split=ds.Dirichlet(0.5)),
        algorithms={
            label: methods[label](step or best_step, local_epochs=epochs or best_epochs)
            for label, (best_step, best_epochs) in TUNED.items()
        },
        rounds=100,
        compute_s=compute_s,
        stop_accuracy=accuracy,
        model_bytes=model_mb * 1e6,
        conclusion=lambda run: list(conclusion(run, per_gb, per_hour, None if file else "Virginia")),
    )
