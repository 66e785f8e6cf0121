"""Files in the shapes that this field publishes, and the mistakes that they invite."""

import io
import json

import networkx as nx
import numpy as np
import pytest
from saved_files import FORMS, TEXT_FORMS, contacts, latencies_ms, links, save, workbook

import desim as ds

pytestmark = pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning")


def both_ways(values):
    return values | {(dst, src): value for (src, dst), value in values.items()}


@pytest.fixture
def read(tmp_path):
    return lambda text, **options: ds.read_network(save(tmp_path, text), **options)


@pytest.mark.parametrize("names", ["1 2 3", "A B C", "u v w", "i j k", "node1 node2 node3", "source target relay"])
def test_a_first_link_is_not_taken_for_a_header(read, names):
    a, b, c = names.split()
    assert latencies_ms(read(f"{a},{b},11\n{b},{c},12\n")) == both_ways({(a, b): 11, (b, c): 12})
    assert set(links(read(f"{a},{b}\n{b},{c}\n"))) == {(a, b), (b, a), (b, c), (c, b)}


def test_a_header_may_hold_a_number(read):
    assert read("u,v,2020\n5,6,1\n6,7,1\n").sites == ("5", "6", "7")
    assert latencies_ms(read("A,B,9\nC,D,8\nD,E,7\n"))["B", "A"] == 9


@pytest.mark.parametrize("header", ["a,b", "caller,callee", "# Nodes: 3\n# FromNodeId,ToNodeId"])
def test_words_above_numbers_are_a_header(read, header):
    assert read(f"{header}\n5,6\n6,7\n").sites == ("5", "6", "7")


@pytest.mark.parametrize(
    ("name", "latency_ms"),
    {
        "mapping_delay_ms": 8,
        "crowd_rtt_ms": 4,
        "Round-trip time (ms)": 4,
        "one way ping (ms)": 8,
        "us_latency_ms": 8,
        "two-way latency (ms)": 4,
        "half_rtt_ms": 8,
        "US latency": 8,
        "sender's ping": 4,
        "latency (US)": 0.008,
        "trip_distance_km": 0.04,
    }.items(),
)
def test_a_role_comes_from_whole_words(read, name, latency_ms):
    assert latencies_ms(read(f"src,dst,{name},ping_count,ping_loss\nx,y,8,100,0.5\n"))["x", "y"] == latency_ms


RATES_BPS = {
    8e6: ["MB/sec", "MB_s", "MBps", "MB", "MByte/s", "megabytes per second", "MegaBytes"],
    1e6: ["Mb/s", "mbps", "MBPS", "Mb_s", "Mbit/sec", "mb", "megabits", "M"],
    8 * 2**20: ["MiB/s"],
    8e3: ["kB/s"],
    8: ["B/s", "Bps", "bytes_per_s"],
    1: ["bps", "bit/s"],
}


@pytest.mark.parametrize(("unit", "size"), [(unit, size) for size, units in RATES_BPS.items() for unit in units])
def test_bits_and_bytes_are_told_apart(read, unit, size):
    for text in (f"src,dst,bandwidth ({unit})\nx,y,3\n", f"src,dst,bandwidth,bandwidth_unit\nx,y,3,{unit}\n"):
        assert links(read(text))["x", "y"].bandwidth_bps == 3 * size


def test_a_files_own_units_and_defaults_are_honoured(read):
    nodes = " ".join(f"node [ id {node} ]" for node in range(3))
    edges = 'edge [ source 0 target 1 dist 0 LinkSpeed "2.5" LinkSpeedUnits "G" ] edge [ source 1 target 2 dist 600'
    found = links(read(f'graph [ {nodes} {edges} LinkSpeed "64" LinkSpeedUnits "K" ] ]'))
    assert (found["0", "1"].bandwidth_bps, found["1", "2"].bandwidth_bps) == (2.5e9, 64e3)
    assert (found["0", "1"].latency_s, found["1", "2"].latency_s) == (1 / 200_000, 0.003)
    slow = read(f'graph [ {nodes} edge [ source 0 target 1 LinkSpeedRaw 64000.0 LinkSpeedUnits "K" ] ]')
    assert links(slow)["0", "1"].bandwidth_bps == 64e3

    graph = nx.Graph([("x", "y", {"delay": 2.0}), ("y", "z")], edge_default={"delay": 9.0}, delay_unit="s")
    assert latencies_ms(read("\n".join(nx.generate_graphml(graph)))) == both_ways({("x", "y"): 2e3, ("y", "z"): 9e3})
    assert latencies_ms(read("src,dst,delay,unit\nx,y,2,s\ny,z,9,ms\n")) == both_ways({("x", "y"): 2e3, ("y", "z"): 9})


def written(write, graph):
    write(graph, sink := io.BytesIO())
    return sink.getvalue().decode()


