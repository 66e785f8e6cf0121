"""What desim audit prints."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from desim import checks
from desim.audit.ledger import METHODS, read_ledgers, tabulate, unchecked_note
from desim.privacy import verdict
from desim.privacy.ledger import Ledger
from desim.views.run import Run

_ROWS_SHOWN = 12
_TAKEN_AS_PUBLIC = (
    "A proof is about the training records that each client holds. It takes as public the classes, the columns, "
    "and how many records each client has."
)
_ADJACENCIES = {"add_remove": "added or removed", "replace_one": "replaced"}


def chosen_labels(run: Run, only: Sequence[str] | None) -> list[str]:
    return [checks.choice("algorithm", label, run.labels) for label in only or run.labels]


def indented(text: str) -> str:
    return textwrap.fill(text, 80, initial_indent="  ", subsequent_indent="  ")


def ledger_text(folder: Path, only: Sequence[str] | None) -> str:
    run = Run(folder)
    ledgers = read_ledgers(run)
    table = tabulate(run, ledgers)
    sections = [
        _section(label, table[table["algorithm"] == label], ledgers[label]) for label in chosen_labels(run, only)
    ]
    if (table["guarantee"] == "proved").any():
        sections.append(textwrap.fill(unchecked_note(run) or _TAKEN_AS_PUBLIC, 80))
    return "\n\n".join(sections)


def _section(label: str, rows: pd.DataFrame, ledger: Ledger) -> str:
    covered = rows[rows["guarantee"] != "none"]
    if covered.empty and ledger.releases and ledger.breaches:
        return "\n".join([f"{label}: no guarantee (none), despite its noise.", *map(indented, ledger.breaches)])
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
        lines[-1] = indented(" ".join([lines[-1].strip(), *verdict.mask_notes(ledger)]))
    if ledger.mask_breach is not None:
        lines.append(indented(f"Its masks earn nothing. {ledger.mask_breach}"))
    kinds = list(dict.fromkeys(release for client in covered["client"] for release in ledger.releases.get(client, ())))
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
        lines.append(indented(f"These cover all {ledger.rounds:,} planned rounds, since the data chose when to stop."))
    if ledger.liars:
        lines.append("  Liars are left out.")
    if exposed:
        lines.append(indented(f"{exposed} of {len(rows)} clients used records without noise and have no guarantee."))
    if guarantee == "as published":
        lines.append(indented("These rest on the algorithm's own claim of each release's ε, which desim cannot check."))
    return "\n".join(lines)
