"""What desim audit prints."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from desim import checks
from desim.audit.ledger import METHODS, read_ledgers, tabulate, unchecked_note
from desim.privacy import verdict
from desim.privacy.ledger import Ledger
from desim.views.run import Run

_BROKEN_NOISE_SCALE = 0.001
_ROWS_SHOWN = 12
_TAKEN_AS_PUBLIC = (
    "A proof is about the training records that each client holds. It takes as public the classes, the columns, "
    "and how many records each client has."
)
_ADJACENCIES = {"add_remove": "added or removed", "replace_one": "replaced"}


def _labels(run: Run, only: Sequence[str] | None) -> list[str]:
    return [checks.choice("algorithm", label, run.labels) for label in only or run.labels]


def _indented(text: str) -> str:
    return textwrap.fill(text, 80, initial_indent="  ", subsequent_indent="  ")


def ledger_text(folder: Path, only: Sequence[str] | None) -> str:
    run = Run(folder)
    ledgers = read_ledgers(run)
    table = tabulate(run, ledgers)
    sections = [_section(label, table[table["algorithm"] == label], ledgers[label]) for label in _labels(run, only)]
    if (table["guarantee"] == "proved").any():
        sections.append(textwrap.fill(unchecked_note(run) or _TAKEN_AS_PUBLIC, 80))
    return "\n\n".join(sections)


def _section(label: str, rows: pd.DataFrame, ledger: Ledger) -> str:
    covered = rows[rows["guarantee"] != "none"]
    if covered.empty and ledger.releases and ledger.breaches:
        return "\n".join([f"{label}: no guarantee (none), despite its noise.", *map(_indented, ledger.breaches)])
    if covered.empty:
        cause = "its clients used raw gradients" if ledger.touched_raw else "it made no noised release"
        return f"{label}: no guarantee (none), since {cause}."
    first, exposed = covered.iloc[0], len(rows) - len(covered)
    guarantee = "as published" if (covered["guarantee"] == "as published").any() else "proved"
    scope = f"one {first['privacy_unit']} {_ADJACENCIES[first['adjacency']]}"
    lines = [f"{label}: {guarantee}, for {scope} ({first['adjacency']}), δ = {first['delta']:g}"]
    lines.append(f"  It holds against {ledger.against}.")
    if ledger.against != "everyone":
        lines[-1] += f" If all other clients collude, ε PLD is {covered['epsilon_all_collude'].max():.4g}."
        lines[-1] = _indented(" ".join([lines[-1].strip(), *verdict.mask_notes(ledger)]))
    if ledger.mask_breach is not None:
        lines.append(_indented(f"Its masks earn nothing. {ledger.mask_breach}"))
    kinds = list(dict.fromkeys(release for releases in ledger.releases.values() for release in releases))
    for kind in kinds[:3]:
        bound = "sensitivity as claimed" if kind.clip is None else f"clip {kind.clip:g}"
        noise = f"{kind.mechanism.title()} noise, multiplier {kind.noise_multiplier:.4g}"
        lines.append(f"  {noise}, {bound}, sampling rate {kind.sampling_rate:.3g}")
    if len(kinds) > 3:
        lines.append(f"  and {len(kinds) - 3} more kinds of release")
    lines.append(f"  {'clients':<22}{'releases':>9}{'ε basic':>11}{'ε advanced':>12}{'ε Rényi':>11}{'ε PLD':>11}")
    groups = list(covered.sort_values("pld", ascending=False, kind="stable").groupby(["releases", "pld"], sort=False))
    for _, group in groups[:_ROWS_SHOWN]:
        names = ", ".join(group["site"])
        who = "all" if len(group) == len(rows) else names if len(names) <= 21 else f"{len(group)} of them"
        cells = ["-" if math.isnan(value) else f"{value:.4g}" for value in group.iloc[0][list(METHODS)]]
        lines.append(
            f"  {who:<22}{group.iloc[0]['releases']:>9}{cells[0]:>11}{cells[1]:>12}{cells[2]:>11}{cells[3]:>11}"
        )
    if len(groups) > _ROWS_SHOWN:
        lines.append(f"  and {sum(len(group) for _, group in groups[_ROWS_SHOWN:])} clients that spent less")
    if ledger.charges_plan:
        lines.append(_indented(f"These cover all {ledger.rounds:,} planned rounds, since the data chose when to stop."))
    if exposed:
        lines.append(_indented(f"{exposed} of {len(rows)} clients used records without noise and have no guarantee."))
    if guarantee == "as published":
        lines.append(
            _indented("These rest on the algorithm's own claim of each release's ε, which desim cannot check.")
        )
    return "\n".join(lines)


def attack_text(folder: Path, only: Sequence[str] | None, trials: int, rounds: int) -> Iterator[str]:
    from desim.audit.membership import epsilon_lower_bound, membership_test

    run = Run(folder)
    checks.count("trials", trials, 10)
    yield textwrap.fill(
        f"Membership test on one client's messages in the first {rounds} rounds: {trials} runs with a canary record "
        f"and {trials} without. Bounds hold with 95% confidence, and so many runs can certify at most "
        f"ε = {epsilon_lower_bound(trials, 0, trials, 0):.2f}. μ is the canary's effect in standard deviations.",
        80,
    )
    ledgers = read_ledgers(run)
    for label in _labels(run, only):
        found = membership_test(run, label, trials=trials, rounds=rounds)
        claim = "nothing is claimed" if found.claimed_epsilon is None else f"the ledger has {found.claimed_epsilon:.3g}"
        lines = [
            f"{label}, client {found.client}: ε ≥ {found.epsilon_lower_bound:.2f}; {claim} for these rounds",
            f"  found in {found.true_positive_rate:.0%} of runs, false alarms in {found.false_positive_rate:.0%}, "
            f"μ ≈ {found.mu:.2f} ± {1.96 * math.sqrt(2 / trials):.2f}",
        ]
        if not found.epsilon_lower_bound and ledgers[label].guarantee(found.client) != "proved":
            lines.append("  Finding nothing shows no privacy: the canary may be in few minibatches.")
        if found.claimed_epsilon is not None and found.epsilon_lower_bound > found.claimed_epsilon:
            lines.append("  THE CLAIM IS VIOLATED: more leaks than the ledger allows.")
        if found.claimed_epsilon is not None and ledgers[label].guarantee(found.client) == "proved":
            control = membership_test(run, label, trials=trials, rounds=rounds, noise_scale=_BROKEN_NOISE_SCALE)
            outcome = "caught" if control.epsilon_lower_bound > found.claimed_epsilon else "not caught: too few trials"
            lines.append(f"  control with a thousandth of the noise: ε ≥ {control.epsilon_lower_bound:.2f}, {outcome}")
        yield "\n".join(lines)
