"""The pinned runs, by name. They use only what release 1.0.0 offers, and `heal=0`, which was its behaviour."""

import networkx as nx
import numpy as np

import desim as ds

CLIENTS = 6
LOSSY = ds.Link(ds.LogNormal(0.05, 0.8), 0.2, 1e5)
STEADY = ds.Link(0.02, bandwidth_bps=1e5)  # No randomness, so that events tie and their order within an instant shows.


def centres():
    return np.random.default_rng(0).normal(size=(CLIENTS, 8))


def records():
    rng = np.random.default_rng(1)
    features = rng.normal(size=(150, 5))
    return ds.dataset(features, (features @ rng.normal(size=5) > 0).astype(int), standardize=False)


def logistic():
    return ds.Logistic(records(), ds.Dirichlet(2), ds.L2Ball(3), batch_size=8)


def neural():
    return ds.Neural(ds.mlp(4), records(), batch_size=8)


def network(topology=None, link=LOSSY, **options):
    return ds.Network(ds.ring(CLIENTS) if topology is None else topology, link, **options)


def faulty(*faults, link=STEADY):
    return network(link=link, faults=faults)


def one_way(link=LOSSY):
    return network(ds.random_directed(CLIENTS, 2, period=3), link)


def scenario(algorithm, on=None, problem=None, rounds=8, **settings):
    """Patience is given unless a case is about its default, so that correcting the default moves few digests."""
    if "round_s" not in settings:
        settings.setdefault("patience_s", 0.15)
    problem = problem or ds.Quadratic(centres(), ds.L2Ball(2))
    return ds.Scenario(on or network(), problem, {"a": algorithm}, rounds, **settings)


class Chatty(ds.Algorithm):
    """Uses the requests that the bundled algorithms leave out, or use in one way only."""

    def run(self, client):
        x = client.storage.get("x", client.initial_model)
        for t in client.rounds():
            x = yield client.train(x, 0.1, batches=2)
            client.relay((client.id + 3) % client.clients, copies=2, retries=2, x=x, note="far")
            yield client.sleep(client.rng.uniform(0, 0.05) + client.shared_rng(t).uniform(0, 0.05))
            message = yield client.receive(0.3, where=lambda message: "note" in message)
            if message is not None:
                x = (x + message["x"]) / 2
            client.claim_release(0.5)
            client.storage["x"] = x
            client.report(x)
            client.skip_to(client.latest_round - 1)


def _crowded(algorithm, **limits):
    return scenario(algorithm, network(ds.complete(CLIENTS), ds.Link(0.02), **limits))


_EVERY_FAULT = (
    ds.Crash(1, 0.3, 1.1),
    ds.Pause(2, 0.5, 1.6),
    ds.Join(3, 0.4),
    ds.Outage([(4, 5)], 0.2, 0.9),
    ds.Partition([0], 1.8, 2.2),
    ds.Straggler(4, 3),
)
_SCHEDULE = {0: STEADY, 0.2: ds.Link(0.2, 0.3), 0.6: STEADY}

