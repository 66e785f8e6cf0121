import re
import runpy
from pathlib import Path

import nbformat
import pytest

ANALYSIS = Path(__file__).parents[2] / "analysis"
each_notebook = pytest.mark.parametrize("path", sorted(ANALYSIS.glob("*.ipynb")), ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def kinds(notebook):
    """What each cell shows. The last digits and the pixels differ between machines."""
    return [
        [sorted(output.get("data", [output.get("name")])) for output in cell.get("outputs", [])]
        for cell in notebook.cells
    ]


@each_notebook
def test_a_notebook_runs_in_an_empty_folder_and_shows_what_was_saved(path, tmp_path):
    notebook = runpy.run_path(str(ANALYSIS / "execute.py"))["executed"](path, tmp_path)
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    assert not [output.text for output in outputs(notebook) if "Warning" in output.get("text", "")]
    assert kinds(notebook) == kinds(nbformat.read(path, as_version=4)), "run python analysis/execute.py"
    assert list(tmp_path.iterdir()) == []


@each_notebook
def test_a_saved_notebook_is_small_and_has_no_local_path_or_date(path):
    assert path.stat().st_size < 200_000
    text = re.sub(r'"image/png": ".*"', "", path.read_text(encoding="utf-8"))
    assert not re.findall(r"/(?:tmp|home|Users|var)/|[A-Z]:\\\\|\d{4}-\d\d-\d\d", text)
