"""A table as CSV, Markdown or LaTeX, in which labels stay text."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import pandas as pd

from desim.views import formatting

MATHS = {
    "ε": "varepsilon", "ϵ": "epsilon", "φ": "varphi", "ϕ": "phi", "ς": "varsigma", "µ": "mu", "∆": "Delta", "ℓ": "ell",
    "∞": "infty", "±": "pm", "×": "times", "·": "cdot", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∼": "sim",
    "≪": "ll", "≫": "gg", "∝": "propto", "→": "to", "←": "leftarrow", "↔": "leftrightarrow", "∈": "in", "√": "surd",
    "∑": "sum", "∇": "nabla", "∂": "partial", "‖": "Vert",
}  # fmt: skip
LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}", "−": "$-$",
} | {sign: f"\\{sign}" for sign in "&%$#_{}"} | {sign: f"$\\{name}$" for sign, name in MATHS.items()}  # fmt: skip
# Greek letters for which LaTeX has no command.
LIKE_LATIN = {
    "Alpha": "A", "Beta": "B", "Epsilon": "E", "Zeta": "Z", "Eta": "H", "Iota": "I", "Kappa": "K", "Mu": "M", "Nu": "N",
    "Omicron": "O", "Rho": "P", "Tau": "T", "Chi": "X", "omicron": "$o$",
}  # fmt: skip


class TextTable(pd.DataFrame):
    """A DataFrame that prints whole. Without arguments, `to_markdown` and `to_latex` give what `export` writes."""

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return TextTable

    def __repr__(self) -> str:
        return self.to_string()

    def to_markdown(self, *args: Any, **options: Any) -> Any:
        return super().to_markdown(*args, **options) if args or options else _markdown(flat(self))

    def to_latex(self, *args: Any, **options: Any) -> Any:
        if not (args or options):
            return _latex(flat(self))
        table = flat(self).map(lambda cell: _latex_text(cell) if isinstance(cell, str) else cell)
        return table.rename(columns=_latex_text).to_latex(*args, **options | {"index": False, "escape": False})


def flat(item: pd.DataFrame | pd.Series) -> pd.DataFrame:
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
            return f"{cell:.0f}" if whole else f"{cell:.4g}" if abs(cell) < 1e4 else escape(formatting.number(cell))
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


def _latex_text(text: str) -> str:
    # Two hyphens or quotes would be joined into one sign.
    text = "".join(map(_latex_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"([-'])(?=\1)", r"\1{}", text)


def _latex_character(character: str) -> str:
    if character in LATEX:
        return LATEX[character]
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, "")):
        name = greek[2].lower().replace("lamda", "lambda")
        name = name.capitalize() if greek[1] == "CAPITAL" else name
        return LIKE_LATIN.get(name, f"$\\{name}$")
    kind, _, code = unicodedata.decomposition(character).partition(" ")
    if kind in ("<super>", "<sub>") and " " not in code:
        return rf"\text{kind[1:-1]}script{{{_latex_character(chr(int(code, 16)))}}}"
    return character


def _latex(table: pd.DataFrame) -> str:
    rows, numeric = _texts(table, _latex_text)
    heading, *body = [" & ".join(row) + r" \\" for row in rows]
    opening = rf"\begin{{tabular}}{{{''.join('r' if right else 'l' for right in numeric)}}}"
    return "\n".join([opening, r"\hline", heading, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


TABLE_WRITERS = {".csv": _csv, ".md": _markdown, ".tex": _latex}
