import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from saved_files import FORMS, latencies_ms, links, save

import desim as ds

pytestmark = pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning")

MATRIX = """,Oslo,Zürich,New York
Oslo,0.5,30.5,98
Zürich,32,0,1200.5
New York,96,88,0
"""
MATRIX_MS = {
    ("Oslo", "Zürich"): 15.25,
    ("Oslo", "New York"): 49,
    ("Zürich", "Oslo"): 16,
    ("Zürich", "New York"): 600.25,
    ("New York", "Oslo"): 48,
    ("New York", "Zürich"): 44,
}
EDGES = """src,dst,latency_ms,loss,bandwidth_mbps
Oslo,Zürich,12.5,0.01,100
Zürich,New York,1040.5,0.2,10
"""


@pytest.mark.parametrize("form", FORMS)
def test_a_matrix_reads_the_same_however_it_was_saved(tmp_path, form):
    assert latencies_ms(ds.read_network(save(tmp_path, FORMS[form](MATRIX)))) == MATRIX_MS


@pytest.mark.parametrize("form", FORMS)
def test_an_edge_list_reads_the_same_however_it_was_saved(tmp_path, form):
    found = links(ds.read_network(save(tmp_path, FORMS[form](EDGES))))
    assert {pair: (link.latency_s, link.loss, link.bandwidth_bps) for pair, link in found.items()} == {
        **dict.fromkeys([("Oslo", "Zürich"), ("Zürich", "Oslo")], pytest.approx((0.0125, 0.01, 100e6))),
        **dict.fromkeys([("New York", "Zürich"), ("Zürich", "New York")], pytest.approx((1.0405, 0.2, 10e6))),
    }


@pytest.mark.parametrize("labels", [["a", "b", "c"], [0, 1, 2]])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("diagonal", [0, np.nan])
def test_a_matrix_may_be_labelled_on_either_side_or_none(tmp_path, labels, header, index, diagonal):
    values = [[diagonal, 20, 40], [20, diagonal, 60], [40, 60, diagonal]]
    pd.DataFrame(values, labels, labels).to_csv(tmp_path / "m", header=header, index=index)
    network = ds.read_network(tmp_path / "m")
    assert network.sites == tuple(map(str, labels if header or index else range(3)))
    assert list(latencies_ms(network).values()) == [10, 20, 10, 30, 20, 30]


def test_rows_are_matched_to_columns_by_name(tmp_path):
    header, *rows = MATRIX.splitlines()
    assert latencies_ms(ds.read_network(save(tmp_path, "\n".join([header.upper(), *rows[::-1]])))) == MATRIX_MS
    assert latencies_ms(ds.read_network(save(tmp_path, MATRIX[1:]))) == MATRIX_MS  # R writes no corner.


@pytest.mark.filterwarnings("error")
def test_the_unit_is_stated_or_its_default_is_warned_of(tmp_path):
    path = save(tmp_path, "0 0.2\n0.4 0\n")
    with pytest.warns(ds.DesimWarning, match="in seconds.*round trips.*150 ms"):
        assert latencies_ms(ds.read_network(path)) == {("0", "1"): 100, ("1", "0"): 200}
    assert latencies_ms(ds.read_network(path, unit="ms", round_trip=False)) == {("0", "1"): 0.2, ("1", "0"): 0.4}
    assert latencies_ms(ds.read_network(save(tmp_path, "RTT (µs),a,b\na,0,500\nb,500,0\n")))["a", "b"] == 0.25


@pytest.mark.parametrize("gap", ["0", "", "NA", "-1", "inf"])
def test_an_unmeasured_pair_is_no_link(tmp_path, gap):
    one_end = MATRIX.replace("98", gap)
    with pytest.warns(ds.DesimWarning, match="Oslo → New York.*1 take the value of the opposite direction"):
        assert latencies_ms(ds.read_network(save(tmp_path, one_end)))["Oslo", "New York"] == 48
    assert ("Oslo", "New York") not in links(ds.read_network(save(tmp_path, one_end), round_trip=False))
    with pytest.warns(ds.DesimWarning, match="2 have no link"):
        network = ds.read_network(save(tmp_path, one_end.replace("96", gap)))
    assert network.weights()[0, 2] == network.weights()[2, 0] == 0
    with pytest.warns(ds.DesimWarning, match="line 2.*not measured"):
        assert len(links(ds.read_network(save(tmp_path, EDGES.replace("12.5", gap))))) == 2


def test_a_list_of_matrices_is_a_series_in_time(tmp_path):
    later = save(tmp_path, MATRIX.replace("30.5", "50").replace("98", "0").replace("96", "0"), "later.csv")
    network = ds.read_network([save(tmp_path, MATRIX), later], interval_s=10)
    assert latencies_ms(network, 9.9) == MATRIX_MS
    assert latencies_ms(network, 10) == MATRIX_MS | {("Oslo", "Zürich"): 25}


@pytest.mark.parametrize(
    "text",
    [
        "From,To,RTT (s),Packet Loss (%),Bandwidth (MB/s)\na,b,0.02,5,1\n",
        "node_a,node_b,min_rtt_ms,avgRttMs,lossPct,capacity_kbps\na,b,1,20,5,8000\n",
        "TARGET,SOURCE,DELAY,LOSS,BW\nb,a,10 ms,5%,8 Mbit/s\n",
        "u,v,distance_km,loss,capacity\na,b,2000,0.05,8000000\n",
    ],
)
def test_columns_are_known_by_their_usual_names_and_units(tmp_path, text):
    link = links(ds.read_network(save(tmp_path, text)))["a", "b"]
    assert (link.latency_s, link.loss, link.bandwidth_bps) == pytest.approx((0.01, 0.05, 8e6))


