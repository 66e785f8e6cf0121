"""``desim report`` and ``desim export``."""

from pathlib import Path
from typing import Annotated

import typer

from desim.cli.folders import refuse_sweep
from desim.errors import warn

VIEWER_ENTRIES = 5_000_000  # About 1 GB of JSON, past which a browser tab runs out of memory.


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run or sweep folder.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to DIR/report.html.")] = None,
) -> None:
    """Write one HTML file with the results, plots and a replay. It works offline."""
    from desim.views.loading import load

    typer.echo(f"Wrote {load(folder).report(out)}")


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to DIR/trace.json.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="LABEL", help="Only this algorithm. Repeatable.")] = None,
    until_s: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop at this simulated time.")] = None,
) -> None:
    """Write a run in the Chrome trace format, for Perfetto."""
    from desim.views.chrome import write_chrome_trace
    from desim.views.run import Run

    refuse_sweep(folder)
    run = Run(folder)
    path = out or folder / "trace.json"
    entries = write_chrome_trace(run, path, only=only or (), until_s=until_s)
    if entries > VIEWER_ENTRIES:
        warn(f"{entries:,} entries may be too many for a browser. --only and --until-s make a smaller file")
    typer.echo(f"Wrote {path}. Open it at https://ui.perfetto.dev")
