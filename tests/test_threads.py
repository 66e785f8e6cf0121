import threading

import numpy as np
import pandas as pd
import pytest
from small_networks import convolutional, random_data
from support import simulate

import desim as ds
from desim import threads


@pytest.fixture
def use_threads(monkeypatch):
    return lambda count: monkeypatch.setattr(threads, "_thread_count", lambda: count)


def test_pieces_run_side_by_side_in_the_callers_context_and_keep_their_order(use_threads):
    use_threads(2)
    both = threading.Barrier(2, timeout=30)

    def work(piece):
        both.wait()
        return piece, np.geterr()["over"]

    with np.errstate(over="raise"):
        assert threads.spread(work, range(6)) == [(piece, "raise") for piece in range(6)]


def test_a_helpers_error_reaches_the_caller(use_threads):
    use_threads(2)
    both, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def work(piece):
        both.wait()
        return 1 / (threading.current_thread() is caller)

    with pytest.raises(ZeroDivisionError):
        threads.spread(work, range(2))


@pytest.mark.parametrize("most", [1, 2, 5])
def test_dealing_gives_each_item_once_in_even_hands(most):
    for count in range(1, 50):
        hands = threads.dealt(list(range(count)), most)
        sizes = [len(hand) for hand in hands]
        assert sorted(item for hand in hands for item in hand) == list(range(count))
        assert all(hand == sorted(hand) for hand in hands) and len(hands) >= min(count, 4)
        assert max(1, max(sizes) - 1) <= min(sizes) and max(sizes) <= most


def test_a_sweeps_share_of_the_cores_is_kept(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert set(threads.spread(lambda piece: threading.current_thread(), range(500))) == {threading.current_thread()}


@pytest.mark.parametrize("method", [ds.DGD(), ds.FedAvg(noise_multiplier=1.0)])
@pytest.mark.parametrize(
    "problem",
    [ds.Neural(convolutional, random_data(), batch_size=8), ds.Logistic(random_data((4000,), 10), batch_size=8)],
)
def test_a_run_is_the_same_on_any_number_of_threads(use_threads, problem, method):
    runs = []
    for count in (1, 4):
        use_threads(count)
        runs.append(simulate(method, ds.ring(8), ds.Link(loss=0.2), problem=problem, rounds=3))
    pd.testing.assert_frame_equal(runs[0].metrics, runs[1].metrics, check_exact=True)
    np.testing.assert_array_equal(runs[0].models["a"], runs[1].models["a"])
