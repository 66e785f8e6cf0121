"""Where the nodes are, and which partition is which, as the run folder records them."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from support import rows, simulate

import desim as ds


def places(run):
    return pd.read_parquet(run.folder / "places")


def test_the_waypoints_give_each_walker_s_position_at_any_time():
    walkers = ds.RandomWaypoint(4, area_m=100, range_m=150, speed_mps=20, pause_s=1)
    run = simulate(ds.DGD(), walkers, rounds=20, seed=3)
    table = places(run)
    assert len(table) > 20
    for time_s in np.linspace(0, run.summary["time_s"][0], 17):
        paths = [own for _, own in table.groupby("client")]
        found = [[np.interp(time_s, own["time_s"], own[axis]) for axis in ("x_m", "y_m")] for own in paths]
        np.testing.assert_allclose(found, walkers.positions(time_s, seed=3), atol=1e-9)


def test_coordinates_come_from_the_graph_and_from_the_user():
    graph = nx.cycle_graph(["a", "b", "c", "d"])
    graph.add_nodes_from([("a", {"lat": 1, "lon": 2}), ("b", {"Latitude": 3, "Longitude": 4}), ("d", {"lat": 700})])
    network = ds.Network(graph, coordinates={"b": (5, 6), "server": (7, 8)})
    columns = ["client", "latitude", "longitude"]
    assert places(simulate(ds.DGD(), network=network, rounds=1))[columns].values.tolist() == [[0, 1, 2], [1, 5, 6]]
    assert places(simulate(ds.FedAvg(), network=network, rounds=1))[columns].values.tolist()[-1] == [4, 7, 8]


def test_a_file_s_coordinates_follow_the_chosen_sites_and_the_server(tmp_path):
    graph = nx.path_graph(["Oslo", "Rome", "Lima"])
    nx.set_node_attributes(graph, {"Oslo": {"lat": 60, "lon": 11}, "Rome": {"lat": 42, "lon": 12}})
    nx.set_edge_attributes(graph, 10, "latency_ms")
    nx.write_gml(graph, tmp_path / "sites.gml")
    choices = {"sites": ["Lima", "Oslo"], "overlay": 1, "server": "Rome", "coordinates": {"lima": (-12, -77)}}
    network = ds.read_network(tmp_path / "sites.gml", **choices)
    assert network.coordinates == {0: (-12, -77), 1: (60, 11), 2: (42, 12)}


@pytest.mark.parametrize("given", [{0: (120, 10)}, {0: "north"}, {0: (1, 2, 3)}, {0: (np.nan, 0)}, [(1, 2)]])
def test_what_is_no_place_on_the_globe_is_refused(given):
    with pytest.raises(ds.DesimError, match="coordinates"):
        ds.Network(ds.ring(3), coordinates=given)


def test_partitions_at_one_time_have_numbers_of_their_own():
    network = ds.Network(ds.ring(6), faults=[ds.Partition([0, 1], 0.1, 0.3), ds.Partition([2, 3], 0.1, 0.3)])
    run = simulate(ds.DGD(), network=network, round_s=0.1, compute_s=0.01)
    for kind in ("partition", "heal"):
        assert rows(run, kind).groupby("side")["client"].agg(list).tolist() == [[0, 1], [2, 3]]
    assert run.events["side"].count() == 8
