"""The sentences with which a report names a winner or a culprit."""

import base64

import numpy as np
import pytest

import desim as ds
from desim.views.folder.run_set import RunSet
from desim.views.folder.variants import as_members, variant_names
from desim.views.report import results, verdict
from desim.views.report.spending import spending
from desim.views.report.tuning import _effect, best_knobs
from desim.views.tables import comparing

pytestmark = pytest.mark.filterwarnings("ignore::desim.DesimWarning")


def compared(runs):
    return RunSet(as_members(runs, variant_names(runs)), {})


def race(step=1.0, seed=0):
    def scenario(step=1.0):
        algorithms = {"quick": ds.DGD(step / 5), "big, slow": ds.DGD(step / 4, round_s=9)}
        problem = ds.Logistic(ds.digits(classes=(0, 1, 2)))
        return ds.Scenario(ds.Network(ds.ring(3)), problem, algorithms, 5, stop_accuracy=0.6)

    return ds.run(scenario, seed=seed, knobs={"step": step})


def test_with_a_target_the_first_to_reach_it_wins():
    runs = [race(step, seed) for step in (0.0, 1.0) for seed in (0, 1)]
    ended = runs[-1].summary.set_index("algorithm")
    assert (ended["stopped_by"] == "accuracy").all() and ended["time_s"].idxmin() == "quick"
    assert verdict.of_run(runs[-1])[0].startswith("quick is the first to reach the target accuracy of 60.0%, after")

    comparison = compared(runs)
    best = best_knobs(comparison)
    assert "shortest mean time" in best.lead and {member.tuned["step"] for member in best.tuned.members} == {1.0}
    assert "quick has the shortest mean time to the target" in verdict.of_comparison(comparison, best.tuned)
    assert verdict.of_comparison(comparison.where({"step": 0.0}), None).startswith("No algorithm reached the target")


def test_a_miss_is_not_quick_and_a_race_says_how_coarsely_it_was_timed():
    def scenario(rounds=1):
        algorithms, problem = (
            {"a": ds.DGD(0.2 * (rounds > 1), rounds=rounds)},
            ds.Logistic(ds.digits(classes=(0, 1, 2))),
        )
        settings = {"stop_accuracy": 0.7, "evaluation": ds.Evaluation(every=3)}
        return ds.Scenario(ds.Network(ds.ring(3)), problem, algorithms, **settings)

    runs = [ds.run(scenario, seed=seed, knobs={"rounds": rounds}) for rounds in (1, 9) for seed in (0, 1)]
    assert [run.summary["accuracy"][0] >= 0.7 for run in runs] == [False, False, True, True]
    assert ds.compare(runs).best(by="time_s").table()["chosen"]["a"] == "rounds=9"
    late = "A time to the target can be up to 2 rounds late, since not every round was measured."
    assert verdict.of_run(runs[-1])[1] == [late] and verdict.of_comparison(compared(runs), None).endswith(late)


@pytest.fixture(scope="module")
def crossing():
    """The long step wins short runs by far, and the short step wins long ones by a little."""

    def scenario(rounds=1):
        algorithms = {"long, fast": ds.DGD(0.5), "short": ds.DGD(0.2), "twin": ds.DGD(0.5)}
        return ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic(np.eye(3) + 9), algorithms, rounds)

    return lambda only, *rounds: compared([ds.run(scenario, knobs={"rounds": each}, only=only) for each in rounds])


def test_a_sweep_s_headline_counts_the_settings_won_and_names_ties(crossing):
    comparison = crossing(["long, fast", "short"], 1, 25, 26)
    winners = (
        comparing.summary(comparison).sort_values("loss").drop_duplicates("variant").sort_values("rounds")["algorithm"]
    )
    assert list(winners) == ["long, fast", "short", "short"]
    headline = verdict.of_comparison(comparison, None)
    assert headline.startswith("short has the lowest mean loss in 2 of 3 settings")
    assert headline.endswith("and “long, fast” in 1, on one seed.")
    assert "and twin share the lowest mean loss" in verdict.of_comparison(crossing(["long, fast", "twin"], 1), None)


@pytest.mark.parametrize(
    ("knob", "effect"), [("step", "tunes"), ("loss", "task"), ("scale", "task"), ("idle", "unseen")]
)
def test_a_knob_that_changes_an_algorithm_s_network_or_the_data_does_not_tune(knob, effect):
    def scenario(step=0.1, loss=0.1, scale=0.1, idle=0.1):
        network = ds.Network(ds.ring(3), ds.Link(loss=loss))
        return ds.Scenario(
            ds.Network(ds.ring(3)), ds.Quadratic(scale * np.eye(3)), {"a": ds.DGD(step * scale, network=network)}, 1
        )

    assert _effect(compared([ds.run(scenario, knobs={knob: value}) for value in (0.1, 0.2)]).members, knob) == effect


@pytest.mark.parametrize(("knob", "values"), [("delta", (1e-6, 1e-3)), ("colluders", (0, 1))])
def test_a_knob_that_weakens_the_promise_of_one_epsilon_does_not_tune(knob, values):
    def scenario(delta=1e-6, colluders=0):
        private = ds.PrivateDSGD(epsilon=0.5, delta=delta, masks=ds.Masks(colluders))
        return ds.Scenario(ds.Network(ds.complete(4)), ds.Logistic(ds.digits(classes=(0, 1))), {"a": private}, 1)

    runs = [ds.run(scenario, knobs={knob: value}) for value in values]
    assert [run.summary["epsilon"][0] for run in runs] == pytest.approx([0.5, 0.5], rel=0.02)
    assert _effect(compared(runs).members, knob) == "task"


