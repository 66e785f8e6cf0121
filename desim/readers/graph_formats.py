"""The formats that networkx parses, each known by a mark near the file's start."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import networkx as nx

from desim.errors import FileError
from desim.files.source import Source

_GML_START = r"(?im)^[ \t]*graph\s*\["
_ADJACENCY_START = r"#.*\n#\sGMT\s.*\n#"


def _gml(text: str) -> nx.Graph:
    # The Zoo's files repeat edges and labels without declaring it, which networkx would refuse.
    text = re.sub(_GML_START, r"\g<0> multigraph 1 ", re.sub(r"\bmultigraph\s+\d", "", text), count=1)
    return nx.parse_gml(text, label=None)


def _xml(read: Callable[..., nx.Graph], **options: Any) -> Callable[[str], nx.Graph]:
    """The text is decoded already, so the encoding that it declares no longer holds."""
    return lambda text: read(io.BytesIO(re.sub(r"^<\?xml.*?\?>", "", text.strip()).encode()), **options)


def _sparse6(text: str) -> nx.Graph:
    if "<<:~~" in text:  # A few bytes could have networkx make billions.
        raise ValueError("it announces over 258,047 nodes")
    return nx.from_sparse6_bytes(text.strip().encode())


def _pajek(text: str) -> nx.Graph:
    """networkx reads all that follows a first heading of links as more of those, and merges nodes of one label."""
    nodes, *parts = re.split(r"(?im)^(?=\*(?:arcs|edges|matrix))", text)
    parts = [part for part in parts if "\n" in part.strip()]
    if len(parts) > 1 or re.search(r"(?im)^\*(arcs|edges)list", "".join(parts)):
        raise ValueError("desim reads one part of *Arcs or of *Edges, with a link on each line")
    graph = nx.parse_pajek([*filter(str.strip, "".join([nodes, *parts]).split("\n"))])
    if not re.search(rf"(?im)^\*vertices\s+{len(graph)}\b", nodes):
        raise ValueError("the vertices' labels repeat, or a link ends at none of them")
    return graph


def _listed(parse: Callable[..., nx.Graph]) -> Callable[[str], nx.Graph]:
    """networkx cannot read back the NumPy numbers and the tuples that it writes, nor does it write the direction."""

    def read(text: str) -> nx.Graph:
        text = re.sub(
            r"\(\w+(, \w+)+\)", lambda node: node[0].replace(" ", ""), re.sub(r"np\.\w+\((.*?)\)", r"\1", text)
        )
        lines = [line for line in text.split("\n") if line.strip()]
        if parse is nx.parse_edgelist and (
            short := [line for line in lines if len(line.split()) < 2 and "#" not in line]
        ):
            raise ValueError(f"{short[0]!r} is no edge")
        return parse(iter(lines), create_using=nx.MultiDiGraph)

    return read


# Each has its mark and its parser.
FORMATS: dict[str, tuple[str, Callable[[str], nx.Graph]]] = {
    "GML": (_GML_START, _gml),
    "GraphML": ("<graphml", _xml(nx.read_graphml, force_multigraph=True)),
    "GEXF": ("<gexf", _xml(nx.read_gexf)),
    "Pajek": (r"(?im)^\*vertices\s+\d", _pajek),
    "graph6": (r"^\s*>>graph6<<", lambda text: nx.from_graph6_bytes(text.strip().encode())),
    "sparse6": (r"^\s*>>sparse6<<", _sparse6),
    "multiline adjacency list": (_ADJACENCY_START + r".*\n(?:.*\n)*?[^#\n]*\{", _listed(nx.parse_multiline_adjlist)),
    "adjacency list": (_ADJACENCY_START, _listed(nx.parse_adjlist)),
    "edge list": (r"(?m)^[^#\n{]+ \{('.*)?\}[ \t]*$", _listed(nx.parse_edgelist)),
}


def find_format(source: Source) -> str | None:
    if source.json is not None:
        return "JSON" if {"nodes", "elements", "children"} & {*map(str, source.json)} else None
    return next((name for name, (mark, _) in FORMATS.items() if re.search(mark, source.head)), None)


def parse(source: Source, format: str) -> nx.Graph:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of untyped keys, which are read as text here anyway.
            return _from_json(source.json) if format == "JSON" else FORMATS[format][1]("\n".join(source.lines))
    except RecursionError:
        raise FileError(f"{source.file} is nested too deeply") from None
    except Exception as error:  # networkx lets the errors of its own indexing and conversions through.
        cause = re.sub(r"at \((\d+), \d+\)", r"on line \1", str(error) or "it ends too soon")
        cause = f"{cause} is missing" if isinstance(error, KeyError) else cause
        raise FileError(f"{source.file} is not a valid {format} graph: {cause[:200]}") from None


def _from_json(data: dict[str, Any]) -> nx.Graph:
    if "nodes" not in data:
        return nx.cytoscape_graph({"data": {}} | data) if "elements" in data else nx.tree_graph(data)
    if "adjacency" in data:
        return nx.adjacency_graph(data)
    graph = nx.node_link_graph(data | {"multigraph": True}, edges="links" if "links" in data else "edges")
    if len(graph) != len(data["nodes"]):
        raise ValueError("the nodes' ids repeat, or an edge ends at none of them")
    return graph
