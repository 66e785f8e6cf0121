"""Writes a table, a figure or a run's trace to a file whose suffix gives the format."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from desim import checks
from desim.errors import SettingError
from desim.views.chrome import write_chrome_trace
from desim.views.folder.run_folder import RunFolder
from desim.views.table_formats import TABLE_WRITERS, flat
from desim.views.writing import writing

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
FIGURE_DPI = 200


def export(item: Any, path: str | Path) -> Path:
    """Write a table (.csv, .md, .tex), a figure (.png, .svg, .pdf) or a Run (.json, the Chrome trace format).

    Labels stay text in every format. An existing file is replaced. Returns the path.
    """
    checks.instance("export's second argument", path, str | PathLike, 'a path, as in export(figure, "figure.pdf")')
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if isinstance(item, pd.DataFrame | pd.Series):
        _require("a table", suffix, tuple(TABLE_WRITERS))
        content = TABLE_WRITERS[suffix](flat(item))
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
