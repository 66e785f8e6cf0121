"""Each lesson shows the effect that it claims, and its knob does what it says."""

import numpy as np
import pytest

import desim as ds


def lesson(name, **knobs):
    return ds.run(f"lessons/{name}.py", knobs=knobs)


def final(run, column):
    return run.summary.set_index("algorithm")[column]


def by_round(run, label, column):
    return run.metrics[run.metrics.algorithm == label].groupby("round")[column].mean()


def gaps(run):
    return final(run, "loss") - run.info["problem"]["optimal_loss"]


def test_the_graph_sets_the_factor_by_which_disagreement_falls():
    run = lesson("01_topology", clients=16)
    errors = {label: by_round(run, label, "consensus_error") for label in run.labels}
    factors = {label: (error[40] / error[30]) ** 0.1 for label, error in errors.items()}
    # The second largest eigenvalues of the three weight matrices.
    assert factors["ring"] == pytest.approx((1 + 2 * np.cos(2 * np.pi / 16)) / 3, abs=1e-3)
    assert factors["star"] == pytest.approx(1 - 1 / 16, abs=1e-3)
    assert factors["exponential"] == pytest.approx(1 - 2 / 5, abs=1e-2)
    assert factors["exponential"] < factors["grid"] < factors["ring"]


def test_one_way_links_bias_averaging_and_push_sum_repairs_it():
    with pytest.warns(ds.DesimWarning, match="doubly stochastic"):
        gap = gaps(lesson("02_one_way_links"))
    assert gap["plain averaging"] > 100 * gap["push-sum"]
    assert gaps(lesson("02_one_way_links", listeners=0))["plain averaging"] < gap["plain averaging"] / 100


def test_waiting_for_late_messages_loses_to_skipping_and_reusing():
    run = lesson("03_late_messages", stop_s=6.0)
    rounds, loss, disagreement = (final(run, column) for column in ("rounds", "loss", "consensus_error"))
    assert rounds["skip"] > 2 * rounds["wait"]
    assert max(loss["skip"], loss["reuse"]) < 0.8 * loss["wait"]
    assert disagreement["reuse"] < disagreement["skip"]
    rounds = final(lesson("03_late_messages", stop_s=3.0, tail=5.0), "rounds")
    assert rounds["wait"] > 0.9 * rounds["skip"]


def test_one_straggler_slows_everyone_who_waits():
    def typical_finish_s(**knobs):
        events = lesson("04_stragglers", **knobs).events
        return events[events.kind == "finish"].groupby("algorithm", observed=True).time_s.median()

    finish_s = typical_finish_s()
    assert finish_s["wait for all"] == pytest.approx(60 * 10 * 0.05, rel=0.1)
    assert finish_s["gossip"] == pytest.approx(60 * 0.05)
    assert finish_s["deadline"] == pytest.approx(60 * (0.05 + 0.02), rel=0.1)
    finish_s = typical_finish_s(slowdown=1.0, rounds=10)
    assert finish_s["wait for all"] == pytest.approx(finish_s["deadline"])


def test_unlike_data_stall_dgd_and_not_tracking():
    run = lesson("05_unlike_data")
    gap, traffic = gaps(run), final(run, "bytes")
    assert gap["dgd"] > 100 * gap["gradient tracking"]
    assert traffic["gradient tracking"] == 2 * traffic["dgd"]
    alike = ds.run("lessons/05_unlike_data.py", knobs={"iid": True}, only=["dgd"])
    assert gaps(alike)["dgd"] < gap["dgd"] / 20


def test_a_server_is_a_bottleneck_and_a_single_point_of_failure():
    few, many = (final(lesson("06_server", clients=clients, stop_s=6.0), "rounds") for clients in (9, 49))
    assert few["server (fedavg)"] > 1.8 * many["server (fedavg)"]
    assert few["peers (dgd)"] < 1.3 * many["peers (dgd)"]

    metrics = lesson("06_server", clients=9, crash_s=2.0, back_s=5.0, stop_s=9.0).metrics
    own = metrics[metrics.client == 4].set_index("time_s").groupby("algorithm", observed=True).loss
    server, peers = (own.get_group(label) for label in ("server (fedavg)", "peers (dgd)"))
    assert server.loc[:5.0].iloc[-1] == server.loc[:2.2].iloc[-1] > server.iloc[-1]
    assert peers.loc[:5.0].iloc[-1] < 0.8 * peers.loc[:2.2].iloc[-1]


def test_disagreement_grows_in_a_partition_and_falls_once_it_heals():
    knobs = {"start_s": 20.0, "end_s": 60.0, "rounds": 80}
    run, one_way = lesson("07_partition", **knobs), lesson("07_partition", one_way=True, **knobs)
    cut, intact = (by_round(run, label, "consensus_error") for label in ("partitioned", "intact"))
    assert cut[20] == pytest.approx(intact[20])
    assert cut[60] > 3 * intact[60]
    assert cut[80] < 1.2 * intact[80]
    assert by_round(one_way, "partitioned", "consensus_error")[60] < cut[60] / 2
    assert by_round(one_way, "partitioned", "loss")[60] > 1.2 * by_round(one_way, "intact", "loss")[60]


def test_a_smaller_budget_costs_accuracy():
    run = lesson("08_privacy", rounds=50)
    accuracy = final(run, "accuracy")
    assert accuracy.is_monotonic_increasing
    assert accuracy["ε = 0.1"] < 0.4 < 0.85 < accuracy["ε = 10"]
    assert final(run, "epsilon").dropna().tolist() == pytest.approx([0.1, 0.3, 1, 3, 10], rel=0.02)
    thinner = ds.run("lessons/08_privacy.py", knobs={"clients": 20, "rounds": 50}, only=["ε = 1"])
    assert final(thinner, "accuracy")["ε = 1"] < accuracy["ε = 1"] - 0.1


def test_masks_buy_accuracy_until_colluders_can_surround_a_client():
    with pytest.warns(ds.DesimWarning, match="masks gain nothing"):
        run = lesson("09_masks", colluders=6, rounds=30)
    accuracy = final(run, "accuracy")
    assert (
        accuracy["masks"] > accuracy["own noise"] + 0.1 and accuracy["masks, with colluders"] == accuracy["own noise"]
    )
    assert final(run, "epsilon").tolist() == pytest.approx([1, 1, 1], abs=1e-4)


def test_rules_withstand_as_many_liars_as_they_allow_for():
    knobs = {"start_s": 25.0, "rounds": 35}
    accuracy = final(lesson("10_liars", **knobs), "accuracy")
    assert accuracy["mean"] < 0.3 < 0.7 < accuracy["trimmed mean"] < accuracy["nearest neighbours"]
    assert final(lesson("10_liars", liars=3, **knobs), "accuracy").max() < 0.5
