"""The desim command. Each subcommand imports what it needs when it runs, so that --help is instant."""

import os
import sys
import warnings
from typing import Annotated, Any

import typer

from desim.cli.audit import audit
from desim.cli.inspect import inspect
from desim.cli.report import export, report
from desim.cli.scenario import list_scenarios, scenario
from desim.cli.sweep import sweep
from desim.cli.verify import verify
from desim.errors import DesimError, DesimWarning

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command(context_settings={"allow_extra_args": True})(scenario)  # So that it can say how a knob is set.
app.command("list")(list_scenarios)
for command in (report, export, sweep, inspect, audit, verify):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from desim.version import __version__

        print(f"desim {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Simulate decentralized, private learning over late, lossy, one-way links.

    Start with: desim scenario lossy_directed.py
    """


def main() -> None:
    usual_format = warnings.formatwarning

    def short_format(message: Any, category: type[Warning], *place: Any, **more: Any) -> str:
        return f"warning: {message}\n" if category is DesimWarning else usual_format(message, category, *place, **more)

    warnings.formatwarning = short_format
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # A terminal without ε must not cost the user the table.
    try:
        app(prog_name="desim")
    except (DesimError, OSError, MemoryError) as error:
        if os.environ.get("DESIM_TRACEBACK"):
            raise
        sys.exit(f"error: {error or 'out of memory'}")
