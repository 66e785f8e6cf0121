import csv
import json
import shutil
import subprocess
from collections import Counter

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import desim as ds
from desim.cli.main import app
from desim.errors import FileError, SettingError
from desim.views.table_formats import LATEX

TABLE = pd.DataFrame({"=name": ["a_b & 5%", "$x$", "=1+1", "</script>|*"], "loss": [-0.123456789, 2.0, None, 1e30]})


def test_csv_keeps_numbers_and_disarms_formulas(tmp_path):
    with ds.export(TABLE, tmp_path / "table.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert rows[:4] == [["'=name", "loss"], ["a_b & 5%", "-0.123456789"], ["$x$", "2.0"], ["'=1+1", ""]]


def test_markdown_renders_back_to_the_same_text(tmp_path):
    tokens = MarkdownIt().enable("table").parse(ds.export(TABLE, tmp_path / "table.md").read_text())
    cells = [token.children for token in tokens if token.type == "inline"][2::2]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [[("text", x)] for x in TABLE["=name"]]


def test_latex_has_commands_for_greek_letters_and_signs(tmp_path):
    table = pd.DataFrame({"λ ≤ ∞": ["ΛΑ ℓ₁ 10⁻⁵", "--only"]})
    lines = ds.export(table, tmp_path / "table.tex").read_text(encoding="ascii").splitlines()
    assert lines[2] == r"$\lambda$ $\leq$ $\infty$ \\" and lines[5] == r"-{}-only \\"
    assert lines[4] == r"$\Lambda$A $\ell$\textsubscript{1} 10\textsuperscript{$-$}\textsuperscript{5} \\"


def test_latex_is_escaped(tmp_path):
    lines = ds.export(TABLE, tmp_path / "table.tex").read_text().splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[4:6] == [r"a\_b \& 5\% & -0.1235 \\", r"\$x\$ & 2 \\"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_without_any_package(lossy, awkward, tmp_path):
    greek = "αβγδεζηθικλμνξοπρστυφχψω"
    signs = pd.DataFrame(
        {"λ ≤ ∞": [*LATEX, *greek, *greek.upper(), "[a]", "*", "10⁻⁵ ℓ₁ x²", "São Paulo, Zürich, Łódź", "5 °C – 6 µs"]}
    )
    signs["number"] = float("inf")
    tables = [signs, TABLE, lossy.summary, awkward.traffic("link"), ds.compare([awkward]).table(), lossy.split()[:0]]
    inputs = [ds.export(table, tmp_path / f"table{number}.tex").stem for number, table in enumerate(tables)]
    body = "".join(rf"\input{{{name}}}\newpage" for name in inputs)
    (tmp_path / "paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", timeout=200)
    assert finished.returncode == 0, finished.stdout[-800:]
    assert "Missing character" not in (tmp_path / "paper.log").read_text(errors="replace")


def test_an_index_with_meaning_is_kept(tmp_path):
    assert ds.export(TABLE.set_index("=name")["loss"], tmp_path / "table.csv").read_text().startswith("'=name,loss")


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_figures(awkward, tmp_path, suffix, start):
    assert ds.export(awkward.plot("traffic"), tmp_path / "new" / f"figure.{suffix}").read_bytes().startswith(start)


def test_the_chrome_trace_has_a_lane_per_client_and_an_arrow_per_message(lossy, tmp_path):
    entries = json.loads(ds.export(lossy, tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = Counter(entry["pid"] for entry in entries if entry["name"] == "thread_name")
    assert list(lanes.values()) == [6, 6, 6, 7]
    slices = [entry for entry in entries if entry["ph"] == "X"]
    assert Counter(entry["cat"] for entry in slices) == Counter(lossy.events["kind"])
    starts, ends = ([entry["bind_id"] for entry in slices if side in entry] for side in ("flow_out", "flow_in"))
    assert sorted(starts) == sorted(ends) == sorted(set(starts))
    computing_s = lossy.events.query("kind == 'compute'")["duration_s"].sum()
    assert sum(e["dur"] for e in slices if e["cat"] == "compute") == pytest.approx(computing_s * 1e6, rel=1e-4)


def test_the_export_command_keeps_one_algorithm_and_a_window(lossy, tmp_path):
    out = tmp_path / "part.json"
    result = CliRunner().invoke(
        app, ["export", str(lossy.folder), "--out", str(out), "--only", "dgd", "--until-s", "1"]
    )
    assert result.exit_code == 0, result.output
    slices = [entry for entry in json.loads(out.read_text())["traceEvents"] if entry["ph"] == "X"]
    assert len(slices) == len(lossy.events.query("algorithm == 'dgd' and time_s <= 1"))


def test_bad_exports(lossy, tmp_path):
    with pytest.raises(SettingError, match=r"\.csv or \.md or \.tex"):
        ds.export(TABLE, tmp_path / "table.png")
    with pytest.raises(SettingError, match="not list"):
        ds.export([], tmp_path / "table.csv")
    with pytest.raises(FileError, match="would lose that run"):
        ds.export(lossy, lossy.folder / "run.json")
    (tmp_path / "file").touch()
    with pytest.raises(FileError, match="cannot write"):
        ds.export(TABLE, tmp_path / "file" / "table.csv")
