"""Your own table of records, shared out among clients and learned with and without a server.

Set `file` to a CSV, Parquet or LIBSVM file, `target` to the column to predict, and `owner` to the column that says
whose each record is; `ignore` and `categorical` take comma-separated columns. `network` takes a network file whose
sites are the owners. Without a file, it uses the breast cancer table that comes with scikit-learn.
"""

import numpy as np

import desim as ds


class Alone(ds.Algorithm):
    """The baseline to beat: each client learns from its own records only."""

    def run(self, client):
        x = client.initial_model
        for t in client.rounds():
            x = x - self.step(t) * (yield client.gradient(x))
            client.report(x)


def scenario(
    file: str = "",
    target: str = "",
    owner: str = "",
    ignore: str = "",
    categorical: str = "",
    missing: str = "refuse",
    task: str = "",
    network: str = "",
    clients: int = 8,
    rounds: int = 100,
) -> ds.Scenario:
    if file:
        data = ds.read_data(
            file,
            target=target or None,
            owner=owner or None,
            ignore=columns(ignore),
            categorical=columns(categorical),
            missing=missing,
            task=task or None,
        )
    else:
        from sklearn.datasets import load_breast_cancer

        table = load_breast_cancer()
        data = ds.dataset(table.data, table.target_names[table.target], standardize=True, name="breast cancer")

    owners = None if data.owners is None else [str(name) for name in np.unique(data.owners)]
    if network:
        peers = ds.read_network(network, sites=owners)
    else:
        link = ds.Link(latency_s=ds.LogNormal(median=0.03, sigma=0.5), bandwidth_bps=10e6)
        peers = ds.Network(ds.ring(len(owners) if owners else clients), link, sites=owners)

    # The inverse of a bound on the loss's curvature: a step that is stable whatever the table's scale.
    step = (4 if data.classes else 1) / (1 + float(np.square(data.features).sum(axis=1).mean()))
    model = ds.Logistic if data.classes else ds.LeastSquares
    return ds.Scenario(
        network=peers,
        problem=model(data, split=None if owners else ds.Dirichlet(0.5), intercept=True),
        algorithms={
            "dgd": ds.DGD(step=step),
            "fedavg": ds.FedAvg(step=step),
            "alone": Alone(step=step),
        },
        rounds=rounds,
    )


def columns(names: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in names.split(",") if name.strip())
