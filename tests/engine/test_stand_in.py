"""`model_bytes`, against runs whose model really is that large."""

import numpy as np
import pytest
from support import algorithm, rows, simulate

import desim as ds

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")
LARGE = 6000
METHODS = {
    "plain": ds.DGD(),
    "two models": ds.GradientTracking(),
    "top": ds.DGD(compression=ds.TopK(0.01)),
    "random": ds.FedAvg(compression=ds.RandomK(0.1)),
    "sums": ds.GradientPush(running_sums=True, compression=ds.Quantise(4)),
    "patches": ds.CHOCO(compression=ds.TopK(0.01)),
    "whole patches": ds.CHOCO(),
    "ring": ds.LocalSGD(),
    "compressed ring": ds.DiLoCo(local_steps=1, compression=ds.Quantise(8)),
    "relays": ds.Swarm(retries=1),
    "controls": ds.SCAFFOLD(),
}


def run_of(dimension, methods=METHODS, transport=None, **settings):
    network = ds.Network(ds.ring(4), ds.Link(0.01), uplink_bps=1e6, downlink_bps=1e6, transport=transport)
    problem = ds.Quadratic(np.random.default_rng(0).normal(size=(4, dimension)))
    return ds.run(ds.Scenario(network, problem, methods, 2, **settings), overview=False)


@pytest.mark.parametrize(("dimension", "transport"), [(1, None), (7, ds.TCP())])
def test_a_run_has_the_events_patience_and_warnings_of_a_model_that_large(dimension, transport):
    real, stood = run_of(LARGE, transport=transport), run_of(dimension, transport=transport, model_bytes=8 * LARGE)
    columns = ["algorithm", "time_s", "kind", "src", "dst", "bytes"]
    assert stood.events[columns].equals(real.events[columns])
    for ours, theirs in zip(stood.info["algorithms"], real.info["algorithms"], strict=True):
        assert ours["patience_s"] == theirs["patience_s"]
    assert stood.info["warnings"] == real.info["warnings"]
    assert ("whole before the next" in str(stood.info["warnings"])) == (transport is None)
    assert stood.cost(per_gb=1).equals(real.cost(per_gb=1))


def test_it_changes_nothing_that_is_learnt_and_results_say_that_it_stands_in():
    methods = {"a": ds.DGD(compression=ds.TopK(0.5))}
    small, stood = run_of(10, methods), run_of(10, methods, model_bytes=400e6)
    assert np.array_equal(small.models["a"], stood.models["a"])
    note = "stand-in: times and traffic are for 400 MB, at 8 B a parameter. The model that learnt has 80 B."
    for text in (str(stood), str(ds.compare([small, stood]))):
        assert note in " ".join(text.split())
    assert "stand-in" not in str(small)


class Signs(ds.Compression):
    def encode(self, x, rng):
        return np.sign(x), len(x) // 8


@pytest.mark.parametrize(("compression", "array_bytes"), [(None, 1e6), (Signs(), 1e6 / 64)])
def test_arrays_grow_and_the_rest_does_not(compression, array_bytes):
    def body(client):
        x = client.initial_model
        client.broadcast(half=x[:8], both=[x, x], number=np.array(1.0), seen=[1, 2, 3], name="abc")
        yield client.gather()
        client.report(x)

    problem = ds.Quadratic(np.ones((5, 16)))
    run = simulate(algorithm(body, compression=compression), problem=problem, rounds=1, model_bytes=1e6)
    assert set(rows(run, "send")["bytes"]) == {np.ceil(array_bytes / 2) + 2 * array_bytes + 8 + 24 + 3}


@pytest.mark.parametrize("packets", [1000, 1001, 10**7])
def test_bursts_strike_a_message_of_any_number_of_packets_alike(packets):
    """It arrives if the chain is good throughout."""
    loss = ds.GilbertElliott(p_bad=0.7 / packets, p_good=0.1)
    run = simulate(ds.DGD(), link=ds.Link(loss=loss, packet_bytes=8), rounds=40, model_bytes=8 * packets)
    assert run.summary.dropped[0] / 400 == pytest.approx(1 - np.exp(-0.7), abs=0.08)


@pytest.mark.parametrize("size", [0, -1, "400 MB", float("inf"), 1e14, True])
def test_a_bad_size_is_named(size):
    with pytest.raises(ds.DesimError, match="model_bytes must be"):
        simulate(ds.DGD(), model_bytes=size)


@pytest.mark.parametrize(("before", "now"), [(1e6, None), (None, 1e6)])
def test_a_run_is_not_resumed_with_another_size(before, now, tmp_path):
    def scenario(model_bytes):
        return ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic([1, 2, 3]), {"a": ds.DGD()}, 1, model_bytes=model_bytes)

    ds.run(scenario(before), out=tmp_path / "run", overview=False)
    with pytest.raises(ds.DesimError, match="its model_bytes was"):
        ds.run(scenario(now), out=tmp_path / "run", resume=True)