CASES = {
    # Algorithms
    "dgd": lambda: scenario(ds.DGD()),
    "dgd_skip": lambda: scenario(ds.DGD(lambda t: 0.5 / t, missing="skip")),
    "psgd": lambda: scenario(ds.PSGD(), problem=logistic()),
    "dp_psgd": lambda: scenario(ds.DPPSGD(0.1, 5.0), problem=logistic()),
    "private_dsgd": lambda: scenario(ds.PrivateDSGD(4.0), problem=logistic()),
    "frank_wolfe": lambda: scenario(ds.FrankWolfe()),
    "gossip_learning": lambda: scenario(ds.GossipLearning(rest_s=0.01), compute_s=ds.Exponential(0.05)),
    "gradient_tracking": lambda: scenario(ds.GradientTracking()),
    "push_pull": lambda: scenario(ds.PushPull(), one_way()),
    "gradient_push": lambda: scenario(ds.GradientPush(), one_way()),
    "dpdopfo": lambda: scenario(ds.DPDOPFO(0.05, 10.0), one_way(), logistic()),
    "robust_dpdopfo": lambda: scenario(ds.RobustDPDOPFO(heal=0), one_way()),
    "robust_dpdopfo_private": lambda: scenario(ds.RobustDPDOPFO(4.0, heal=0), one_way(), logistic()),
    "fedavg": lambda: scenario(ds.FedAvg(fraction=0.5), problem=logistic()),
    "fedavg_private": lambda: scenario(ds.FedAvg(noise_multiplier=4.0, clipping="difference"), problem=logistic()),
    "swarm": lambda: scenario(ds.Swarm(merge="median", election="random"), problem=logistic(), rounds=4),
    "rotating": lambda: scenario(ds.RotatingDPFedAvg(), one_way(), logistic()),
    "rotating_private": lambda: scenario(ds.RotatingDPFedAvg(noise_multiplier=8.0), problem=logistic(), rounds=2),
    "own_algorithm": lambda: scenario(Chatty(), faulty(ds.Crash(1, 0.5, 0.9), link=LOSSY), logistic(), rounds=5),
    # Faults
    "crash": lambda: scenario(ds.DGD(), faulty(ds.Crash(1, 0.11, 0.5), ds.Crash(4, 0.6))),
    "pause": lambda: scenario(ds.DGD(), faulty(ds.Pause(1, 0.11, 0.5))),
    "join": lambda: scenario(ds.DGD(), faulty(ds.Join(2, 0.4))),
    "churn": lambda: scenario(ds.RobustDPDOPFO(heal=0), faulty(ds.Churn(0.5, 0.2))),
    "churn_keeping_state": lambda: scenario(ds.GossipLearning(), faulty(ds.Churn(0.2, 0.1, keep_state=True))),
    "straggler": lambda: scenario(ds.DGD(), faulty(ds.Straggler([0, 3], 6, 0.1, 0.9))),
    "outage": lambda: scenario(ds.DGD(), faulty(ds.Outage([(0, 1), (3, 2)], 0.08, 0.6))),
    "random_outages": lambda: scenario(ds.DGD(), faulty(ds.RandomOutages(0.4, 0.2))),
    "partition": lambda: scenario(ds.DGD(), faulty(ds.Partition([0, 1], 0.08, 0.5))),
    "partition_one_way": lambda: scenario(ds.DGD(), faulty(ds.Partition([0, 1], 0.08, 0.5, one_way=True))),
    "faults_with_server": lambda: scenario(ds.FedAvg(), faulty(*_EVERY_FAULT)),
    "faults_with_leaders": lambda: scenario(ds.Swarm(retries=1), faulty(*_EVERY_FAULT), rounds=5),
    "faults_on_timetable": lambda: scenario(ds.DGD(), faulty(*_EVERY_FAULT), rounds=12, round_s=0.2),
    # Links and queues
    "bursts_and_packets": lambda: scenario(
        ds.DGD(), network(link=ds.Link(ds.Pareto(0.02, 1.5), ds.GilbertElliott(0.1, 0.4), 1e5, packet_bytes=32))
    ),
    "link_schedule": lambda: scenario(ds.DGD(), network(link=ds.LinkSchedule(_SCHEDULE))),
    "unlike_links": lambda: scenario(
        ds.DGD(), network(link=ds.Link(ds.Uniform(0, 0.1)), links={(0, 1): ds.Link(ds.Empirical([0.01, 0.4]))})
    ),
    "uplink": lambda: _crowded(ds.DGD(), uplink_bps=15e3),
    "downlink": lambda: _crowded(ds.DGD(), downlink_bps=15e3),
    "bounded_queue": lambda: _crowded(ds.DGD(), uplink_bps=12e3, downlink_bps=9e3, queue_messages=3),
    "crash_with_queue": lambda: _crowded(ds.DGD(), uplink_bps=12e3, downlink_bps=9e3, faults=[ds.Crash(1, 0.2, 0.6)]),
    "too_early": lambda: scenario(ds.DGD(), faulty(ds.Straggler(0, 20)), patience_s=0.03, horizon_rounds=2),
    # Relays
    "relay_copies": lambda: scenario(ds.Swarm(copies=2), network(ds.ring(CLIENTS, directed=True)), rounds=3),
    "relay_retries": lambda: scenario(ds.Swarm(copies=1, retries=2), network(uplink_bps=5e4), rounds=4),
    "relay_unroutable": lambda: scenario(ds.Swarm(), network(nx.DiGraph(nx.path_graph(CLIENTS).edges)), rounds=3),
    # Compression
    # In order, since NumPy breaks the first message's ties by processor, which would show if it came after the second.
    "top_k": lambda: scenario(ds.DGD(compression=ds.TopK(0.25)), network(link=ds.Link(0.02, 0.2, 1e5))),
    "top_k_without_feedback": lambda: scenario(ds.DGD(compression=ds.TopK(0.5, error_feedback=False))),
    "random_k": lambda: scenario(ds.DGD(compression=ds.RandomK(0.25))),
    "quantise": lambda: scenario(ds.RobustDPDOPFO(heal=0, compression=ds.Quantise(4))),
    "quantise_without_feedback": lambda: scenario(ds.FedAvg(compression=ds.Quantise(4, error_feedback=False))),
    "compressed_relay": lambda: scenario(ds.Swarm(compression=ds.TopK(0.5)), rounds=3),
    # Pacing and stopping
    "timetable": lambda: scenario(ds.DGD(), round_s=0.12),
    "timetable_two_exchanges": lambda: scenario(ds.FrankWolfe(), round_s=0.3),
    "timetable_with_server": lambda: scenario(ds.FedAvg(), round_s=0.3),
    "default_patience": lambda: scenario(ds.DGD(), patience_s=None),
    "default_patience_with_server": lambda: scenario(ds.FedAvg(), patience_s=None),
    "stop_s": lambda: scenario(ds.DGD(), rounds=50, stop_s=0.77),
    "stop_s_asynchronous": lambda: scenario(ds.GossipLearning(), rounds=50, stop_s=0.33),
    "stop_accuracy": lambda: scenario(ds.DGD(0.2), problem=logistic(), rounds=30, stop_accuracy=0.85),
    # Topologies that change
    "moving_clients": lambda: scenario(
        ds.DGD(), network(ds.RandomWaypoint(CLIENTS, area_m=200, range_m=110, speed_mps=80, step_s=0.25))
    ),
    "one_peer": lambda: scenario(ds.DGD(), network(ds.exponential(CLIENTS, one_peer=True))),
    # Problems
    "drifting": lambda: scenario(
        ds.RobustDPDOPFO(heal=0), problem=ds.DriftingQuadratic(centres(), ds.L2Ball(2), drift=0.2)
    ),
    "streamed": lambda: scenario(ds.DGD(), problem=ds.Streamed(logistic(), records=4), rounds=4),
    "neural": lambda: scenario(ds.DGD(), problem=neural(), rounds=4),
    "neural_with_server": lambda: scenario(ds.FedAvg(), problem=neural(), rounds=3),
}