def test_a_rival_that_no_knob_reaches_is_not_said_to_be_tuned():
    def scenario(step=0.1):
        algorithms = {"mine": ds.DGD(step), "rival": ds.DGD(0.02)}
        return ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic(np.eye(3) + 9), algorithms, 1)

    runs = [ds.run(scenario, seed=seed, knobs={"step": step}) for step in (0.1, 0.3) for seed in (0, 1)]
    assert ds.compare(runs).best().table()["chosen"].to_dict() == {"mine": "step=0.3", "rival": "not tuned"}
    assert str(ds.compare(runs).best()).endswith("rival was not tuned: no chosen knob changes it.")
    best = best_knobs(compared(runs))
    assert "No knob changes rival" in best.lead and best.table["notes"][-1].startswith("For mine, a chosen step")
    assert "for each algorithm but rival (not tuned), mine has" in verdict.of_comparison(compared(runs), best.tuned)


def test_a_sweep_s_downloads_keep_the_caveats_of_liars_and_of_an_unfair_choice():
    def scenario(rounds=1):
        network = ds.Network(ds.ring(3), faults=[ds.Byzantine([0], "sign_flip")])
        return ds.Scenario(network, ds.Quadratic(np.eye(3)), {"a": ds.DGD()}, rounds)

    runs = compared([ds.run(scenario, seed=seed, knobs={"rounds": rounds}) for rounds in (1, 2) for seed in (0, 1)])
    tables = best_knobs(runs).table, results.comparison_table(runs)
    best, every = (base64.b64decode(table["downloads"][0].uri.partition(",")[2]).decode() for table in tables)
    assert "no fair comparison" in best and "of the honest ones alone" in best and "of the honest ones alone" in every


def test_only_a_node_that_stands_out_is_blamed():
    def dgd(*faults):
        return ds.DGD(patience_s=0.2, network=ds.Network(ds.ring(6), ds.Link(0.01), faults=faults))

    algorithms = {
        "even": dgd(),
        "two": dgd(ds.Straggler([0, 3], 3)),
        "late": dgd(ds.Straggler(2, 9)),
        "down": dgd(ds.Crash(2, at_s=0.1)),
        "wild": ds.DGD(1e9),
    }
    found = spending(ds.run(ds.Scenario(ds.Network(ds.ring(6)), ds.Quadratic(np.eye(6)), algorithms, 4)))
    said = {each["label"]: each["finding"] for each in found["algorithms"]}
    assert said["even"].startswith("Nobody stands out") and said["even"].endswith("was latency (100.0%).")
    assert "lient 0" in said["two"] and "lient 3" in said["two"] and "Next comes" in said["two"]
    assert "Client 2 caused" in said["late"] and "mostly by its own lateness" in said["late"]
    assert "Client 2 caused" in said["down"] and "it was down for" in said["down"]
    assert found["totals"]["rows"][-1]["cells"][0][0] == "wild (diverged)"


def test_no_client_is_blamed_in_the_lead_for_the_server_s_line_or_for_a_lost_request():
    def fedavg(*faults, **settings):
        return ds.FedAvg(patience_s=9, network=ds.Network(ds.ring(4), ds.Link(0.01), faults=faults, **settings))

    algorithms = {
        "full": fedavg(downlink_bps={"server": 1000}),
        "unasked": fedavg(ds.Outage([("server", 1)], 0, 0.3)),
        "slow": fedavg(ds.Straggler(2, 9)),
    }
    found = spending(ds.run(ds.Scenario(ds.Network(ds.ring(4)), ds.Quadratic(np.eye(4)), algorithms, 2)))
    said = {each["label"]: each["finding"] for each in found["algorithms"]}
    assert "at a server's full line" in said["full"] and "should answer was lost" in said["unasked"]
    assert found["bottlenecks"] == ["Client 2 caused most of the waiting under slow."]


def test_a_server_s_result_without_clients_is_named_and_not_ranked():
    network = ds.Network(ds.ring(3), faults=[ds.Crash(client, at_s=0.12) for client in range(3)])
    run = ds.run(ds.Scenario(network, ds.Quadratic(np.eye(3)), {"a": ds.FedAvg(), "b": ds.FedAvg(0.2)}, 9))
    assert run.summary["loss"].count() == 2
    assert verdict.of_run(run) == (
        "No algorithm ended with a result and a client up.",
        ["Not ranked, since no client was up at the end: a and b."],
    )


def test_a_rival_without_privacy_is_not_averaged_over_its_settings():
    def scenario(step=0.1):
        algorithms = {"private": ds.PrivateDSGD(4), "open": ds.DGD(step), "fixed": ds.DGD(0.5)}
        return ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic(np.ones((3, 1))), algorithms, 1)

    (ax,) = ds.compare([ds.run(scenario, knobs={"step": step}) for step in (0.1, 0.3)]).plot("privacy").axes
    levels = [line.get_ydata()[0] for line in ax.lines if line.get_linestyle() == "--"]
    assert levels == pytest.approx([0.5 * (1 - step) ** 2 for step in (0.1, 0.3, 0.5)])
