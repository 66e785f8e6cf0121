"""Sites on four continents train a small transformer over TCP: how often should they talk?

All-reduce averages the models after every step, DiLoCo after `local_steps`, and gossip after as many, with two
neighbours only. All take the same number of AdamW `steps`, so compare the loss that they reach and the time that it
takes. Messages are sized for `model_mb`, or with 0 for the model itself. `file` takes your own text.
"""

import desim as ds

PICTURE = "loss"

SITES = {"Virginia": (39.0, -77.5), "Tokyo": (35.7, 139.7), "Sydney": (-33.9, 151.2), "Frankfurt": (50.1, 8.7)}
ROUND_TRIPS_S = [0.156, 0.114, 0.283, 0.092]  # From each site to the next, as in regions.py.


def scenario(
    file: str = "",
    steps: int = 60,
    local_steps: int = 10,
    step: float = 0.01,
    width: int = 32,
    layers: int = 1,
    context: int = 32,
    model_mb: float = 400.0,
    compute_s: float = 1.0,
    streams: int = 4,
) -> ds.Scenario:
    if local_steps < 1 or steps % local_steps:
        raise ds.DesimError(f"steps must be a multiple of local_steps, but {steps} is none of {local_steps}")
    links = {}
    for site, round_trip_s in enumerate(ROUND_TRIPS_S):
        following = (site + 1) % len(SITES)
        links[site, following] = links[following, site] = ds.Link(round_trip_s / 2)
    network = ds.Network(
        ds.ring(len(SITES)),
        links=links,
        sites=list(SITES),
        uplink_bps=1e9,
        downlink_bps=1e9,
        transport=ds.TCP(window_bytes=2.6e6, streams=streams),
        coordinates=SITES,
    )
    text = ds.text(file or None, context, test_share=0.02)
    locally = {"local_steps": local_steps, "optimizer": ds.AdamW(), "rounds": steps // local_steps}
    return ds.Scenario(
        network=network,
        problem=ds.Neural(ds.transformer(width, layers=layers), text, batch_size=16, loss_records=128),
        algorithms={
            "all-reduce": ds.LocalSGD(step, optimizer=ds.AdamW()),
            "diloco": ds.DiLoCo(step, **locally),
            "gossip": ds.PSGD(step, **locally),
        },
        rounds=steps,
        compute_s=compute_s,
        model_bytes=model_mb * 1e6 or None,
    )
