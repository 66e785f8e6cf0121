"""Small random scenarios of all that the stacked engine covers."""

import dataclasses

import networkx as nx
import numpy as np
from own_parts import Scripted, Shifted, Sign, Steps, Tilted

import desim as ds

RARE = ds.GilbertElliott(2e-4, 1e-3, 0.01)  # It lets some messages of a thousand packets through.


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def latency(rng):
    return pick(
        rng,
        0.0,
        0.05,
        ds.Constant(0.1),
        ds.Uniform(0.01, 0.3),
        ds.Exponential(0.1),
        ds.LogNormal(0.05, 1.0),
        ds.Pareto(0.02, 0.8),
        ds.Empirical([0.05, 0.1, 0.4]),
        Steps(),
    )


def link(rng):
    loss = pick(rng, 0, 0, 0.1, 0.4, ds.GilbertElliott(0.1, 0.3), ds.GilbertElliott(0.2, 0.2, 0.7, 0.05), RARE)
    return ds.Link(latency(rng), loss, pick(rng, np.inf, np.inf, 2e4, 2e3), pick(rng, None, 100, 100))


def link_or_schedule(rng):
    return link(rng) if rng.random() < 0.8 else ds.LinkSchedule({0: link(rng), pick(rng, 0.2, 0.7): link(rng)})


def halves(graph):
    """Weights that leave out some of the links."""
    weights = np.tril(nx.to_numpy_array(graph, weight=None).T, -1) / len(graph)
    return weights + np.diag(1 - weights.sum(axis=1))


def network(rng, clients, fixed_two_way):
    seed = int(rng.integers(1000))
    topology = pick(
        rng,
        lambda: ds.ring(clients, directed=rng.random() < 0.5),
        lambda: ds.star(clients),
        lambda: ds.complete(clients),
        lambda: ds.exponential(clients, one_peer=rng.random() < 0.5),
        lambda: ds.random_directed(clients, 2, pick(rng, None, 3)),
        lambda: nx.gnp_random_graph(clients, 0.5, seed, directed=rng.random() < 0.5),
        lambda: lambda round: nx.gnp_random_graph(clients, 0.3, seed + round),
    )()
    if fixed_two_way:
        topology = pick(rng, ds.star(clients), nx.gnp_random_graph(clients, 0.5, seed))
    pairs = {tuple(rng.integers(clients, size=2).tolist()) for _ in range(pick(rng, 0, 0, 12))}
    return ds.Network(
        topology,
        link_or_schedule(rng),
        links={pair: link_or_schedule(rng) for pair in sorted(pairs)},
        uplink_bps=pick(rng, None, None, 3e4, {0: 4e3}),
        mixing=pick(rng, None, None, "lazy", "uniform", halves),
    )


def around_server(rng, clients):
    def lossless():
        links = {time_s: dataclasses.replace(link(rng), loss=0) for time_s in (0, 0.6)}
        return pick(rng, links[0], links[0], ds.LinkSchedule(links))

    links = {pair: lossless() for pair in pick(rng, [], [(0, "server"), ("server", 1)])}
    return ds.Network(ds.ring(clients), lossless(), links=links, uplink_bps=pick(rng, None, 3e4, {"server": 4e3}))


def problem(rng, clients, bounded):
    sets = [ds.L2Ball(0.8), ds.L1Ball(1.0), ds.Box(-0.3, 0.5), ds.Simplex(), Shifted(0.7)]
    constraint = pick(rng, *sets, *([] if bounded else [None] * 3))
    features, centres = rng.normal(size=(12 * clients, 3)), rng.normal(size=(clients, pick(rng, 4, clients)))
    classes = ds.dataset(features, (features @ rng.normal(size=(3, 2))).argmax(axis=1))
    numbers = ds.dataset(features, features @ rng.normal(size=3))
    return pick(
        rng,
        lambda: ds.Quadratic(centres, constraint),
        lambda: ds.Quadratic(centres, constraint),
        lambda: Tilted(centres, constraint),
        lambda: ds.DriftingQuadratic(centres, constraint, drift=0.1),
        lambda: ds.Logistic(classes, ds.Dirichlet(1.0), constraint, batch_size=4, held_out=pick(rng, 0, 0.2)),
        lambda: ds.LeastSquares(numbers, None, constraint, batch_size=pick(rng, None, 3), ridge=0.01),
        lambda: ds.Streamed(ds.LeastSquares(numbers, None, constraint), records=4),
        lambda: ds.Streamed(ds.Logistic(classes, None, constraint, intercept=True), records=5, shifts=[3]),
        lambda: ds.MatrixCompletion(np.outer(centres[0], centres[1, :2]), entries=4),
    )()


