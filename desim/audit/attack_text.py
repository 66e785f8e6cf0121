"""What desim audit --attack prints."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from desim import checks
from desim.audit.guessing import MIN_TRIALS, Leakage, epsilon_lower_bound
from desim.audit.ledger import read_ledgers
from desim.audit.membership import membership_test, replayed
from desim.audit.text import chosen_labels, indented
from desim.audit.unmasking import MaskAttack, Unmasked
from desim.privacy.masks import adversary
from desim.views.run import Run

_BROKEN_NOISE_SCALE = 0.001
_VIOLATED = "  THE CLAIM IS VIOLATED: more leaks than the ledger allows."


def attack_text(folder: Path, only: Sequence[str] | None, trials: int, rounds: int) -> Iterator[str]:
    run = Run(folder)
    checks.count("trials", trials, MIN_TRIALS)
    yield textwrap.fill(
        f"Membership test on one client's messages in the first {rounds} rounds: {trials} runs with a canary record "
        f"and {trials} without. Bounds hold with 95% confidence, and so many runs can certify at most "
        f"ε = {epsilon_lower_bound(trials, 0, trials, 0):.2f}. μ is the canary's effect in standard deviations.",
        80,
    )
    ledgers = read_ledgers(run)
    for label in chosen_labels(run, only):
        if ledgers[label].masks is not None and (paragraphs := _on_masks(run, label, trials, rounds)):
            yield from paragraphs
            continue
        found = membership_test(run, label, trials=trials, rounds=rounds)
        lines = [_heading(label, found), f"{_rates(found)} ± {1.96 * math.sqrt(2 / trials):.2f}"]
        if not found.epsilon_lower_bound and ledgers[label].guarantee(found.client) != "proved":
            lines.append("  Finding nothing shows no privacy: the canary may be in few minibatches.")
        if _violates(found):
            lines.append(_VIOLATED)
        if found.claimed_epsilon is not None and ledgers[label].guarantee(found.client) == "proved":
            control = membership_test(run, label, trials=trials, rounds=rounds, noise_scale=_BROKEN_NOISE_SCALE)
            verdict = _verdict(control.epsilon_lower_bound > found.claimed_epsilon)
            lines.append(f"  control with a thousandth of the noise: ε ≥ {control.epsilon_lower_bound:.2f}, {verdict}")
        yield "\n".join(lines)


def _on_masks(run: Run, label: str, trials: int, rounds: int) -> list[str]:
    """Nothing, if the ε of these rounds does not rest on masks."""
    with replayed(run, label, rounds) as (setup, pilot):
        if pilot.masks is None or pilot.against == "everyone":
            return []
        allowed, paragraphs = pilot.masks.colluders, []
        for colluders in (0, allowed or 1):
            found = MaskAttack(setup, pilot, rounds, colluders).measure(trials)
            beyond = " That is beyond the masks, so the ledger's ε is that if all collude." * (colluders > allowed)
            lines = [
                _heading(label, found.leakage),
                indented(f"All clients' releases, combined by {adversary(colluders)}.{beyond}"),
                _rates(found.leakage),
                f"  noise left: {_gain(found)} times its own; the ledger counts on {found.claimed_gain:.3f}",
            ]
            if _violates(found.leakage) or found.falls_short:
                lines.append(_VIOLATED)
            if colluders == allowed:
                control = MaskAttack(setup, pilot, rounds, colluders, mask_scale=0).measure(trials)
                lines.append(f"  control with masks that are zero: {_gain(control)}, {_verdict(control.falls_short)}")
            paragraphs.append("\n".join(lines))
        return paragraphs


def _heading(label: str, found: Leakage) -> str:
    claim = "nothing is claimed" if found.claimed_epsilon is None else f"the ledger has {found.claimed_epsilon:.3g}"
    return f"{label}, client {found.client}: ε ≥ {found.epsilon_lower_bound:.2f}; {claim} for these rounds"


def _rates(found: Leakage) -> str:
    return (
        f"  found in {found.true_positive_rate:.0%} of runs, false alarms in {found.false_positive_rate:.0%}, "
        f"μ ≈ {found.mu:.2f}"
    )


def _gain(found: Unmasked) -> str:
    return f"{found.gain:.3f} ± {1.96 * found.gain_error:.3f}"


def _violates(found: Leakage) -> bool:
    return found.claimed_epsilon is not None and found.epsilon_lower_bound > found.claimed_epsilon


def _verdict(caught: bool) -> str:
    return "caught" if caught else "not caught: too few trials"
