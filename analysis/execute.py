"""Runs the notebooks and saves them with their outputs: python analysis/execute.py [NOTEBOOK...]"""

import base64
import io
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image


def executed(path: Path, folder: Path) -> nbformat.NotebookNode:
    """The notebook after a run in ``folder``, without what would differ from one machine or day to the next."""
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, record_timing=False, resources={"metadata": {"path": folder}}).execute()
    notebook.metadata["language_info"] = {"name": "python"}
    for data in rich_outputs(notebook):
        data.pop("text/plain", None)  # It only repeats the rich form, and a run's names its temporary folder.
    return notebook


def rich_outputs(notebook: nbformat.NotebookNode) -> list[dict[str, str]]:
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    return [data for data in outputs if "text/html" in data or "image/png" in data]


def shrink_pictures(notebook: nbformat.NotebookNode) -> None:
    for data in rich_outputs(notebook):
        if "image/png" in data:
            picture, small = Image.open(io.BytesIO(base64.b64decode(data["image/png"]))), io.BytesIO()
            picture.convert("RGB").quantize(128).save(small, "png", optimize=True)
            data["image/png"] = base64.b64encode(small.getvalue()).decode()


def main() -> None:
    for path in map(Path, sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb"))):
        with tempfile.TemporaryDirectory() as folder:
            notebook = executed(path, Path(folder))
        shrink_pictures(notebook)
        nbformat.write(notebook, path)
        print(path.name)


if __name__ == "__main__":
    main()
