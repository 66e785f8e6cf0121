"""One table, written in the ways that people, Windows and spreadsheets save it."""

import gzip
import re
import unicodedata


def _each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def _decimal_commas(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";"))


def _commas(text):
    return "," * text.splitlines()[0].count(",")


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
    "utf-16": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def save(folder, content, name="file.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
