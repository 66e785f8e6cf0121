"""One table, written in the ways that people, Windows and spreadsheets save it; and what was read from it."""

import bz2
import csv
import gzip
import io
import lzma
import re
import unicodedata

import openpyxl


def _each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def _decimal_commas(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";"))


def _commas(text):
    return "," * text.splitlines()[0].count(",")


def _markdown(text):
    header, *rows = ("| " + line.replace(",", " | ") + " |\n" for line in text.splitlines())
    return "".join([header, "|---" * (len(_commas(text)) + 1) + "|\n", *rows])


def _typed(cell):
    return float(cell) if re.fullmatch(r"[\d.]+", cell) else cell or None


def workbook(**sheets):
    """A cell is a value, or a pair of a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells, 1):
                value, format = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(row, column, value).number_format = format
    book.save(sink := io.BytesIO())
    return sink.getvalue()


FORMS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces": lambda text: _each_line(text, lambda line: "  ".join(f'"{cell}"' for cell in line.split(","))),
    "space after comma": lambda text: text.replace(",", ", "),
    "quoted": lambda text: _each_line(text, lambda line: '"' + line.replace(",", '","') + '"'),
    "decimal commas": _decimal_commas,
    "quoted decimal commas": lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
    "thousands marks": lambda text: re.sub(r"(\d)(\d{3}),", r"\1.\2,", _decimal_commas(text)),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final line end": str.rstrip,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n", 2) + "  \n\n",
    "title": lambda text: "Measured in May, by the lab\n\n" + text,
    "padded title": lambda text: f"Results{_commas(text)}\n" + text,
    "comment": lambda text: "# exported\n" + text,
    "excel's separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "trailing empty column": lambda text: text.replace("\n", ",\n"),
    "rows of separators": lambda text: text + f"{_commas(text)}\n" * 2,
    "accents apart": lambda text: unicodedata.normalize("NFD", text),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "excel's unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "code fence": lambda text: f"```text\n{text.rstrip()}\n```\n",
    "markdown": _markdown,
    "workbook": lambda text: workbook(sheet=[map(_typed, row) for row in csv.reader(text.splitlines())]),
}
# Those that apply to any text, not only to a table.
TEXT_FORMS = ["crlf", "cr", "no final line end", "bom", "utf-16", "windows-1252", "gzip", "code fence"]


def save(folder, content, name="file.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def links(network):
    """Between clients, by name."""
    ends = dict(enumerate(network.sites))
    return {(ends[src], ends[dst]): link for (src, dst), link in network.links.items() if {src, dst} <= ends.keys()}


def latencies_ms(network, time_s=0):
    return {pair: round(link.at(time_s).latency_s * 1e3, 6) for pair, link in links(network).items()}


def contacts(network):
    """In one of their two directions."""
    trace, names = network.topology, network.sites
    rows = zip(trace.src, trace.dst, trace.start_s, trace.end_s, strict=True)
    return [(names[src], names[dst], start_s, end_s) for src, dst, start_s, end_s in rows if src < dst]
