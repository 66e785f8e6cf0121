"""The accountant for masks, against DECOR's figure and against inverting every coalition's matrix."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from desim.privacy import mask_graph
from desim.privacy.mask_graph import MaskGraph, best_ratio, weakest


def masked(graph):
    return MaskGraph(len(graph), *np.array(graph.edges, dtype=int).reshape(-1, 2).T)


def exposures(graph, coalition, ratio):
    honest = sorted(set(graph) - set(coalition))
    laplacian = nx.laplacian_matrix(graph.subgraph(honest), honest).toarray()
    return dict(zip(honest, np.linalg.inv(np.eye(len(honest)) + ratio**2 * laplacian).diagonal(), strict=True))


def worst(graph, colluders, ratio):
    return max(max(exposures(graph, each, ratio).values()) for each in combinations(graph, colluders))


def test_a_ring_of_sixteen_gives_the_check_value():
    own = 22.96953
    exposure = weakest(masked(nx.cycle_graph(16)), 0, 94 / own).exposure
    assert 2 * exposure / own**2 == pytest.approx(4.787249e-4, rel=2e-7)


GRAPHS = {
    "ring": nx.cycle_graph(8),
    "circulant": nx.circulant_graph(9, [1, 3]),
    "complete": nx.complete_graph(6),
    "star": nx.star_graph(5),
    "random": nx.gnp_random_graph(8, 0.6, seed=1),
    "two groups": nx.disjoint_union(nx.complete_graph(5), nx.complete_graph(4)),
    # Its weakest coalition is the bridge, and not the partners of a client with the fewest.
    "bridged": nx.Graph([*nx.disjoint_union(nx.wheel_graph(6), nx.complete_graph(4)).edges, (0, 6)]),
}


@pytest.mark.parametrize("colluders", [0, 1, 2])
@pytest.mark.parametrize("name", GRAPHS)
def test_it_finds_the_worst_client_and_coalition(name, colluders):
    graph = GRAPHS[name]
    for ratio in (0.5, 100.0):
        found = weakest(masked(graph), colluders, ratio)
        assert found.exact and found.exposure == pytest.approx(worst(graph, colluders, ratio), rel=1e-7)
        assert exposures(graph, found.coalition, ratio)[found.client] == pytest.approx(found.exposure, rel=1e-7)
        assert mask_graph._bound(masked(graph), colluders, ratio) >= found.exposure * (1 - 1e-7)
    assert 1 - 1e-9 < weakest(masked(graph), colluders, 1000.0).exposure / worst(graph, colluders, 1000) < 1.002


def test_the_sparse_solve_covers_every_block_of_clients():
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(12, 12))
    graph.add_edge(143, 144)
    found = weakest(masked(graph), 0, 3.0)
    assert (found.client, found.exposure) == (144, pytest.approx(worst(graph, 0, 3.0)))


def test_a_long_ring_has_the_closed_form_of_an_endless_one():
    clients = np.arange(50_000)
    assert weakest(MaskGraph(50_000, clients, np.roll(clients, 1)), 0, 7.0).exposure == pytest.approx(197**-0.5)


def test_too_many_coalitions_get_a_bound_at_once():
    found = weakest(masked(nx.random_regular_graph(10, 300, seed=0)), 4, 3.0)
    assert not found.exact and found.exposure == pytest.approx(1 / (1 + 6 * 0.9))


def test_the_default_ratio_is_the_closed_form_on_a_complete_graph_and_zero_where_masks_cannot_help():
    # With n clients, (1 + r²) / (1 + n r²) × (T + (n − 1) r²) is least where n r⁴ + 2 r² = T − 1.
    assert best_ratio(masked(nx.complete_graph(10)), 0, 1000) == pytest.approx(((9991**0.5 - 1) / 10) ** 0.5, abs=0.1)
    assert best_ratio(masked(nx.cycle_graph(8)), 2, 100) == best_ratio(masked(nx.empty_graph(3)), 0, 100) == 0
