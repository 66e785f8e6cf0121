import networkx as nx
import numpy as np
import pytest
from saved_files import save

import desim as ds

pytestmark = pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning")

CHAIN = """src,dst,latency_ms,loss,bandwidth_mbps
Lisbon,Madrid,10,0.1,100
Madrid,Paris,20,0.5,10
Paris,Berlin,30,0,50
Berlin,Warsaw,5,,
"""


@pytest.fixture
def chain(tmp_path):
    return save(tmp_path, CHAIN)


def link(network, src, dst):
    return network.links.get((network.number(src), network.number(dst)), network.link)


def test_sites_are_chosen_by_name_part_of_a_name_or_position(chain):
    network = ds.read_network(chain, sites=["paris", "Mad", 3])
    assert network.sites == ("paris", "Mad", "Berlin")
    assert (network.weights().toarray() > 0).tolist() == [[1, 1, 1], [1, 1, 0], [1, 0, 1]]
    with pytest.warns(ds.DesimWarning, match="not connected: Lisbon"):
        ds.read_network(chain, sites=["Lisbon", "Paris", "Berlin"])


def test_an_overlay_link_follows_the_route_beneath_it(chain):
    network = ds.read_network(chain, sites=["Lisbon", "Berlin"], overlay=nx.Graph([("Berlin", "Lisbon")]))
    found = link(network, "Lisbon", "Berlin")
    assert (found.latency_s, found.loss, found.bandwidth_bps) == pytest.approx((0.06, 1 - 0.9 * 0.5, 10e6))


@pytest.mark.parametrize("overlay", [None, 1, ds.ring(5), ds.random_directed(5, degree=2)])
def test_no_message_travels_in_no_time(chain, overlay):
    network = ds.read_network(chain, overlay=overlay)
    algorithms = {"dgd": ds.DGD(), "fedavg": ds.FedAvg()}
    events = ds.run(ds.Scenario(network, ds.Quadratic(np.eye(5)), algorithms=algorithms, rounds=4)).events
    times_s = events.dropna(subset="message").pivot(index=["algorithm", "message"], columns="kind", values="time_s")
    assert (times_s["deliver"] - times_s["send"]).groupby("algorithm", observed=True).min().min() >= 0.005 - 1e-9


def test_the_nearest_neighbours_are_joined_across_clusters(tmp_path):
    places = np.array([0, 1, 3, 100, 101, 103])
    np.savetxt(tmp_path / "m", abs(places[:, None] - places))
    graph = nx.from_scipy_sparse_array(ds.read_network(tmp_path / "m", overlay=1).weights())
    assert sorted(edge for edge in graph.edges if edge[0] != edge[1]) == list(nx.path_graph(6).edges)


def test_the_server_is_at_the_most_central_site_unless_placed(chain):
    def server_ms(network):
        return [round(link(network, site, "server").latency_s * 1e3) for site in network.sites]

    assert server_ms(ds.read_network(chain)) == [30, 20, 20, 30, 35]
    assert server_ms(ds.read_network(chain, sites=["Berlin", "Warsaw"], server="Lisbon")) == [60, 65]


def test_a_site_with_no_route_never_reaches_the_server(tmp_path):
    with pytest.warns(ds.DesimWarning, match="no route to or from Lima, Quito"):
        network = ds.read_network(save(tmp_path, CHAIN + "Lima,Quito,9,0,1\n"))
    assert link(network, "server", "Lima").loss == 1


def test_link_fills_in_what_the_file_lacks_and_the_rest_is_passed_on(chain):
    crash = ds.Crash("Paris", at_s=1)
    network = ds.read_network(chain, link=ds.Link(loss=0.3), jitter=0.2, uplink_bps={"Paris": 1e6}, faults=[crash])
    assert link(network, "Berlin", "Warsaw") == ds.Link(ds.LogNormal(0.005, 0.2), loss=0.3)
    assert link(network, "Paris", "Berlin").loss == 0
    assert (network.uplink_bps[2], network.faults) == (1e6, (crash,))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": ["Pariss"]}, "Did you mean 'Paris'"),
        ({"sites": {"Paris", "Berlin"}}, "a set's order"),
        ({"sites": ["is"]}, "may be Lisbon, Paris"),
        ({"sites": 3}, "range"),
        ({"sites": [2, "Paris"]}, "twice"),
        ({"overlay": ds.ring(4)}, "4 clients, but there are 5 sites"),
        ({"overlay": nx.Graph([("Paris", "Berlin")])}, "lacks Lisbon"),
        ({"overlay": ds.ring(5), "directed": True}, "no route"),
        ({"unit": "s"}, "contradicts"),
        ({"unit": "millis"}, "unknown unit"),
        ({"interval_s": 5}, "interval_s applies to"),
        ({"columns": {"latency": "ping"}}, "there is no 'ping'"),
    ],
)
def test_a_setting_that_does_not_fit_the_file_is_refused(chain, options, message):
    with pytest.raises(ds.DesimError, match=message):
        ds.read_network(chain, **options)


def test_the_name_that_chose_a_site_serves_for_owners_faults_rates_and_overlays(tmp_path):
    long = ["EU (Paris) eu-3", "SA (São Paulo) sa-1", "EU (Milan) eu-1"]
    path = save(tmp_path, "src,dst,latency_ms\n{0},{1},90\n{0},{2},10\n".format(*long))
    network = ds.read_network(
        path,
        sites=["Sao Paulo", "Paris"],
        overlay=nx.Graph([("Sao Paulo", long[0])]),
        uplink_bps={"Paris": 1e6},
        faults=[ds.Crash("Sao Paulo", at_s=100)],
    )
    assert link(network, "Paris", "Sao Paulo").latency_s == pytest.approx(0.09)
    owners = ["Paris"] * 8 + ["Sao Paulo"] * 2
    data = ds.dataset(np.arange(10.0), np.arange(10) / 7, owner=owners, test=(np.ones(1), np.ones(1)))
    run = ds.run(ds.Scenario(network, ds.LeastSquares(data), {"dgd": ds.DGD(step=0.001)}, rounds=2))
    assert run.clients[["site", "records"]].values.tolist() == [["Sao Paulo", 2], ["Paris", 8]]
