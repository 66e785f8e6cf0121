"""desim audit."""

from pathlib import Path
from typing import Annotated

import typer

from desim.cli.folders import refuse_sweep

_ATTACK_HELP = "Also measure leakage by a membership test on simulated messages. This executes the run's scenario.py."


def audit(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    attack: Annotated[bool, typer.Option("--attack", help=_ATTACK_HELP)] = False,
    only: Annotated[list[str] | None, typer.Option(metavar="LABEL", help="Only this algorithm. Repeatable.")] = None,
    trials: Annotated[int, typer.Option(metavar="N", help="Runs with the canary, and as many without.")] = 100,
    rounds: Annotated[int, typer.Option(metavar="N", help="Rounds of the attacked client's messages.")] = 2,
) -> None:
    """Print a run's privacy ledger."""
    from desim.audit.text import ledger_text

    refuse_sweep(folder)
    print(ledger_text(folder, only))
    if attack:
        from desim.audit.attack_text import attack_text

        for paragraph in attack_text(folder, only, trials, rounds):
            print(f"\n{paragraph}", flush=True)
