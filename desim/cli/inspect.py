"""`desim inspect`: what desim makes of a network or data file."""

import json
import re
import sys
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from desim.errors import DesimError

_MOST_LISTED = 12
_WIDTH = 80
_SWITCHES = {
    "header": "--header/--no-header",
    "round_trip": "--round-trip/--one-way",
    "directed": "--directed/--two-way",
}
_VALUED = "format|decimal|sheet|unit|interval_s|columns|target|owner|ignore|categorical|missing|task"


def _option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def inspect(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="A file, or latency matrices in order of time.")],
    as_json: Annotated[bool, _option("Print one JSON object.", None, "--json")] = False,
    format: Annotated[str | None, _option("matrix, edges, adjacency, contacts, gml, graphml or data.", "KIND")] = None,
    decimal: Annotated[str | None, _option("The decimal mark, . or ,", "MARK")] = None,
    unit: Annotated[str | None, _option("Of latencies: s, ms, us or ns.", "UNIT")] = None,
    round_trip: Annotated[bool | None, _option("Whether to halve latencies.", None, _SWITCHES["round_trip"])] = None,
    directed: Annotated[bool | None, _option("What a network's row stands for.", None, _SWITCHES["directed"])] = None,
    interval_s: Annotated[float | None, _option("Between matrices, or of a contact.", "SECONDS")] = None,
    columns: Annotated[list[str] | None, _option("Such as latency=weight. Repeatable.", "ROLE=NAME")] = None,
    target: Annotated[str | None, _option("The column to predict.", "COLUMN")] = None,
    owner: Annotated[str | None, _option("The column that names each record's client.", "COLUMN")] = None,
    ignore: Annotated[list[str] | None, _option("A column to leave out. Repeatable.", "COLUMN")] = None,
    categorical: Annotated[list[str] | None, _option("A column of categories. Repeatable.", "COLUMN")] = None,
    missing: Annotated[str, _option("What to do with gaps: refuse, drop or fill.", "HOW")] = "refuse",
    task: Annotated[str | None, _option("classification or regression.", "KIND")] = None,
    header: Annotated[bool | None, _option("Whether row 1 names the columns.", None, _SWITCHES["header"])] = None,
    sheet: Annotated[str | None, _option("Of an Excel workbook.", "NAME")] = None,
) -> None:
    """Show what desim makes of a network or data file, and what it had to assume."""
    from desim.data.columns import Roles
    from desim.readers.description import describe
    from desim.readers.measured import Hints

    named = {role: name for role, _, name in (entry.partition("=") for entry in columns or ())}
    hints = Hints(format, unit, round_trip, directed, interval_s, named, decimal)
    roles = Roles(target, owner, tuple(ignore or ()), tuple(categorical or ()), missing)
    try:
        facts = describe(files, hints, roles, task, header, sheet)
    except DesimError as error:
        error.args = (_with_flags(str(error)),)
        raise
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    notes, reading = facts.pop("notes"), facts.pop("reading", {})
    rows = {_title(name): _show(name, value) for name, value in (facts | reading).items()}
    width = max(map(len, rows))
    lines = [_hanging(f"{name:{width}}  ", value) for name, value in rows.items()]
    text = "\n".join(lines + [_hanging("Note: ", _with_flags(note)) for note in notes])
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _with_flags(message: str) -> str:
    """The readers name their Python arguments, which here are flags."""

    def switch(match: re.Match[str]) -> str:
        both = _SWITCHES[match[1]]
        return both.split("/")[match[2] == "False"] if match[2] else both

    def valued(match: re.Match[str]) -> str:
        return f"--{match[1].replace('_', '-')}" + (f" {match[2]}" if match[2] else "")

    message = re.sub(r"columns=\{.*?\}", "--columns ROLE=NAME", message)
    message = re.sub(rf"(?<![\w'])({'|'.join(_SWITCHES)})=(True|False)?", switch, message)
    return re.sub(rf"(?<![\w'])({_VALUED})=(?:'([^']*)')?", valued, message)


def _hanging(head: str, body: str) -> str:
    return textwrap.fill(
        body or "-", _WIDTH, initial_indent=head, subsequent_indent=" " * len(head), break_on_hyphens=False
    )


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