GRAPH = nx.Graph([("Oslo", "Zürich", {"latency_ms": 7.5}), ("Zürich", "Rome", {"latency_ms": 3.0})])
GRAPH_MS = both_ways({("Oslo", "Zürich"): 7.5, ("Zürich", "Rome"): 3})
GRAPH_FILES = {
    **{
        write.__name__: written(write, GRAPH)
        for write in (nx.write_gml, nx.write_graphml, nx.write_gexf, nx.write_edgelist, nx.write_multiline_adjlist)
    },
    **{data.__name__: json.dumps(data(GRAPH)) for data in (nx.adjacency_data, nx.cytoscape_data)},
    **{key: json.dumps(nx.node_link_data(GRAPH, edges=key), indent=1) for key in ("edges", "links")},
    "numpy": "Oslo Zürich {'latency_ms': np.float64(7.5)}\nZürich Rome {'latency_ms': np.int64(3)}\n",
    "weighted": "Oslo Zürich 7.5\nZürich Rome 3.0\n",
}


@pytest.mark.parametrize("format", GRAPH_FILES)
def test_what_networkx_writes_keeps_its_latencies_however_it_was_saved(read, format):
    for form in TEXT_FORMS:
        assert latencies_ms(read(FORMS[form](GRAPH_FILES[format]))) == GRAPH_MS, form


@pytest.mark.parametrize(
    "write", [nx.write_edgelist, nx.write_adjlist, nx.write_pajek, nx.write_graph6, nx.write_sparse6]
)
def test_what_networkx_writes_keeps_its_shape(read, write):
    graph = nx.petersen_graph()
    network = read(written(write, graph))
    assert network.sites == tuple(map(str, graph))
    assert set(links(network)) == {(str(src), str(dst)) for src, dst in graph.to_directed().edges}


def test_networkx_may_name_nodes_by_tuples(read):
    assert set(read(written(nx.write_edgelist, nx.grid_2d_graph(2, 2))).sites) == {"(0,0)", "(0,1)", "(1,0)", "(1,1)"}


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_decentralizepy_and_rocketfuel(read, form):
    network = read(FORMS[form]("5\n0 1\n1 0\n1 3\n"))
    assert (network.sites, set(links(network))) == (tuple("01234"), set(both_ways({("0", "1"): 0, ("1", "3"): 0})))
    routers = read(FORMS[form]("Bern,+CH7 Köln,+DE12 4\nKöln,+DE12 Bern,+CH7 5\nKöln,+DE12 Lyon3 6\n"))
    assert latencies_ms(routers) == {
        ("Bern,+CH7", "Köln,+DE12"): 4,
        ("Köln,+DE12", "Bern,+CH7"): 5,
        ("Köln,+DE12", "Lyon3"): 6,
    }


@pytest.mark.parametrize(
    "graph", [nx.cycle_graph(5), nx.star_graph(3), nx.complete_graph(4), nx.DiGraph({0: [1], 1: [], 2: [0, 1]})]
)
def test_decentralizepy_may_list_each_sites_neighbours(read, graph):
    text = f"{len(graph)}\n" + "".join(" ".join(map(str, graph[site])) + "\n" for site in sorted(graph))
    for form in TEXT_FORMS:
        assert set(links(read(FORMS[form](text)))) == {(str(a), str(b)) for a, b in graph.to_directed().edges}, form


def test_pairs_after_a_count_are_edges_or_neighbours(read):
    ring = set(both_ways(dict.fromkeys(zip("0123", "1230", strict=True))))
    assert set(links(read("4\n0 1\n1 2\n2 3\n3 0\n"))) == ring
    text = "4\n1 2\n2 3\n3 0\n0 1\n"
    with pytest.raises(ds.DesimError, match="format='edges' or format='adjacency'"):
        read(text)
    assert set(links(read(text, format="edges"))) == ring
    assert set(links(read(text, format="adjacency"))) == {*zip("00112233", "12233001", strict=True)}


@pytest.mark.parametrize("text", ["a,b,1\n#b,c,2\nb,d,3\n", "# b c 2\na b 1\nb d 3\n", "# ring\na b\nb d\n#c d\n"])
def test_a_link_that_is_commented_out_is_skipped(read, text):
    with pytest.warns(ds.DesimWarning, match="skipped a title or comment"):
        assert read(text).sites == ("a", "b", "d")


@pytest.mark.parametrize("text", ["# src,dst,ms\n7,9,4\n", "#,7,9\n7,0,8\n9,8,0\n", "#,src,dst,delay\n1,7,9,4\n"])
def test_a_header_may_begin_with_a_hash(read, text):
    assert latencies_ms(read(text)) == both_ways({("7", "9"): 4})


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_the_shortest_file_may_be_utf_16_without_a_mark(read, encoding):
    assert read("1 2".encode(encoding)).sites == read("1,2\n".encode(encoding)).sites == ("1", "2")


