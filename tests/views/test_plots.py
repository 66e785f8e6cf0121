import io

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image

import desim as ds
from desim.errors import SettingError
from desim.trace.schema import HELD_OUT
from desim.views.overview import overview
from desim.views.plots.catalogue import NAMES


def legend(figure):
    (found,) = figure.legends
    return {text.get_text(): handle for text, handle in zip(found.get_texts(), found.legend_handles, strict=True)}


@pytest.fixture(scope="module")
def holding_out():
    problem = ds.Logistic(ds.digits([0, 1]), held_out=0.2)
    return ds.run(ds.Scenario(ds.Network(ds.ring(3)), problem, {"dgd": ds.DGD()}, rounds=3))


@pytest.mark.parametrize("name", NAMES)
def test_every_figure_has_a_named_axis_and_a_legend_clear_of_the_data(lossy, holding_out, name):
    figure = (holding_out if name in HELD_OUT else lossy).plot(name)
    figure.draw_without_rendering()
    assert figure.axes[0].get_xlabel()
    assert figure.axes[0].has_data()
    for found in figure.legends:
        box = found.get_window_extent()
        assert box.x0 >= 0
        assert box.x1 <= figure.bbox.x1
        assert not any(box.overlaps(ax.bbox) for ax in figure.axes)


def test_a_curve_holds_the_mean_over_clients(lossy):
    means = lossy.metrics.query("algorithm == 'dgd'").groupby("round")["accuracy"].mean()
    line = lossy.plot("accuracy", x="round", only="dgd").axes[0].lines[0]
    np.testing.assert_allclose(line.get_xydata(), means.reset_index())


def test_a_curve_in_time_holds_each_clients_latest_model_when_rounds_are_out_of_step():
    network = ds.Network(ds.ring(4), faults=[ds.Straggler([0], 5), ds.Pause(1, 0.3, 1.5)])
    run = ds.run(ds.Scenario(network, ds.Quadratic(np.eye(4)), {"gossip": ds.GossipLearning()}, rounds=20))
    times_s, losses = run.plot("loss", x="time").axes[0].lines[0].get_data()
    for time_s, loss in zip(times_s + 1e-9, losses, strict=True):
        latest = run.metrics[run.metrics["time_s"] <= time_s].groupby("client")["loss"].last()
        up = [0, 2, 3] if 0.3 <= time_s < 1.5 else range(4)
        assert loss == pytest.approx(latest.reindex(up, fill_value=0.5).mean())  # The initial model loses 0.5.
    assert (np.diff(times_s) > 0).all()
    assert losses[-1] == pytest.approx(run.summary["loss"][0])


def test_an_algorithm_keeps_its_colour(lossy, ring):
    colour = to_hex(legend(lossy.plot("loss"))["swarm"].get_color())
    assert to_hex(legend(lossy.plot("consensus", only=["swarm"]))["swarm"].get_color()) == colour
    assert to_hex(lossy.plot("traffic").axes[0].patches[2].get_facecolor()) == colour
    alone, together = ds.run(ring, only=["skip"]).plot(), ds.run(ring).plot()
    assert legend(alone)["skip"].get_color() == legend(together)["skip"].get_color()


@pytest.mark.parametrize("name", ["loss", "regret", "consensus"])
def test_a_diverged_algorithm_does_not_flatten_the_others(awkward, name):
    figure = awkward.plot(name)
    ax = figure.axes[0]
    heights = (ax.transData + ax.transAxes.inverted()).transform(
        np.vstack([line.get_xydata() for line in ax.lines[:2]])
    )
    assert np.ptp(heights[:, 1]) > 0.4
    assert "diverged" in list(legend(figure))[2]


def test_an_algorithm_at_chance_is_named_and_does_not_set_the_scale(lossy):
    figure = lossy.plot("loss")
    assert any(label.startswith("noisy (at chance") for label in legend(figure))
    assert figure.axes[0].get_ylim()[1] < lossy.summary.set_index("algorithm")["loss"]["noisy"]


@pytest.mark.parametrize("name", ["loss", "traffic", "mixing", "client_traffic"])
def test_labels_and_sites_are_not_typeset_as_mathematics(awkward, name):
    figure = awkward.plot(name)
    figure.draw_without_rendering()  # Typesetting "$\nonsense{$" would raise.
    texts = [text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))]
    assert any(r"_a_b & 5% \$x\$" in text for text in texts)


def test_the_overview_has_loss_regret_and_traffic(lossy):
    assert [ax.get_title("left") for ax in overview(lossy).axes] == ["Loss", "Regret", "Traffic"]
    assert Image.open(lossy.folder / "overview.png").width > 1000


def test_a_figure_shows_in_jupyter_and_draws_on_given_axes(lossy):
    assert Image.open(io.BytesIO(lossy.plot("traffic")._repr_png_())).format == "PNG"
    ax = Figure().subplots()
    assert lossy.plot("loss", ax=ax) is ax.figure
    assert ax.has_data()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "los"}, "Did you mean 'loss'"),
        ({"name": "accuracy"}, "accuracy was not measured"),
        ({"name": "privacy"}, "no ε"),
        ({"name": "split"}, "no classes"),
        ({"name": "loss", "x": "rounds"}, "Did you mean 'round'"),
        ({"name": "mixing", "x": "round"}, "takes no x"),
        ({"name": "loss", "only": "nobody"}, "unknown algorithm"),
    ],
)
def test_bad_requests(awkward, arguments, message):
    with pytest.raises(SettingError, match=message):
        awkward.plot(**arguments)
