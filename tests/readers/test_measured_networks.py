"""Published measurements, from the folder $DESIM_TEST_NETWORKS, against a reading of them that shares no code."""

import os
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import desim as ds

FOLDER = os.environ.get("DESIM_TEST_NETWORKS")
FILES = sorted(path for path in Path(FOLDER).glob("*") if path.is_file()) if FOLDER else []

pytestmark = [
    pytest.mark.skipif(not FILES, reason="DESIM_TEST_NETWORKS names no folder of measured networks"),
    pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning"),
]


def train(network, rounds, **settings):
    centres = np.random.default_rng(0).normal(5, 1, (network.clients, 2))
    problem = ds.Quadratic(centres)
    run = ds.run(ds.Scenario(network, problem, algorithms={"dgd": ds.DGD(step=0.3)}, rounds=rounds, **settings))
    loss_at_zero = (centres**2).sum(axis=1).mean() / 2
    assert run.metrics.groupby("round").loss.mean().iloc[-1] < 0.9 * loss_at_zero
    sent, delivered = (run.events[run.events.kind == kind].set_index("message") for kind in ("send", "deliver"))
    assert len(delivered) > 0
    return sent.loc[delivered.index].assign(delay_s=delivered.time_s - sent.time_s)


def one_way_s(path):
    """Site names, and a square of latencies."""
    if path.suffix == ".gml":
        graph = nx.read_gml(path)
        length = "dist" if nx.get_edge_attributes(graph, "dist") else "distance"
        return list(graph), nx.to_numpy_array(graph, weight=length) / 200_000
    if path.suffix == ".csv":
        table = pd.read_csv(path, index_col=0).dropna(axis=1, how="all")
        names, trips_s = list(table.index), table.to_numpy() / 1000
    else:
        trips_s = np.loadtxt(path)
        names = list(map(str, range(len(trips_s))))
    return names, np.where(trips_s > 0, trips_s, trips_s.T) / 2


@pytest.mark.parametrize("path", [path for path in FILES if path.suffix != ".dat"], ids=lambda path: path.name)
def test_delays_in_the_trace_are_those_of_the_file(path):
    names, latency_s = one_way_s(path)
    network = ds.read_network(path)
    assert list(network.sites) == names
    messages = train(network, rounds=1, patience_s=20)
    src, dst = messages.src.to_numpy(int), messages.dst.to_numpy(int)
    assert set(zip(src, dst, strict=True)) == {(i, j) for i, j in np.argwhere(latency_s > 0) if i != j}
    expected_s = latency_s[src, dst]
    if "capacity" in path.read_text():
        expected_s += (
            8 * messages.bytes.to_numpy(float) / nx.to_numpy_array(nx.read_gml(path), weight="capacity")[src, dst]
        )
    np.testing.assert_allclose(messages.delay_s, expected_s, atol=1e-9)


def test_a_series_of_files_changes_the_delays_over_time():
    paths = [path for path in FILES if path.name.startswith("SeattleData")]
    if len(paths) < 2:
        pytest.skip("the Seattle slices are not in DESIM_TEST_NETWORKS")
    slices_s = np.array([one_way_s(path)[1] for path in paths])
    messages = train(ds.read_network(paths, interval_s=10, sites=range(15)), rounds=len(paths), round_s=10)
    slots = (messages.time_s // 10).to_numpy(int)
    expected_s = slices_s[slots, messages.src.to_numpy(int), messages.dst.to_numpy(int)]
    assert set(slots) == set(range(len(paths)))
    np.testing.assert_allclose(messages.delay_s[expected_s > 0], expected_s[expected_s > 0], atol=1e-9)


@pytest.mark.parametrize("path", [path for path in FILES if path.suffix == ".dat"], ids=lambda path: path.name)
def test_messages_pass_exactly_during_the_contacts_of_the_file(path):
    rows = np.loadtxt(path, dtype=np.int64)
    network, rounds = ds.read_network(path), 60
    messages = train(network, rounds=rounds)
    badge = np.array(network.sites, dtype=int)
    ends_s = rows[:, 0].min() + (messages.time_s // 20).to_numpy(int) * 20
    passed = set(zip(ends_s, badge[messages.src.to_numpy(int)], badge[messages.dst.to_numpy(int)], strict=True))
    early = rows[rows[:, 0] < rows[:, 0].min() + 20 * rounds]
    assert passed == {(time, *pair) for time, i, j in early for pair in ((i, j), (j, i))}
