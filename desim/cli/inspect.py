"""`desim inspect`: what desim makes of a network or data file."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

_MOST_LISTED = 12
_NETWORK, _DATA = "For a network", "For data"


def _option(help: str, panel: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False)


def inspect(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="A file, or latency matrices in order of time.")],
    as_json: Annotated[bool, _option("Print one JSON object.", None, "--json")] = False,
    format: Annotated[str | None, _option("matrix, edges, contacts, gml, graphml or data.")] = None,
    decimal: Annotated[str | None, _option("The decimal mark, . or ,")] = None,
    unit: Annotated[str | None, _option("Of latencies: s, ms, us or ns.", _NETWORK)] = None,
    round_trip: Annotated[bool | None, _option("Whether to halve them.", _NETWORK, "--round-trip/--one-way")] = None,
    directed: Annotated[bool | None, _option("What a row stands for.", _NETWORK, "--directed/--two-way")] = None,
    interval_s: Annotated[float | None, _option("Seconds between matrices, or of a contact.", _NETWORK)] = None,
    columns: Annotated[list[str] | None, _option("ROLE=NAME, such as latency=weight.", _NETWORK)] = None,
    target: Annotated[str | None, _option("The column to predict.", _DATA)] = None,
    owner: Annotated[str | None, _option("The column that names each record's client.", _DATA)] = None,
    ignore: Annotated[list[str] | None, _option("A column to leave out.", _DATA)] = None,
    categorical: Annotated[list[str] | None, _option("A column of categories.", _DATA)] = None,
    missing: Annotated[str, _option("What to do with gaps: refuse, drop or fill.", _DATA)] = "refuse",
    task: Annotated[str | None, _option("classification or regression.", _DATA)] = None,
    header: Annotated[bool | None, _option("Whether row 1 names the columns.", _DATA)] = None,
) -> None:
    """Show what desim makes of a network or data file, and what it had to assume."""
    from desim.data.columns import Roles
    from desim.readers.description import describe
    from desim.readers.measured import Hints

    named = {role: name for role, _, name in (entry.partition("=") for entry in columns or ())}
    hints = Hints(format, unit, round_trip, directed, interval_s, named, decimal)
    roles = Roles(target, owner, tuple(ignore or ()), tuple(categorical or ()), missing)
    facts = describe(files, hints, roles, task, header)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    notes, reading = facts.pop("notes"), facts.pop("reading", {})
    rows = {_title(name): _show(name, value) for name, value in (facts | reading).items()}
    width = max(map(len, rows))
    text = "\n".join([f"{name:{width}}  {value}" for name, value in rows.items()] + [f"Note: {note}" for note in notes])
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _title(name: str) -> str:
    return name.removesuffix("_s").removesuffix("_bps").replace("_", " ")


def _show(name: str, value: Any) -> str:
    if isinstance(value, dict) and name in ("classes", "owners", "columns"):
        value = [f"{key} ({detail})" for key, detail in value.items()]
    if isinstance(value, dict):
        return ", ".join(f"{key} {_show(name, number)}" for key, number in value.items())
    if isinstance(value, list):
        more = f" and {len(value) - _MOST_LISTED} more" if len(value) > _MOST_LISTED else ""
        return "; ".join(item if item.isprintable() else repr(item) for item in value[:_MOST_LISTED]) + more
    if name == "latency_s":
        return f"{value * 1e3:g} ms"
    if name == "bandwidth_bps":
        return f"{value / 1e6:g} Mbit/s"
    if name.endswith("_s"):
        return f"{value:g} s"
    return f"{value:g}" if isinstance(value, float) else str(value)
