"""The manual's examples run, its links lead somewhere, and it names the whole interface."""

import re
import runpy
import shlex
import sys
import types
from pathlib import Path

import pytest
from forked_workers import forked_workers  # noqa: F401

import desim as ds

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}
GUIDES = [name for name, page in PAGES.items() if page.parent.name == "guides"]
TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}
EXAMPLES = {name: re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE) for name, text in TEXTS.items()}


@pytest.mark.parametrize("name", [name for name, examples in EXAMPLES.items() if examples and name not in GUIDES])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    page = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", page)
    for example in EXAMPLES[name]:
        exec(compile(example, name, "exec"), vars(page))
    assert page.ds is ds


@pytest.mark.parametrize("name", GUIDES)
def test_a_guide_can_be_followed_from_an_empty_folder_and_prints_what_it_shows(name, desim_main, capsys):
    blocks = re.findall(r"^(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)^```", TEXTS[name], re.DOTALL | re.MULTILINE)
    variables = {}
    for file, language, text in blocks:
        if file:
            Path(file).write_text(text, encoding="utf-8")
        elif language == "sh":
            code, printed = desim_main(*shlex.split(text)[1:])
            assert code == 0, printed
        elif language == "python":
            exec(compile(text, name, "exec"), variables)
        else:
            printed = capsys.readouterr().out
            assert printed.split() == text.split(), printed
    assert blocks[-1][1] == "text"
    assert all(Path(file).exists() for file in re.findall(r"`([\w/]+\.(?:png|html|py|tex))`", TEXTS[name]))


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", TEXTS[name]):
        target = PAGES[name].parent / file if file else PAGES[name]
        assert target.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], file


def test_the_api_page_names_the_whole_interface_and_nothing_else():
    assert set(re.findall(r"`ds\.(\w+)", TEXTS["api.md"])) == set(ds.__all__)
    assert all(getattr(ds, name) is not None for name in ds.__all__)


def test_the_reference_is_what_the_docstrings_give():
    made = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]()
    assert TEXTS["reference.md"] == made, "run python docs/make_reference.py"
