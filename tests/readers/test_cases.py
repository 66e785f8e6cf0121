"""Files that release 1.0.0 misread or refused, from the folder $DESIM_TEST_FILES, each against its right reading."""

import os
from pathlib import Path

import pytest
from saved_files import contacts, latencies_ms, links

import desim as ds

FOLDER = Path(os.environ.get("DESIM_TEST_FILES", ""))

pytestmark = [
    pytest.mark.skipif(not (FOLDER / "leaf.json").exists(), reason="DESIM_TEST_FILES names no folder of sample files"),
    pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning"),
]


@pytest.mark.parametrize(
    ("name", "sites", "one_way_ms"),
    [
        ("numbered_edges.txt", 4, [30, 40, 50, 60]),
        ("lettered_edges.csv", 4, [30, 40, 50, 60]),
        ("ping_inside_a_word.csv", 3, [10, 20]),
        ("link_speeds.gml", 4, [0.005, 1, 2]),
        ("default_latency.graphml", 3, [5, 50]),
        ("count_then_edges.edges", 4, [0] * 4),
        ("networkx_default.edgelist", 3, [0] * 3),
        ("node_link.json", 3, [1, 2]),
        ("commas_in_names.intra", 3, [3, 7]),
        ("matrix.md", 3, [10, 15, 20]),
        ("matrix_with_remarks.csv", 3, [10, 15, 20]),
    ],
)
def test_two_way_links(name, sites, one_way_ms):
    network = ds.read_network(FOLDER / name)
    assert (network.clients, sorted(latencies_ms(network).values())) == (sites, sorted(2 * one_way_ms))


def test_rates_repeats_and_gaps():
    def read(name):
        return links(ds.read_network(FOLDER / name))

    assert {link.bandwidth_bps for link in read("megabytes.csv").values()} == {100e6}
    assert {link.bandwidth_bps for link in read("link_speeds.gml").values()} == {10e9, 155e6, 1e9}
    assert list(read("repeated_pings.csv")["b", "a"].latency_s.samples) == pytest.approx([0.010, 0.011, 0.0135])
    cloud = read("rows_unlike_columns.csv")
    assert (len(cloud), cloud["East", "West"].latency_s) == (12, pytest.approx(0.045))


@pytest.mark.parametrize(
    ("name", "sites", "first"),
    [
        ("pairs_then_time.txt", 5, [("1", "2", 0, 20), ("1", "2", 1280, 1300)]),
        ("contacts_start_end.tsv", 3, [("1", "2", 100, 220), ("1", "2", 900, 960)]),
        ("overlapping_contacts.txt", 3, [("1", "2", 0, 50), ("2", "3", 60, 70)]),
    ],
)
def test_contacts(name, sites, first):
    network = ds.read_network(FOLDER / name)
    assert (network.clients, contacts(network)[:2]) == (sites, first)


def test_data():
    assert len(ds.read_data(FOLDER / "words_no_header.csv", test_share=0).targets) == 20
    labelled = ds.read_data(FOLDER / "labels_train.csv", test=FOLDER / "labels_test.csv")
    assert (labelled.classes, labelled.test_targets.tolist()) == (("high", "low"), [1, 0] * 6)
    leaf = ds.read_data(FOLDER / "leaf.json", test_share=0)
    assert (len(leaf.targets), len(set(leaf.owners))) == (18, 3)
