"""Files that a page carries within itself."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from desim.views.table_formats import TABLE_WRITERS, flat

MAX_CSV_BYTES = 3_000_000


@dataclass(frozen=True)
class Download:
    title: str
    name: str
    uri: str


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def as_csv(title: str, stem: str, table: pd.DataFrame) -> list[Download]:
    """Nothing, if it would swell the page."""
    content = TABLE_WRITERS[".csv"](flat(table)).encode()
    return [Download(title, f"{stem}.csv", data_uri("text/csv", content))] if len(content) <= MAX_CSV_BYTES else []


def for_papers(stem: str, table: pd.DataFrame, notes: Sequence[str]) -> list[Download]:
    """The `notes` say what the numbers mean, and go in unescaped."""
    markdown = TABLE_WRITERS[".md"](flat(table)) + "".join(f"\n{note}\n" for note in notes)
    latex = "".join(f"% {note}\n" for note in notes) + TABLE_WRITERS[".tex"](flat(table))
    return [
        Download("Markdown", f"{stem}.md", data_uri("text/markdown", markdown.encode())),
        Download("LaTeX", f"{stem}.tex", data_uri("application/x-tex", latex.encode())),
    ]
