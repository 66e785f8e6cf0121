"""Signs that a run's figures do not mean what they seem to, each with the setting to change."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from desim.measure.watch import Watch

_FEWEST_ROUNDS = 3  # A shorter run shows no trend.
_PARTS, _FEWEST_PARTS, _GROWTH, _ROUNDS_BEHIND = 6, 4, 1.05, 2
_SILENT_ROUNDS = _MISSED_MESSAGES = 8
_WORSE = 1.01
_NAMED = 5
_RESIST = "Liars may be the cause: try a robust aggregator, such as ds.NearestNeighbours(b), or else a lower step"
_UNSHIELDED = (
    "Liars may be the cause, despite the aggregator: check that it allows for them all, and that none leads or is the "
    "server. It does not protect a tracker either. Or else lower the step"
)


class Ended(NamedTuple):
    """One algorithm's run, once it is over."""

    summary: Mapping[str, Any]
    watch: Watch
    sites: Sequence[str]
    up: Sequence[bool]
    has_server: bool
    server_down: bool
    gathers: bool
    patience_s: float
    on_timetable: bool
    initial_loss: float
    liars: Sequence[int] = ()
    has_rule: bool = False

    @property
    def resist(self) -> str:
        return _UNSHIELDED if self.has_rule else _RESIST

    @property
    def wait_longer(self) -> str:
        return f"Raise {'round_s' if self.on_timetable else 'patience_s'}, which is {self.patience_s:.3g} s"


def _no_result(run: Ended) -> str | None:
    if run.summary["status"] == "diverged":
        return f"It diverged after round {run.summary['rounds']:,}. {run.resist if run.liars else 'Lower the step'}."
    if run.summary["status"] == "all_down":
        who = "honest client" if any(run.up) else "client"
        return f"No {who} was up at the end. Give crashes a back_s, or end the run before them with stop_s."
    if "loss" in run.summary:
        return None
    if run.summary["rounds"]:
        return "None of the measured clients was up at the end. Measure more of them: ds.Evaluation(clients=)."
    if run.summary["stopped_by"] == "time":
        return "No client reported a model before the time limit. Raise stop_s."
    return "No client reported a model, so nothing was measured: see client.report(x)."


def _server_gone(run: Ended) -> str | None:
    if run.server_down and run.summary["stopped_by"] == "rounds":
        return "The server went down and had not come back when the clients ended. Give its fault an earlier back_s."
    return None


def _no_merge(run: Ended) -> str | None:
    summary, hub = run.summary, slice(-1, None) if run.has_server else slice(None)
    timely, late, addressed = (
        int(counts[hub].sum()) for counts in (run.watch.timely, run.watch.late, run.watch.addressed)
    )
    if summary["rounds"] < _FEWEST_ROUNDS or timely == addressed:
        return None
    late_ones_count = run.gathers and late and (summary["reused"] or not run.has_server)
    if not timely and not late_ones_count:
        sign = f"none of {addressed:,} messages {'reached the server' if run.has_server else 'arrived'} in time"
    elif math.isclose(summary.get("loss", math.nan), run.initial_loss, rel_tol=1e-12):
        sign = "messages failed, and the model is still the initial one"
    else:
        return None
    if late or (not summary["lost"] and summary["dropped"]):
        return f"No merge ever happened: {sign}. {run.wait_longer}, or the bandwidth."
    return f"No merge ever happened: {sign}. Lower the links' loss, or check the faults and the topology."


def _growing_queues(run: Ended) -> str | None:
    """An overloaded line delays each message more than the last. A slow one that keeps up does not."""
    delays_s, rounds = run.watch.longest_delays_s(_PARTS), run.summary["rounds"]
    if rounds < _FEWEST_ROUNDS or len(delays_s) < _FEWEST_PARTS or (delays_s[1:] <= _GROWTH * delays_s[:-1]).any():
        return None
    if delays_s[-1] - delays_s[1] < _ROUNDS_BEHIND * run.summary["time_s"] / rounds:
        return None
    return (
        f"Queues grow without bound: delays rose steadily from {delays_s[1]:.3g} s to {delays_s[-1]:.3g} s, so what "
        f"arrives is ever older. {run.wait_longer}, or the bandwidth; or send less, by compression; "
        "or bound the queues with queue_messages."
    )


def _mostly_late(run: Ended) -> str | None:
    late, timely = int(run.watch.late.sum()), int(run.watch.timely.sum())
    if run.summary["rounds"] < _FEWEST_ROUNDS or late <= timely:
        return None
    return (
        f"Most messages were late: {late / (late + timely):.0%} of those that reached their target. {run.wait_longer}."
    )


def _isolated(run: Ended) -> str | None:
    """Out of contact for the second half of the run. Without gathers, a client may rightly be sent nothing."""
    clients, rounds = len(run.sites), run.summary["rounds"]
    silent = rounds - run.watch.contact_round[:, :clients] >= max(_SILENT_ROUNDS, rounds / 2)
    failing = run.watch.missed[:, :clients] >= _MISSED_MESSAGES
    if run.gathers and not run.has_server and run.summary["messages"]:
        failing |= silent.all(axis=0)
    isolated = np.setdiff1d(np.flatnonzero((silent & failing).any(axis=0) & run.up), run.liars)
    if not len(isolated):
        return None
    names = ", ".join(run.sites[client] for client in isolated[:_NAMED]) + (", …" if len(isolated) > _NAMED else "")
    return (
        f"{len(isolated):,} of {clients:,} clients {'was' if len(isolated) == 1 else 'were'} isolated ({names}): in "
        "the second half of the run, no message reached them, or none of theirs arrived. "
        "Check the topology, the faults and their links' loss."
    )


def _worse_than_start(run: Ended) -> str | None:
    loss, start = run.summary.get("loss", math.nan), run.initial_loss
    trained = run.summary["gradients"] > len(run.sites)  # Plain averaging takes one gradient, to find its own value.
    if not (trained and loss - start > (_WORSE - 1) * abs(start)):
        return None
    advice = "Lower the step"
    if run.liars:
        advice = run.resist
    elif run.summary.get("epsilon"):
        advice = "Raise epsilon, or lower the step"
    elif len(run.sites) > 1 and not run.summary["messages"]:
        advice = "Clients that send nothing fit only their own data: give them links, or lower the step"
    return f"It ended worse than it began: the loss rose from {start:.3g} to {loss:.3g}. {advice}."


CHECKS: dict[str, Callable[[Ended], str | None]] = {
    "no_result": _no_result,
    "server_gone": _server_gone,
    "no_merge": _no_merge,
    "growing_queues": _growing_queues,
    "mostly_late": _mostly_late,
    "isolated": _isolated,
    "worse_than_start": _worse_than_start,
}
_EXPLAINED_BY = {"mostly_late": "no_merge", "isolated": "no_merge"}


def diagnose(run: Ended) -> dict[str, str]:
    """A sentence for each sign, but for those that another explains."""
    found = {name: sentence for name, check in CHECKS.items() if (sentence := check(run))}
    return {name: sentence for name, sentence in found.items() if _EXPLAINED_BY.get(name) not in found}
