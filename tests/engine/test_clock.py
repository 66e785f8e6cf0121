import itertools

import numpy as np

from desim.engine.clock import Clock


def test_events_come_in_order_of_time_then_priority_then_scheduling():
    """Each event schedules others: at once, within its tick, and far ahead."""
    clock, rng, numbers, pending, played = Clock(), np.random.default_rng(0), itertools.count(), set(), []

    def schedule():
        delay_s = rng.choice([0, 0, 1e-9, 1 / 128, 1 / 64, rng.random() / 50, rng.random(), 1e15])
        key = (clock.now + float(delay_s), int(rng.integers(-1, 4)), next(numbers))
        pending.add(key)
        clock.call_at(*key[:2], happen, key)

    def happen(key):
        assert key == min(pending) and clock.now == key[0]
        pending.remove(key)
        played.append(key)
        if len(played) < 3000:
            schedule()

    for _ in range(300):
        schedule()
    clock.play()
    assert len(played) == 3299 and not pending
