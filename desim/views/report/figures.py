"""The figures of a report, each with a caption that says how to read it."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass
from typing import Any

from desim.views.analysis import Analysis
from desim.views.comparison import Comparison, varying
from desim.views.run import Run
from desim.views.tables.learning import NotMeasuredError

WIDE_IN = 9  # A figure wider than this takes a whole row of the page.
MAX_SVG_BYTES = 200_000
MAX_KNOBS = 3

CAPTIONS = {
    "loss": ("Loss", "On all clients' training data, averaged over the clients' models. Lower is better."),
    "accuracy": ("Accuracy", "On the test set, averaged over the clients' models."),
    "regret": ("Regret", "Loss above that of each round's best model, added up. Flat is optimal."),
    "consensus": ("Disagreement", "How far the clients' models are from their mean. Zero is full agreement."),
    "privacy": ("Privacy against utility", "What each private algorithm achieved for the privacy that it spent."),
    "traffic": ("Traffic", "All bytes put on any link, whether or not they arrived."),
    "delivery": ("What became of the messages", "A late message arrived after the wait for it had ended."),
    "staleness": ("Staleness", "How old a message was when it was reused, or when it came late."),
    "time": ("Time", "Simulated seconds until the last client ended."),
    "split": ("Who holds which data", "The less alike the columns are, the more the clients need each other."),
    "mixing": ("Mixing, nominal and achieved", "The weights that the graphs promised, and those that clients used."),
}
TIME_USE = ("Where the time went", "Waiting is all the time that a working client did not spend computing.")
AGAINST = {"round": "by round", "time": "by simulated time", "bytes": "by traffic"}


@dataclass(frozen=True)
class Plate:
    title: str
    caption: str
    uri: str
    wide: bool


def run_figures(run: Run) -> dict[str, list[Plate]]:
    utility = "accuracy" if run._round_means["accuracy"].notna().any() else "loss"
    curves = [("loss", "time"), *((utility, x) for x in ("time", "round", "bytes"))]
    others = [(name, None) for name in ("regret", "consensus", "privacy", "split")]
    network = [(name, None) for name in ("traffic", "delivery", "time", "staleness", "mixing")]
    return {"Learning": _plates(run, [*dict.fromkeys(curves), *others]), "Network": _plates(run, network)}


def comparison_figures(comparison: Comparison) -> dict[str, list[Plate]]:
    knobs = [member.knobs for member in comparison._members]
    shared = [name for name in varying(knobs) if all(name in some for some in knobs)]
    finals = ("accuracy", "loss", "regret", "traffic", "time")
    sections = {
        f"Against the knob {knob}": _plates(comparison, [(name, f"knob_{knob}") for name in finals])
        for knob in shared[:MAX_KNOBS]
    }
    curves = [("loss", "time"), ("accuracy", "time"), ("privacy", None)]
    return sections | {"Learning": _plates(comparison, curves if shared else [*curves, ("traffic", None)])}


def _plates(source: Analysis, wanted: list[Any]) -> list[Plate]:
    plates = []
    for name, x in wanted:
        try:
            figure = source.plot(name, x=x)
        except NotMeasuredError:
            continue
        title, caption = TIME_USE if (name, x) == ("time", None) else CAPTIONS[name]
        title = f"{title} {AGAINST[x]}" if x in AGAINST else title
        plates.append(Plate(title, caption, _data_uri(figure), figure.get_figwidth() > WIDE_IN))
    return sorted(plates, key=lambda plate: plate.wide)


def _data_uri(figure: Any) -> str:
    """SVG stays sharp on a projector; a figure with very many lines is smaller as a picture."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    kind, content = "svg+xml", svg.getvalue()
    if len(content) > MAX_SVG_BYTES:
        webp = io.BytesIO()
        figure.savefig(webp, format="webp", dpi=110, pil_kwargs={"quality": 80})
        kind, content = "webp", webp.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
