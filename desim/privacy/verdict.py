"""What a run's ending does to its guarantee, and the sentences that say why a guarantee is not what was hoped for."""

from typing import Any

from desim.privacy import accounting
from desim.privacy.ledger import Ledger
from desim.privacy.masks import MaskTerms

_TOLERANCE = 1 + 1e-4
_STOPPED_BY_LOSS = (
    "The run was stopped for diverging, which is judged on all clients' records without noise. "
    "Lower the step, or give the problem a bounded constraint."
)
_UNKNOWN_PLAN = (
    "stop_accuracy let the data choose when to stop, and the releases changed from round to round, so the cost of the "
    "planned rounds is unknown. Run a fixed number of rounds."
)


def close(ledger: Ledger, stopped_by: str | None) -> None:
    """A stop that depends on the data is a decision that others can see."""
    if stopped_by == "divergence":
        ledger.breaches.append(_STOPPED_BY_LOSS)
    elif stopped_by == "accuracy" and ledger.pace_varies:
        ledger.breaches.append(_UNKNOWN_PLAN)
    elif stopped_by == "accuracy":
        ledger.charge_plan()


def terms(ledger: Ledger) -> dict[str, Any]:
    """For run.json: what an audit needs beside the events."""
    stated = {"rounds": ledger.rounds, "charges_plan": ledger.charges_plan, "breaches": ledger.breaches}
    if ledger.masks is None:
        return stated
    return stated | {"masks": ledger.masks._asdict(), "mask_breach": ledger.mask_breach}


def warnings(ledger: Ledger) -> list[str]:
    """Where the user added noise, and gets less for it than they asked for."""
    if ledger.breaches and not _claimants(ledger):
        return [f"Not proved, despite its noise. {' '.join(ledger.breaches)}"] if ledger.releases else []
    if ledger.mask_breach is not None:
        return [f"Its masks are not proved, so its ε counts only each client's own noise. {ledger.mask_breach}"]
    if ledger.masks is not None and ledger.masks.gain == 1:
        return [_useless_masks(ledger.masks), *_overspending(ledger)]
    return _overspending(ledger)


def _useless_masks(masks: MaskTerms) -> str:
    if not masks.colluders:
        return "Its masks gain nothing, since some client has no neighbour to share a seed with."
    return (
        f"Its masks gain nothing, since with colluders={masks.colluders} some client may have no honest partner. "
        "Allow for fewer, or use a denser graph."
    )


def _overspending(ledger: Ledger) -> list[str]:
    spent = {client: ledger.total(client) or 0.0 for client in ledger.budgets if client not in ledger.liars}
    over = [client for client, epsilon in spent.items() if epsilon > ledger.budgets[client] * _TOLERANCE]
    if not over:
        return []
    worst = max(over, key=spent.__getitem__)
    releases = sum(count for _, count in ledger.charged(worst))
    return [
        f"It spent ε = {spent[worst]:.3g}, more than the epsilon={ledger.budgets[worst]:g} that it asked for. That "
        f"budget allows for one private computation a round, but client {worst} made {releases:,} releases in "
        f"{ledger.rounds:,} rounds. Make one a round, or ask for a smaller epsilon in each."
    ]


def notes(ledger: Ledger, clients: int) -> list[str]:
    """What explains the guarantee, and may well be intended."""
    if not ledger.releases:
        return []
    claimants, sentences = _claimants(ledger), []
    if exposed := sorted(ledger.touched_raw - claimants - ledger.liars):
        who = f"client {exposed[0]}" if len(exposed) == 1 else f"{len(exposed)} of {clients} clients"
        sentences.append(
            f"Not proved: {who} used records without noise. For a proof, every client must use only "
            'private_gradient or private_train, as with private="all".'
        )
    elif claimants:
        spendings = set(map(ledger.charged, claimants))
        advanced = max(accounting.advanced(spending, ledger.delta, ledger.adjacency) for spending in spendings)
        sentences.append(
            f"Its ε rests on its own claims, for which advanced composition gives {advanced:.3g}. "
            "For a proof, use private_gradient."
        )
    if not exposed and not ledger.breaches:
        sentences += mask_notes(ledger)
    if ledger.charges_plan and not exposed and (claimants or not ledger.breaches):
        sentences.append(f"ε covers all {ledger.rounds:,} planned rounds, since the data chose when to stop.")
    return sentences


def mask_notes(ledger: Ledger) -> list[str]:
    if (masks := ledger.masks) is None or ledger.against == "everyone":
        return []
    sentences = [
        f"Masks {masks.ratio:g} times a client's own noise, from seeds that {masks.pairs:,} pairs of clients are taken "
        f"to share in secret, make that noise count {masks.gain:.3g} times over."
    ]
    if not masks.exact:
        sentences.append("That is a safe but loose bound, since the worst case is too costly to find here.")
    if masks.liars:
        sentences.append(f"Liars take {masks.liars} of the colluders' places.")
    return sentences


def _claimants(ledger: Ledger) -> set[int]:
    return {client for client in ledger.releases if ledger.guarantee(client) == "as published"} - ledger.liars