def algorithm(rng):
    optimizer = pick(rng, None, None, ds.SGD(momentum=0.5), ds.AdamW(), Sign())
    local = {"local_steps": pick(rng, 1, 1, 2), "optimizer": optimizer}
    sums = {"running_sums": rng.random() < 0.5}
    private = {"batch_size": pick(rng, None, 1), "masks": pick(rng, None, ds.Masks())}
    if rng.random() < 0.25:
        return Scripted(int(rng.integers(2**32)))
    return pick(
        rng,
        lambda: ds.DGD(missing=pick(rng, "reuse", "skip"), **local),
        lambda: ds.DGD(lambda t: 0.3 / t, max_age=pick(rng, 0, 1, 9, None)),
        lambda: ds.PSGD(**local),
        lambda: ds.DPPSGD(0.05, pick(rng, None, 2.0), **local),
        lambda: ds.PrivateDSGD(4.0, **local),
        lambda: ds.PrivateDSGD(4.0, **private),
        lambda: ds.PrivateDSGD(4.0, mechanism=pick(rng, "gaussian", "laplace"), adjacency="replace_one", rounds=6),
        lambda: ds.RobustPush(0.02, skip_down=rng.random() < 0.5),
        lambda: ds.RobustPush(None, 4.0, **private),
        lambda: ds.FedAvg(local_epochs=2, optimizer=optimizer, proximal=pick(rng, 0, 0.1), server_optimizer=optimizer),
        lambda: ds.FedAvg(noise_multiplier=1.0, clipping=pick(rng, "example", "difference", "model")),
        lambda: ds.SCAFFOLD(optimizer=optimizer),
        lambda: ds.ADMM(local_steps=local["local_steps"]),
        lambda: ds.CHOCO(consensus_step=0.7, **local),
        lambda: ds.GradientTracking(),
        lambda: ds.EXTRA(),
        lambda: ds.ExactDiffusion(),
        lambda: ds.FrankWolfe(),
        lambda: ds.GradientPush(0.02, **sums),
        lambda: ds.PushPull(0.05, **sums),
        lambda: ds.DPDOPFO(0.1, pick(rng, None, 5.0), exchanges=pick(rng, 1, 2), tracking=rng.random() < 0.8),
        lambda: ds.DPDOPFO(projection_step=0.1, local_epochs=1, optimizer=optimizer),
        lambda: ds.RobustDPDOPFO(running_sums=pick(rng, None, True, False)),
        lambda: ds.RobustDPDOPFO(4.0, **private, **sums),
    )()


def scenario(seed):
    rng = np.random.default_rng(seed)
    clients, method = int(rng.integers(2, 10)), algorithm(rng)
    compute_s = pick(
        rng, 0.05, 0.05, ds.Exponential(0.05), [pick(rng, 0.02, 0.3, latency(rng)) for _ in range(clients)]
    )
    pacing = pick(rng, {}, {"patience_s": 0.1}, {"patience_s": 0.0}, {"patience_s": 0.45}, {"round_s": 0.25})
    has_server = hasattr(method, "serve")
    metrics = pick(rng, {}, {"norm": np.linalg.norm})
    return ds.Scenario(
        around_server(rng, clients) if has_server else network(rng, clients, type(method) in (ds.ADMM, ds.CHOCO)),
        problem(rng, clients, method.needs_bounded_set),
        {"a": method},
        int(rng.integers(1, 25)),
        compute_s=compute_s,
        evaluation=ds.Evaluation(pick(rng, None, None, 4), pick(rng, None, 2, [1]), metrics),
        horizon_rounds=pick(rng, 64, 64, 1, 3),
        model_bytes=pick(rng, None, None, 200, 1.1e5),
        **pick(rng, {}, {"patience_s": 30.0}) if has_server else pacing,
    )
