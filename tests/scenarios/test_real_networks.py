"""The bundled scenarios for real networks and data, briefly, on their defaults and on a user's files."""

import numpy as np
import pandas as pd
import pytest
from saved_files import save

import desim as ds

pytestmark = pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning")

MATRIX = ",Oslo,Rome,Lima,Pune\nOslo,0,40,220,150\nRome,40,0,230,130\nLima,220,230,0,330\nPune,150,130,330,0\n"
CONTACTS = "".join(f"{20 * step} {step % 4} {(step + 1) % 4}\n" for step in range(1, 41))
BRIEFLY = {
    "geo_sites": {"stop_s": 3.0},
    "partition": {"rounds": 30, "cut_off": 2, "start_s": 3.0, "end_s": 6.0},
    "churn": {"stop_s": 6.0, "mean_up_s": 5.0, "mean_down_s": 1.0},
    "moving_devices": {"rounds": 40},
}


@pytest.mark.parametrize("own_file", [False, True])
@pytest.mark.parametrize("name", BRIEFLY)
def test_every_method_learns(tmp_path, name, own_file):
    file = str(save(tmp_path, CONTACTS if name == "moving_devices" else MATRIX)) if own_file else ""
    run = ds.run(f"{name}.py", knobs={"file": file, **BRIEFLY[name]})
    assert (len(run.clients) == 4) == own_file
    assert (run.summary.status == "complete").all()
    assert (run.summary.accuracy > 1.4 * run.info["problem"]["chance_accuracy"]).all()


def test_eight_regions_take_the_time_that_their_windows_allow_and_say_what_it_costs():
    run = ds.run("regions.py", knobs={"compute_s": 0.0}, overview=False)
    assert (run.summary.stopped_by == "accuracy").all()
    first_s = run.server_metrics.time_s[0]
    assert first_s == pytest.approx(400e6 / 2.6e6 * 0.227, rel=0.1)  # Singapore's upload.
    fedavg, gossip = run.info["conclusion"]
    assert "Singapore to server caused" in fedavg and "Sao Paulo" in gossip
    assert f"${(2 * run.summary.rounds[0] - 1) * 7 * 0.4 * 0.05:.2f} for the" in fedavg
    assert "stand-in" in str(run)


def test_regions_can_come_from_a_file(tmp_path):
    run = ds.run("regions.py", knobs={"file": str(save(tmp_path, MATRIX)), "accuracy": 0.5}, overview=False)
    assert len(run.clients) == 4 and all("reached the target" in line for line in run.info["conclusion"])


def test_a_transformer_learns_a_text_and_local_steps_save_traffic(tmp_path):
    (tmp_path / "text.txt").write_text("the tide comes in, and the tide goes out. " * 60)
    knobs = {"file": str(tmp_path / "text.txt"), "steps": 6, "local_steps": 3, "width": 16, "context": 8, "step": 0.03}
    summary = ds.run("transformer.py", knobs=knobs, overview=False).summary.set_index("algorithm")
    assert (summary.loss < 0.9 * np.log(16)).all()
    assert summary["bytes"].to_dict() == {"all-reduce": 6 * 6 * 400e6, "diloco": 2 * 6 * 400e6, "gossip": 2 * 8 * 400e6}


def test_learning_together_beats_learning_alone():
    accuracy = ds.run("own_table.py").summary.set_index("algorithm").accuracy
    assert min(accuracy["dgd"], accuracy["fedavg"]) > max(0.95, accuracy["alone"])


def test_a_regression_table_whose_owners_are_sites_of_a_network(tmp_path):
    x = np.random.default_rng(0).normal(500, 100, 90)
    table = pd.DataFrame({"price": 3 * x + 7.5, "area": x, "city": ["Rome", "Oslo", "Pune"] * 30})
    table.to_csv(tmp_path / "homes.csv", sep=";", decimal=",", index=False)
    knobs = {"file": str(tmp_path / "homes.csv"), "target": "price", "owner": "city"}
    run = ds.run("own_table.py", knobs=knobs | {"network": str(save(tmp_path, MATRIX)), "rounds": 60})
    assert run.clients.site.tolist() == ["Oslo", "Pune", "Rome"]
    assert (run.summary.test_loss < 1e-6 * table.price.var()).all()
