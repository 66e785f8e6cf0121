"""What an algorithm declares that it needs of a network, against what the network gives."""

from collections.abc import Iterator

import numpy as np

from desim.setup import Setup

_ROUNDS_INSPECTED = 20


def broken_assumptions(setup: Setup) -> Iterator[str]:
    """A sentence for each. The run goes ahead, since breaking one is often the point."""
    algorithm, network, graphs = setup.algorithm, setup.network, setup.graphs
    inspected = list(map(graphs.numbered, graphs.distinct(min(setup.rounds, _ROUNDS_INSPECTED))))
    if algorithm.needs_two_way_links and not all(graph.two_way for graph in inspected):
        yield "It assumes two-way links, and here some are one-way. Use a two-way graph, or ds.PushPull."
    elif algorithm.needs_doubly_stochastic and not all(graph.doubly_stochastic for graph in inspected):
        cause = "these one-way links do" if network.topology.mixing is None else "this mixing does"
        remedy = "two-way links" if network.topology.mixing is None else "weights whose columns add up to 1"
        yield (
            f"It assumes doubly stochastic weights, which {cause} not give, so it will favour "
            f"some clients. Use {remedy}, or ds.PushPull, ds.GradientPush or ds.RobustDPDOPFO."
        )
    first = inspected[0]
    if algorithm.needs_fixed_graph and not all(
        np.array_equal(graph.src, first.src) and np.array_equal(graph.dst, first.dst) for graph in inspected
    ):
        yield "It assumes a graph that never changes, and this one does. Use a fixed graph, or ds.GradientTracking."
    if algorithm.needs_recurring_links and not graphs.links_recur:
        yield (
            "It repairs a loss when the link is next used, but links rarely recur here "
            f"({graphs.recurrence():.0%} within 20 rounds). Use a fixed graph, or random_directed(..., period=4)."
        )
    if algorithm.needs_reliable_links and network.transport is None:
        links = (link for settings in (network.link, *network.links.values()) for link in settings.all_links())
        if any(link.loss for link in links):
            yield "It needs every message, and these links lose some. Use transport=ds.TCP(), or give it retries."
