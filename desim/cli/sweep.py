"""desim sweep."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from desim.cli.scenario import split_settings
from desim.errors import DesimError, SettingError


def sweep(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A scenario file, or a bundled one's name (desim list).")],
    axes: Annotated[list[str] | None, typer.Argument(metavar="KEY=V1,V2...", help="A knob and its values.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A fixed knob.")] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Run each combination with seeds 0 to N - 1.")] = 1,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Runs at a time [default: one a core].")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder [default: runs/NAME-sweep].")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="LABEL", help="Only this algorithm. Repeatable.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Discard the runs that are in --out.")] = False,
    engine: Annotated[
        str | None, typer.Option(metavar="NAME", help="auto, event or stacked [default: the scenario's].")
    ] = None,
) -> None:
    """Run a scenario over a grid of knobs and seeds. Run it again to resume."""
    from desim.scenario_file import ScenarioFile
    from desim.sweeps import sweep as sweeps

    found = ScenarioFile.find(file)
    grid = {name: [found.parse({name: text})[name] for text in texts] for name, texts in split_axes(axes or []).items()}
    knobs = found.parse(split_settings(settings or []))
    folder = out or Path("runs") / f"{found.path.stem}-sweep"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\d+ of \d+ runs failed")  # It is the error, below.
            result = sweeps.sweep(
                found,
                grid,
                folder,
                seeds=seeds,
                knobs=knobs,
                only=only,
                jobs=jobs,
                scheduler=scheduler,
                overwrite=overwrite,
                progress=True,
                engine=engine,
            )
    except KeyboardInterrupt:
        again = "the command again, without --overwrite," if overwrite else "the same command again"
        typer.echo(f"Interrupted. Finished runs are kept in {folder}: run {again} to resume.", err=True)
        raise
    if result.runs:
        print(f"{result}\n\nSweep folder: {folder}\nPlot it against the knobs: desim report {folder}")
    if failures := sweeps.failure_text(result.info["runs"]):
        raise DesimError(failures)


def split_axes(axes: list[str]) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = {}
    for axis in axes:
        name, equals, values = (part.strip() for part in axis.partition("="))
        if not equals or not values:
            raise SettingError(f"a sweep takes KEY=V1,V2... with no spaces, not {axis!r}")
        if name in texts:
            raise SettingError(f"the knob {name!r} is given twice: list its values once, as {name}=V1,V2")
        texts[name] = _split_values(values)
        if "" in texts[name]:
            raise SettingError(f"{axis!r} has an empty value: remove the spare comma, and any space after a comma")
    return texts


def _split_values(text: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    values, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += character
    return [value.strip() for value in values]