@pytest.mark.parametrize("name", ["ms", "Time (ms)"])
def test_a_third_column_of_milliseconds_is_a_latency(tmp_path, name):
    assert latencies_ms(ds.read_network(save(tmp_path, f"from,to,{name}\na,b,5\n"))) == {("a", "b"): 5, ("b", "a"): 5}


def test_direction_time_and_odd_columns_of_an_edge_list(tmp_path):
    ring = save(tmp_path, "0 1 5\n1 2 6\n2 0 7\n")
    assert latencies_ms(ds.read_network(ring, directed=True)) == {("0", "1"): 5, ("1", "2"): 6, ("2", "0"): 7}
    assert len(links(ds.read_network(ring))) == 6
    timed = save(tmp_path, "time_s,here,there,weight\n100,a,b,5\n100,b,a,6\n130,a,b,9\n")
    network = ds.read_network(timed, columns={"src": "here", "dst": "there", "latency": "weight"})
    assert [latencies_ms(network, time_s) for time_s in (29, 30)] == [
        {("a", "b"): 5, ("b", "a"): 6},
        {("a", "b"): 9, ("b", "a"): 6},
    ]


ZOO = """Creator "yEd"
graph [
  node [ id 0 label "Quito" Latitude 0 Longitude 0 ]
  node [ id 1 label "Quito" Latitude 0 Longitude 90 ]
  node [ id 2 label "Zürich" ]
  edge [ source 0 target 1 LinkSpeed "10" LinkSpeedUnits "G" LinkSpeedRaw 10000000000.0 ]
  edge [ source 0 target 1 LinkSpeed "1" LinkSpeedUnits "G" LinkSpeedRaw 1000000000.0 ]
  edge [ source 1 target 2 ]
]
"""


def test_a_topology_zoo_file_with_repeated_labels_and_edges_and_a_node_off_the_map(tmp_path):
    with pytest.warns(ds.DesimWarning) as caught:
        network = ds.read_network(save(tmp_path, ZOO.encode("utf-16")))
    notes = " ".join(str(warning.message) for warning in caught)
    assert all(words in notes for words in ("renamed", "take the median", "run beside another"))
    assert network.sites == ("Quito", "Quito (2)", "Zürich")
    quarter_of_the_equator_ms = math.pi / 2 * 6371 / 200
    assert list(latencies_ms(network).values()) == pytest.approx([quarter_of_the_equator_ms] * 4)
    assert links(network)["Quito (2)", "Quito"].bandwidth_bps == 10e9


@pytest.mark.parametrize("write", [nx.write_gml, nx.write_graphml])
def test_a_directed_graph_from_networkx(tmp_path, write):
    write(nx.DiGraph([("Oslo", "Zürich", {"latency_ms": 7.5}), ("Zürich", "Rome", {"latency_ms": 3})]), tmp_path / "g")
    assert latencies_ms(ds.read_network(tmp_path / "g")) == {("Oslo", "Zürich"): 7.5, ("Zürich", "Rome"): 3}


@pytest.mark.parametrize(
    "text",
    [
        "1480486100\t7\t10\n1480486120\t7\t10\n1480486160\t9\t7\n",
        "20 7 10 1A 1B\n40 10 7 1B 1A\n80 9 7 1A 1A\n",
        "i;j;time\n7;10;20\n7;10;40\n9;7;80\n",
        "0.0 CONN 7 10 up\n5 C M1 7 9 100\n40.0 CONN 10 7 down\n60 conn 9 7 UP\n80 CONN 9 7 down\n",
    ],
)
def test_contacts_hold_for_their_interval_in_both_directions(tmp_path, text):
    network = ds.read_network(save(tmp_path, text))
    assert network.sites == ("7", "9", "10")
    working = [sorted(zip(*network.topology.links_at(time_s, 0), strict=True)) for time_s in (0, 39, 40, 60, 80)]
    assert working == [[(0, 2), (2, 0)], [(0, 2), (2, 0)], [], [(0, 1), (1, 0)], []]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MATRIX.replace("32", "3 2x"), r"line 3, column 2: '3 2x' is not a number"),
        (MATRIX.replace("32,", ""), r"line 3: 3 values"),
        (MATRIX.replace("\nOslo", "\nBergen"), r"line 2: the row 'Bergen' has no column"),
        (",,\n20,,\n40,60,\n", "not a square matrix"),
        (",a,b\na,0,0\nb,0,0\n", "no latency above zero"),
        (EDGES.replace("0.2", "20"), "line 3: a loss of 20 is no probability"),
        (EDGES + "oslo,Rome,13,0.01,100\n", "line 4: 'oslo' differs from 'Oslo'"),
        (EDGES.replace("loss", "rtt"), "'latency_ms' and 'rtt' may both be the latency"),
        ("101 1 2\n102 2 3\n103 3 1\n104 1 2\n", "may be `time i j` or `i j latency`"),
        ("0 CONN 1 2 up\n5 CONN 1 2\n", "line 2: .* is not `time CONN"),
        (ZOO[:-20], "not a valid GML graph"),
        ("<graphml><graph>", "not a valid GraphML graph"),
        ("age,weight,label\n30,70.5,a\n41,80.5,b\n", "not a square matrix"),
    ],
)
def test_a_damaged_or_ambiguous_file_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(ds.DesimError, match=message):
        ds.read_network(save(tmp_path, text))
