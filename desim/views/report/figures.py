"""The figures of a report, each with a caption that says how to read it."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl

from desim.views.folder.run_folder import RunFolder, own_measures
from desim.views.folder.run_set import Member, shared_varying
from desim.views.plots.catalogue import plot
from desim.views.report.downloads import Download, data_uri
from desim.views.tables import troubles
from desim.views.tables.learning import round_means
from desim.views.tables.missing import NotMeasuredError

WIDE_IN = 9  # A figure wider than this takes a whole row of the page.
MAX_SVG_BYTES = 200_000
MAX_KNOBS = 3
MAX_MIXED_MESSAGES = 10_000_000  # The mixing figure takes a pass over them all, to show a hundred clients.
WEBP: dict[str, Any] = {"dpi": 110, "pil_kwargs": {"quality": 80}}

WHOSE = "Of the server's model, or else the mean over the clients that are up."

# The title and caption of each plot. A run's report shows those in LEARNING and NETWORK, in this order.
UTILITY = {
    "loss": ("Loss", f"On all clients' training data. {WHOSE} Lower is better."),
    "accuracy": ("Accuracy", f"On the test set. {WHOSE}"),
}
LEARNING = {
    "own_accuracy": ("Accuracy on own data", "Each client is measured on the records that it held out."),
    "worst_accuracy": ("The worst client", "The lowest accuracy of any client on the records that it held out."),
    "regret": (
        "Regret",
        "Loss above that of each round's best model, added up. Compare at one round. Flat is optimal.",
    ),
    "consensus": ("Disagreement", "How far the clients' models are from their mean. Zero is full agreement."),
    "privacy": ("Privacy against utility", "What each private algorithm achieved for the privacy that it spent."),
    "split": ("Who holds which data", "The less alike the columns are, the more the clients need each other."),
}
NETWORK = {
    "traffic": ("Traffic", "The bytes of all messages, on each hop, whether or not they arrived."),
    "delivery": ("What became of the messages", "A late message arrived after the wait for it had ended."),
    "time": ("Where the time went", "Waiting is all the time that a working client did not spend computing."),
    "waits": ("Who held the others up", "Each wait is charged to the link or sender that first caused it."),
    "staleness": ("Staleness", "How old a message was when it was reused, or when it came late."),
    "mixing": ("Mixing, nominal and achieved", "The weights, or push-sum's shares, as promised and as they counted."),
}
PER_ROUND = {"regret_per_round": ("Regret per round", "Loss above that of each round's best model, on average.")}
CAPTIONS = UTILITY | LEARNING | NETWORK | PER_ROUND
TIME_TAKEN = ("Time", "Simulated seconds until the last client ended.")  # "time" against a knob
AGAINST = {"round": "by round", "time": "by simulated time", "bytes": "by traffic"}


@dataclass(frozen=True)
class Plate:
    title: str
    caption: str
    uri: str
    wide: bool
    downloads: list[Download]


def run_figures(run: RunFolder) -> dict[str, list[Plate]]:
    utility = "accuracy" if round_means(run)["accuracy"].notna().any() else "loss"
    curves = [("loss", "time"), *((utility, x) for x in ("time", "round", "bytes"))]
    curves += [(name, "time") for name in own_measures(run)]
    learning = [*dict.fromkeys(curves), *((name, None) for name in LEARNING)]
    wanted = {
        "staleness": run.summary[["late", "reused"]].any(axis=None),
        "mixing": run.summary["messages"].sum() <= MAX_MIXED_MESSAGES,
    }
    network = [(name, None) for name in NETWORK if wanted.get(name, True)]
    # A curve that stops early is true as far as it goes, but a total would pass for a small one.
    ended = list(run.summary["algorithm"])
    return {"Learning": _plates([Member(run)], learning), "Network": _plates([Member(run)], network, only=ended)}


def comparison_figures(members: list[Member]) -> dict[str, list[Plate]]:
    shared, own = shared_varying(members), own_measures(*(member.run for member in members))
    finals = ("accuracy", "own_accuracy", "worst_accuracy", "loss", *own, "regret_per_round", "traffic", "time")
    if any(troubles.target(member.run) is not None for member in members):
        finals = ("time", "traffic", *finals)
    sections = {
        f"Against the knob {knob}": _plates(members, [(name, f"knob_{knob}") for name in finals], files=True)
        for knob in shared[:MAX_KNOBS]
    }
    curves = [("loss", "time"), ("accuracy", "time"), *((name, "time") for name in own), ("privacy", None)]
    return sections | {"Learning": _plates(members, curves if shared else [*curves, ("traffic", None)], files=True)}


def tuned_figures(members: list[Member]) -> list[Plate]:
    return _plates(members, [("loss", "time"), ("accuracy", "time")], files=True, prefix="best ")


def _plates(
    members: list[Member], wanted: list[Any], *, only: list[str] | None = None, files: bool = False, prefix: str = ""
) -> list[Plate]:
    plates, own = [], own_measures(*(member.run for member in members))
    for name, x in dict.fromkeys(wanted):
        if name in own and x is None:  # The user's measure has taken the name of this plot.
            continue
        try:
            figure = plot(members, name, x=x, only=only)
        except NotMeasuredError:
            continue
        if name in own:
            title, caption = name, "A measure of this scenario's own."
        else:
            title, caption = TIME_TAKEN if name == "time" and x else CAPTIONS[name]
        if all(member.run.info["format_version"] == 1 for member in members):
            caption = caption.replace(WHOSE, "The mean over the clients.")
        title = f"{title} {AGAINST[x]}" if x in AGAINST else title
        svg = _saved(figure, "svg", metadata={"Date": None})
        # SVG stays sharp on a projector; a figure with very many lines is smaller as a picture.
        kind, shown = ("svg+xml", svg) if len(svg) <= MAX_SVG_BYTES else ("webp", _saved(figure, "webp", **WEBP))
        stem = re.sub(r"\W+", "_", f"{prefix}{name} by {x}" if x else name)
        offered = _downloads(figure, stem, svg) if files else []
        plates.append(Plate(title, caption, data_uri(f"image/{kind}", shown), figure.get_figwidth() > WIDE_IN, offered))
    return sorted(plates, key=lambda plate: plate.wide)


def _downloads(figure: Any, stem: str, svg: bytes) -> list[Download]:
    with mpl.rc_context({"pdf.fonttype": 42}):  # Publishers refuse Type 3 fonts.
        pdf = Download(
            "PDF", f"{stem}.pdf", data_uri("application/pdf", _saved(figure, "pdf", metadata={"CreationDate": None}))
        )
    return [pdf, *[Download("SVG", f"{stem}.svg", data_uri("image/svg+xml", svg))] * (len(svg) <= MAX_SVG_BYTES)]


def _saved(figure: Any, format: str, **options: Any) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=format, **options)
    figure.set_layout_engine(None)  # The layout is now found, and is most of the work.
    return content.getvalue()
