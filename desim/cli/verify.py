"""desim verify."""

from pathlib import Path
from typing import Annotated

import typer

from desim.cli.folders import refuse_sweep


def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    engines: Annotated[bool, typer.Option("--engines", help="Repeat it on the other engine.")] = False,
) -> None:
    """Repeat a run and name the first difference. This executes its scenario.py."""
    from desim.verification import compare_engines, first_difference

    refuse_sweep(folder)
    if engines:
        agree = True
        for agrees, sentence in compare_engines(folder):
            print(sentence, flush=True)
            agree &= agrees
        raise typer.Exit(0 if agree else 1)
    difference = first_difference(folder)
    print(difference or f"Identical: a new run gave the same events, metrics, summary and models as {folder}.")
    raise typer.Exit(0 if difference is None else 1)