@pytest.mark.parametrize("name", ["delay_variation_ms", "rtt_var", "path_loss_db", "queue_length", "throughput_pps"])
def test_a_column_that_only_resembles_a_role_is_not_used(read, name):
    with pytest.warns(ds.DesimWarning, match=f"not used: '{name}'"):
        assert links(read(f"src,dst,{name}\nx,y,0.5\n"))["x", "y"] == ds.Link()


def test_of_several_columns_for_an_end_the_matching_ones_are_used(read):
    assert read("source_city,source_id,dest_id,dest_city,rtt_ms\nOslo,1,2,Rome,4\n").sites == ("Oslo", "Rome")


def test_a_unit_in_the_name_goes_before_a_field_of_no_column(read):
    assert latencies_ms(read("src,dst,latency_ms,uptime,unit\nx,y,5,9,s\n"))["x", "y"] == 5


def test_a_point_between_semicolons_may_mark_thousands(read):
    text = "src;dst;latency_us\nx;y;1.200\ny;z;950\n"
    with pytest.warns(ds.DesimWarning, match="1.200 was taken as a decimal point.*decimal="):
        read(text)
    assert latencies_ms(read(text, decimal=","))["x", "y"] == 1.2


def test_decimal_commas_may_follow_names_and_spaces(read):
    assert latencies_ms(read("x y 7,5\ny z 3,5\n")) == both_ways({("x", "y"): 7.5, ("y", "z"): 3.5})
    assert latencies_ms(read("x,Data Hall 1,5\n")) == both_ways({("x", "Data Hall 1"): 5})


def test_pajek_may_have_an_empty_part(read):
    assert set(links(read("*Vertices 2\n1 x\n2 y\n*Arcs\n*Edges\n1 2\n"))) == {("x", "y"), ("y", "x")}


SPANS = "4,6,10,70\n4,9,200,200\n6,9,300,340\n4,6,500,530\n"
SPANS_S = [("4", "6", 10, 70), ("4", "6", 500, 530), ("4", "9", 200, 220), ("6", "9", 300, 340)]
SIGHTINGS_S = [("4", "6", 0, 20), ("4", "6", 100, 120), ("6", "9", 60, 80)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SPANS, SPANS_S),
        (SPANS.replace("\n", ",1,0\n"), SPANS_S),
        ("a,b,Start (s),End time\n" + SPANS, SPANS_S),
        ("4,6,1700000000\n9,6,1700000060\n6,4,1700000100\n", SIGHTINGS_S),
        ("4,6,1700000000123\n9,6,1700000060123\n6,4,1700000100123\n", SIGHTINGS_S),
        ("i,j,time\n4,6,2024-02-29 23:59:00\n9,6,2024-03-01 00:00:00\n6,4,2024-03-01 00:00:40\n", SIGHTINGS_S),
    ],
)
def test_contacts_may_name_the_pair_first(read, text, expected):
    for form in set(FORMS) - {"thousands marks"}:
        assert contacts(read(FORMS[form](text))) == expected, form


def test_a_square_table_with_times_may_be_contacts_or_a_matrix(read):
    text = "time,i,j,room\n20,x,y,hall\n80,y,z,hall\n120,x,y,lab\n"
    assert contacts(read(text)) == [("x", "y", 0, 20), ("x", "y", 100, 120), ("y", "z", 60, 80)]
    assert latencies_ms(read("Time (ms),a,b\na,0,8\nb,8,0\n")) == both_ways({("a", "b"): 4})


def test_small_times_after_the_pair_need_the_format(read):
    text = "4 6 0\n9 6 60\n4 6 100\n"
    with pytest.raises(ds.DesimError, match=r"`i j time` or `i j latency`.*format='contacts'"):
        read(text)
    assert contacts(read(text, format="contacts")) == SIGHTINGS_S
    with pytest.raises(ds.DesimError, match="format="):  # Latency and bandwidth, for all that the file says.
        read("4 6 10 100\n6 9 90 100\n9 4 40 100\n")


def test_overlapping_contacts_end_with_the_last_one(read):
    events = "1 CONN 4 6 up\n2 CONN 6 4 up\n3 CONN 4 6 down\n"
    assert contacts(read(events + "8 CONN 4 6 down\n")) == [("4", "6", 1, 8)]
    with pytest.warns(ds.DesimWarning, match="line 2, find their link already so"):
        assert contacts(read(events)) == [("4", "6", 1, 3)]


