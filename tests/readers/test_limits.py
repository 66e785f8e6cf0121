"""Files past a limit, and damaged ones: the outcome is a network, a data set or a DesimError, and it comes quickly."""

import contextlib
import gzip
import io
import json
import random
import re
import subprocess
import sys
import warnings
import zipfile

import networkx as nx
import numpy as np
import openpyxl
import pytest
from saved_files import FORMS, save

import desim as ds

# The imports come before the caps, which then leave 1 GB and 30 s of processor time for all the files.
UNDER_CAPS = """
import resource, sys, time
import openpyxl, psutil
from desim import DesimError, read_data, read_network
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 30,) * 2)
for path in sys.argv[1:]:
    try:
        print((read_data if path.endswith(".data") else read_network)(path))
    except DesimError as error:
        print(error)
"""


def far_cell():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(sink := io.BytesIO())
    return sink.getvalue()


def zip_of_blanks():
    archive = zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED)
    archive.writestr("xl/sharedStrings.xml", b" ")
    archive.infolist()[0].file_size = 2 * 10**9  # The directory is what a reader goes by.
    archive.close()
    return sink.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's caps on memory and time")
def test_a_file_past_a_limit_is_refused_within_caps_on_memory_and_time(tmp_path):
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    files = {
        "packed": (gzip.compress(b"0" * 10**7) * 100, "unpacks to over 200 MB"),
        "packed workbook": (zip_of_blanks(), "unpacks to over 200 MB"),
        "far cell": (far_cell(), "unpacks to over 200 MB"),
        "json": ('{"nodes": ' + "[" * 10**6, "nested too deeply"),
        "leaf.data": ('{"user_data": ' * 10**6, "nested too deeply"),
        "gml": ("graph [ " + "a [ " * 10**5, "nested too deeply"),
        "entities": (f'<!DOCTYPE g [<!ENTITY e0 "0123456789">{entities}]><graphml>&e10;</graphml>', "amplification"),
        "announced sites": ("999999999999\n0 1\n", "GB of memory"),
        "announced nodes": (">>sparse6<<:~~~~~~~~\n", "258,047 nodes"),
        "padded rows.data": (("," * 50_000 + "1\n") * 60 + "1\n" * 10**6, "GB of memory"),
        "long value.data": ("x,y\n1," + "2" * 10**6, "a value is huge"),
    }
    paths = [save(tmp_path, content, name) for name, (content, _) in files.items()]
    done = subprocess.run([sys.executable, "-c", UNDER_CAPS, *paths], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for (name, (_, cause)), message in zip(files.items(), done.stdout.splitlines(), strict=True):
        assert cause in message, name


@pytest.mark.filterwarnings("ignore::desim.errors.DesimWarning")
def test_nesting_below_the_limit_is_read(tmp_path):
    nested = "a [ " * 300 + "] " * 300
    assert ds.read_network(save(tmp_path, f"graph [ {nested} node [ id 0 ] node [ id 1 ] edge [ source 0 target 1 ] ]"))


GRAPH = nx.Graph([(0, 1, {"delay": 2.5, "delay_unit": "ms", "bw": 9}), (1, 2, {"dist": 0})])
GRAPH.add_node(0, lat=10.5, lon=20)
NETWORKS = [
    ",a,b,c,Notes\na,0,20,5 ms,old\nb,30,,7,\nd,1,2,3,\n",
    "0 20 40\n20 0 60\n40 60 0\n",
    FORMS["markdown"](",a,b\na,0,20\nb,30,0\n"),
    "time,src,dst,rtt,loss,bw,unit\n0,a,b,2,5%,1,ms\n0,a,b,3,0,2,ms\n9,b,c,4,0,3,s\n",
    "3\n0 1\n1 2\n",
    "4\n1 2 3\n0\n0 3\n0 2\n",
    "20 1 2\n40 2 3\n80 1 2\n",
    "1 2 1700000000\n2 3 1700000009\n",
    "1 2 10 70\n2 3 90 90\n1 2 200 240\n",
    "i,j,start,end\n1,2,2024-01-01,2024-01-02\n",
    "0 CONN 1 2 up\n1 CONN 1 2 up\n5 CONN 1 2 down\n",
    *("\n".join(lines(GRAPH)) for lines in (nx.generate_gml, nx.generate_graphml, nx.generate_edgelist)),
    json.dumps(nx.node_link_data(GRAPH, edges="edges")),
]
DATA = [
    "Title\n\nx;kind;label\n1,5;a;ill\n2;b;well\n3;a;ill\n",
    "1 1:0.5 3:2\n0 2:1\n1 1:4\n",
    json.dumps({"users": ["u"], "user_data": {"u": {"x": [[1, 2], [3, 4]], "y": [0, 1]}}}),
]
NUMBERS = ["0", "1", "-1", "2.5", "1e308", "1e-320", "inf", "nan", "²", "9" * 30]
PIECES = [*NUMBERS, "", "null", "a", "é", "src", "1:2", "[]", "{}", *'#"|;,\t\n ']


def damaged(text, rng):
    pieces = re.findall(r"[\w.]+|\W", text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(pieces))
        if rng.random() < 0.7:  # A value for a value keeps the file's shape, and so reaches further.
            at = rng.choice([at for at, piece in enumerate(pieces) if piece[:1].isalnum()] or [at])
        pieces[at] = rng.choice([*PIECES, *pieces[:9]])
    return "".join(pieces)


@pytest.mark.parametrize("sample", range(len(NETWORKS + DATA)))
def test_a_damaged_file_is_read_or_refused_without_a_traceback(tmp_path, sample, tries=25):
    rng = random.Random(sample)
    for _ in range(tries):
        path = save(tmp_path, damaged((NETWORKS + DATA)[sample], rng))
        with contextlib.suppress(ds.DesimError), warnings.catch_warnings(action="ignore"):
            if sample < len(NETWORKS):
                format = rng.choice([None, None, None, "matrix", "edges", "adjacency", "contacts"])
                assert ds.read_network(path, format=format).clients > 1
            else:
                assert np.isfinite(ds.read_data(path).features).all()
