"""Writes a table, a figure or a run's trace to a file whose suffix gives the format."""

from __future__ import annotations

import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from desim import checks
from desim.errors import SettingError
from desim.views import formatting
from desim.views.chrome import write_chrome_trace
from desim.views.folder.run_folder import RunFolder
from desim.views.writing import writing

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
FIGURE_DPI = 200
LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "ε": r"$\varepsilon$",
    "δ": r"$\delta$", "σ": r"$\sigma$", "α": r"$\alpha$", "ρ": r"$\rho$", "∞": r"$\infty$", "±": r"$\pm$",
} | {character: f"\\{character}" for character in "&%$#_{}"}  # fmt: skip


def export(item: Any, path: str | Path) -> Path:
    """Write a table (.csv, .md, .tex), a figure (.png, .svg, .pdf) or a Run (.json, the Chrome trace format).

    Labels stay text in every format. An existing file is replaced. Returns the path.
    """
    checks.instance("export's second argument", path, str | PathLike, 'a path, as in export(figure, "figure.pdf")')
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if isinstance(item, pd.DataFrame | pd.Series):
        _require("a table", suffix, tuple(TABLE_WRITERS))
        content = TABLE_WRITERS[suffix](_flat(item))
        with writing(path) as draft:
            draft.write_text(content, encoding="utf-8", newline="")
    elif isinstance(item, RunFolder):
        _require("a run's Chrome trace", suffix, (".json",))
        write_chrome_trace(item, path)
    elif hasattr(figure := getattr(item, "figure", item), "savefig"):
        import matplotlib as mpl

        _require("a figure", suffix, FIGURE_SUFFIXES)
        # TrueType, since publishers refuse the Type 3 fonts that matplotlib embeds by default.
        with writing(path) as draft, mpl.rc_context({"pdf.fonttype": 42}):
            figure.savefig(draft, format=suffix[1:], dpi=FIGURE_DPI)
    else:
        raise SettingError(f"export takes a table, a figure or a run, not {type(item).__name__}")
    return path


def _require(what: str, suffix: str, known: tuple[str, ...]) -> None:
    if suffix not in known:
        raise SettingError(f"the name of a file for {what} must end in {' or '.join(known)}, not {suffix!r}")


def _flat(item: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """Plain columns: an index that says something becomes one, and stacked headings are joined."""
    table = pd.DataFrame(item)
    if any(name is not None for name in table.index.names) or not pd.api.types.is_integer_dtype(table.index):
        table = table.reset_index(allow_duplicates=True)
    headings = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in table.columns]
    return table.set_axis(headings, axis=1)


def _csv(table: pd.DataFrame) -> str:
    def inert(cell: Any) -> Any:
        """A spreadsheet would run text that starts like a formula; after an apostrophe it is only text."""
        formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell)
        return f"'{cell}" if formula else cell

    table = table.apply(lambda column: column if pd.api.types.is_numeric_dtype(column) else column.map(inert))
    return table.rename(columns=inert).to_csv(index=False, lineterminator="\n")


def _texts(table: pd.DataFrame, escape: Callable[[str], str]) -> tuple[list[list[str]], list[bool]]:
    """The heading and rows as a reader would want them, and which columns hold numbers."""

    def write(cell: Any) -> str:
        if pd.api.types.is_scalar(cell) and pd.isna(cell):
            return ""
        if pd.api.types.is_float(cell):
            whole = float(cell).is_integer() and abs(cell) < 1e15
            return f"{cell:.0f}" if whole else f"{cell:.4g}" if abs(cell) < 1e4 else formatting.number(cell)
        return escape(" ".join(str(cell).split()))

    rows = [list(table.columns), *table.itertuples(index=False, name=None)]
    return [[write(cell) for cell in row] for row in rows], list(map(pd.api.types.is_numeric_dtype, table.dtypes))


def _markdown(table: pd.DataFrame) -> str:
    def escape(text: str) -> str:
        # An underscore within a word marks nothing, and column names are full of them.
        return re.sub(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"\\{match[0]}", text)

    (heading, *rows), numeric = _texts(table, escape)
    rule = ["---:" if right else "---" for right in numeric]
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, rule, *rows])


def _latex(table: pd.DataFrame) -> str:
    rows, numeric = _texts(table, lambda text: text.translate(str.maketrans(LATEX)))
    heading, *body = [" & ".join(row) + r" \\" for row in rows]
    opening = rf"\begin{{tabular}}{{{''.join('r' if right else 'l' for right in numeric)}}}"
    return "\n".join([opening, r"\hline", heading, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


TABLE_WRITERS = {".csv": _csv, ".md": _markdown, ".tex": _latex}