def test_repeated_pings_are_the_latencys_distribution(read):
    text = "src,dst,rtt_ms,loss\nx,y,10,0\nx,y,10,0\nx,y,30,0.3\ny,z,100,0\ny,z,300,0\n"
    with pytest.warns(ds.DesimWarning, match="drawn from all of those"):
        network = read(text)
    link = links(network)["y", "x"]
    assert (list(link.latency_s.samples), link.loss) == ([0.005, 0.005, 0.015], pytest.approx(0.1))
    route_ms = 1e3 * np.array(links(read(text, overlay=ds.complete(3)))["x", "z"].latency_s.samples)
    values, counts = np.unique(route_ms.round(6), return_counts=True)
    assert values.tolist() == [55, 65, 155, 165]
    assert counts / counts.sum() == pytest.approx([1 / 3, 1 / 6, 1 / 3, 1 / 6], abs=0.05)


CLOUD = "From,Oslo,Rome,Lima,Notes\nOslo,,40,220,old cable\nRome,42,,230,\nPune,150,130,330,see 2\n"


@pytest.mark.parametrize("form", FORMS)
def test_a_table_whose_rows_and_columns_differ(read, form):
    with pytest.warns(ds.DesimWarning) as caught:
        network = read(FORMS[form](CLOUD))
    assert all(words in str([str(note.message) for note in caught]) for words in ("Notes", "Lima, Pune have a row or"))
    halves = {("Oslo", "Lima"): 110, ("Rome", "Lima"): 115, ("Pune", "Oslo"): 75, ("Pune", "Rome"): 65}
    assert latencies_ms(network) == both_ways(halves | {("Pune", "Lima"): 165}) | {
        ("Oslo", "Rome"): 20,
        ("Rome", "Oslo"): 21,
    }


def test_a_markdown_table_may_stand_in_a_page(read):
    page = "# Pings\n\nIn May.\n\nRTT (ms) | **x** | **y**\n:--|--:|--:\n**x** | - | 8\n**y** | 6 | -\n\nBy us.\n"
    with pytest.warns(ds.DesimWarning, match="skipped a title or comment: line 1 .* and 2 more"):
        assert latencies_ms(read(page)) == {("x", "y"): 4, ("y", "x"): 3}


def test_a_workbook_is_read_as_it_shows(read):
    rows = [["src", "dst", "latency_ms", "loss (%)", "note", "note"], ["x", "y", 2.5, (0.05, "0%"), "a", "b"]]
    book = workbook(cover=[["Made in May"]], links=rows)
    assert links(read(book, sheet="links"))["x", "y"] == ds.Link(0.0025, 0.05)
    with pytest.raises(ds.DesimError, match="first sheet"):
        read(book)
    with pytest.raises(ds.DesimError, match="Did you mean 'links'"):
        read(book, sheet="link")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3\n0 1\n1 7\n", "line 3: there is no site 7 among the 3"),
        ("i,j,start,end\n1,2,5,9\n2,3,9,4\n", "line 3: this contact ends before it starts"),
        (CLOUD.replace("Lima", "Average"), "'Average' looks like a summary"),
        (CLOUD.replace("Pune", "Rome"), "two rows, or two columns, have one label"),
        (FORMS["markdown"](CLOUD) + "\n" + FORMS["markdown"](CLOUD), "line 7: a second table"),
        ("SRC,DST,BANDWIDTH (MB/S)\nx,y,3\n", "bits or in bytes"),
        ("src,dst,bandwidth (MB/S)\nx,y,3\n", "file.csv: MB/S may be in bits or in bytes"),
        ("src,dst,bandwidth\nx,y,3 MB/S\n", "line 2, bandwidth: MB/S may be in bits or in bytes"),
        ("src,dst,throughput (GB/h)\nx,y,3\n", "no rate per second"),
        ("Bandwidth (Mbps),x,y\nx,0,90\ny,80,0\n", "holds latencies, not 'Bandwidth"),
        ("*Vertices 3\n1 x\n2 y\n3 z\n*Edges\n1 2\n*Arcs\n2 3\n", "one part of"),
        ("*Vertices 3\n1 x\n2 y\n3 z\n*Edgeslist\n1 2 3\n", "one part of"),
        ("*Vertices 3\n1 x\n2 y\n3 x\n*Edges\n1 2\n2 3\n", "labels repeat"),
        ("src,dst,rtt\n1,2,3\nNaN,2,4\n", "line 3: a site's number is missing"),
        ("src,dst,rtt,rtt\nx,y,3,4\n", r"may both be the latency. Say which with columns="),
        ("0 1 {}\n2\n", "'2' is no edge"),
        ('{"nodes": [{"id": 1}], "edges": [{"source": 1, "target": 2}]}', "an edge ends at none"),
        ('{"nodes": [{"id": 1}]}', "'edges' is missing"),
        ('{"nodes": [],\n}', "not valid JSON.*line"),
    ],
)
def test_a_damaged_or_ambiguous_file_is_refused_with_the_cause(read, text, message):
    with pytest.raises(ds.DesimError, match=message):
        read(text)
