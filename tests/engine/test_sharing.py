"""Max-min fair sharing, against progressive filling from scratch at every event."""

import math

import numpy as np
import pytest

from desim.engine.clock import DELIVERY, Clock
from desim.engine.wire import sharing


def fair_rates(flows, capacities):
    rates, free = {}, dict(enumerate(capacities))
    while rising := [number for number in flows if number not in rates]:
        users = {line: [number for number in rising if line in flows[number][1]] for line in free}
        shares = {line: free[line] / len(numbers) for line, numbers in users.items() if numbers}
        limits = {number: min(flows[number][0], *map(shares.get, flows[number][1])) for number in rising}
        number = min(limits, key=limits.get)
        rates[number] = limits[number]
        for line in flows[number][1]:
            free[line] -= rates[number]
    return rates


def expected_ends(starts, sizes, flows, capacities):
    now, left, ends = 0.0, dict(enumerate(sizes)), {}
    while left:
        rates = fair_rates({number: flows[number] for number in left if starts[number] <= now}, capacities)
        due = {number: now + left[number] / rate for number, rate in rates.items()}
        then = min([*due.values(), *(start for start in starts if start > now)], default=math.inf)
        for number, rate in rates.items():
            left[number] -= rate * (then - now)
            if due[number] == then:
                ends[number] = then
                del left[number]
        now = then
    return [ends[number] for number in range(len(sizes))]


def errors(seed):
    rng = np.random.default_rng(seed)
    nodes, count = rng.integers(1, 6), rng.integers(2, 25)
    capacities = rng.choice([1.0, 1.0, 2.0, 3.7, 10.0], 2 * nodes).tolist()
    starts, sizes = rng.choice([0, 0, 1, 2.5, 4], count).tolist(), rng.choice([1, 1, 3, 4.2], count).tolist()
    flows = []
    for up, down in rng.integers(nodes, size=(count, 2)).tolist():
        crossed = [[up, nodes + down], [up, nodes + down], [up]][rng.integers(3)]
        flows.append((min(rng.choice([0.2, 0.5, 99, 99]), *(capacities[line] for line in crossed)), crossed))

    clock, ends, lines = Clock(), {}, [sharing.Line(capacity) for capacity in capacities]
    shared = sharing.Sharing(clock, lambda number: ends.setdefault(number, clock.now))

    def start(number):
        cap, crossed = flows[number]
        shared.start(sizes[number], cap, tuple(lines[line] for line in crossed), number)

    for number, start_s in enumerate(starts):
        clock.call_at(start_s, DELIVERY, start, number)
    clock.play()
    assert not any(line.flows or line.guests or line.members or line.visitors for line in lines)
    expected = np.array(expected_ends(starts, sizes, flows, capacities))
    return np.abs([ends[number] for number in range(count)] - expected) / (expected - starts)


def test_flows_end_when_progressive_filling_says(monkeypatch):
    assert max(errors(seed).max() for seed in range(40)) < 0.02
    monkeypatch.setattr(sharing, "_TOLERANCE", 1e-9)
    assert max(errors(seed).max() for seed in range(40)) == pytest.approx(0, abs=1e-6)
