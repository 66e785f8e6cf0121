import json

import pytest
from saved_files import save, workbook
from typer.testing import CliRunner

from desim.cli.main import app
from desim.errors import DesimError


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False).output


@pytest.mark.parametrize(
    ("text", "kind", "clients"),
    [
        (",a,b\na,0,20\nb,30,0\n", "latency matrix", 2),
        ("src,dst,latency_ms\n0,1,5\n1,2,6\n", "edge list", 3),
        ("20 1 2\n40 2 3\n", "contact trace", 3),
        ("0 CONN a b up\n", "contact trace", 2),
        ("graph [ node [ id 0 ] node [ id 1 ] edge [ source 0 target 1 ] ]", "GML graph", 2),
        ("x,y,label\n1,2,a\n3,4,b\n", "data table", None),
        ("a,b,c,label\n1,2,3,0\n3,4,5,1\n", "data table", None),
        ("source,age,target\nweb,30,1\nshop,41,0\n", "data table", None),
        ("5.1,3.5,1\n4.9,3.0,0\n6.2,2.9,1\n", "data table", None),
        ("1 1:2\n0 2:3\n", "LIBSVM data", None),
    ],
)
def test_the_content_decides_the_kind(tmp_path, text, kind, clients):
    facts = json.loads(inspect(save(tmp_path, text), "--json"))
    assert (facts["kind"], facts.get("clients")) == (kind, clients)


def test_a_network_is_shown_with_what_was_assumed(tmp_path):
    path = save(tmp_path, ",[red],b\n[red],0,20\nb,30,0\n")
    shown = inspect(path)
    assert all(text in shown for text in ("[red]; b", "min 10 ms", "max 15 ms", "taken to be in milliseconds"))
    stated = json.loads(inspect(path, "--json", "--unit", "s", "--one-way"))
    assert (stated["latency_s"], stated["notes"]) == ({"min": 20, "median": 25, "max": 30}, [])


def test_a_table_is_shown_with_the_use_of_each_column(tmp_path):
    path = save(tmp_path, "sick,age,ward,town\nyes,30,A,Oslo\nno,41,B,Oslo\nno,52,A,Rome\n")
    facts = json.loads(inspect(path, "--json", "--target", "sick", "--owner", "town"))
    assert facts["columns"] == {"sick": "target", "age": "number", "ward": "2 categories", "town": "owner"}
    assert (facts["classes"], facts["owners"]) == ({"no": 2, "yes": 1}, {"Oslo": 2, "Rome": 1})


def test_a_damaged_matrix_is_not_passed_off_as_data(tmp_path):
    with pytest.raises(DesimError, match="'x' is not a number"):
        inspect(save(tmp_path, ",a,b,c\na,0,20,5\nb,30,0,x\n"))


def test_advice_names_flags_and_fits_the_terminal(tmp_path):
    shown = inspect(save(tmp_path, ",a,b\na,0,20\nb,30,0\n"))
    assert "--unit and --round-trip/--one-way" in " ".join(shown.split()) and max(map(len, shown.splitlines())) <= 80
    gappy = save(tmp_path, "age,label\n30,ill\n,well\n41,well\n52,ill\n")
    with pytest.raises(DesimError, match="--missing drop to leave"):
        inspect(gappy)
    assert json.loads(inspect(gappy, "--missing", "drop", "--json"))["records"] == 3


def test_a_sheet_is_chosen_by_name(tmp_path):
    book = save(tmp_path, workbook(cover=[["May"]], links=[["src", "dst", "rtt_ms"], ["x", "y", 4]]))
    assert json.loads(inspect(book, "--sheet", "links", "--json"))["sites"] == ["x", "y"]
