"""Writes docs/reference.md from the signatures and docstrings of the public names: `python docs/make_reference.py`."""

import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import desim as ds

DOCS = Path(__file__).parent
OPENING = """\
# Reference

Every public signature with its docstring, written by `python docs/make_reference.py`. The [API page](api.md) has the
names alone, and the [glossary](glossary.md) the terms. An algorithm's `**options` are the settings of
[`ds.Algorithm`](#dsalgorithm) and, if it trains locally, [`local_steps` and `optimizer`](training.md).
"""

# The members to list: None for all. Those of other classes serve the engine.
MEMBERS: dict[str, tuple[str, ...] | None] = {
    "Run": None,
    "Comparison": None,
    "Client": None,
    "RunningSums": None,
    "Algorithm": ("run", "step"),
    "Aggregator": ("combine", "fewest"),
    "Availability": ("daily",),
    "Compression": ("compress",),
    "Constraint": ("oracle", "project", "diameter"),
    "Network": ("weights", "spectral_gap"),
    "Split": ("assign",),
}
NOT_CONSTRUCTED = ("Client", "Run", "Comparison", "DesimError", "DesimWarning")


def reference() -> str:
    """The page, in the order and under the headings of the API page's table."""
    parts = [OPENING]
    for heading, names in re.findall(r"^\| (.+?) \| (.*`ds\..*) \|$", (DOCS / "api.md").read_text("utf-8"), re.M):
        parts.append("## " + re.sub(r"\[(.+?)\]\(.+?\)", r"\1", heading) + "\n")
        for name in re.findall(r"`ds\.([A-Za-z]\w*)", names):
            parts.extend(_entry(name))
    return "\n".join(parts)


def _entry(name: str) -> Iterator[str]:
    item = getattr(ds, name)
    yield f"### ds.{name}\n"
    if name not in NOT_CONSTRUCTED:
        call = f"ds.{name}{_parameters(item)}"
        yield "```text\n" + textwrap.fill(call, 110, subsequent_indent="    ", break_on_hyphens=False) + "\n```\n"
    yield _markdown(inspect.getdoc(item) or "") + "\n"
    if name in MEMBERS:
        members = MEMBERS[name] or [member for member in dir(item) if not member.startswith("_")]
        yield "".join(_member(item, member) for member in members)


def _member(owner: type, name: str) -> str:
    member = getattr(owner, name)
    if not inspect.isroutine(member) and not isinstance(member, property | functools.cached_property):
        return ""
    is_call = inspect.isfunction(member) or inspect.ismethod(member)
    text = " ".join(_markdown(inspect.getdoc(member) or "").split())
    return f"- **`{name}{_parameters(member) if is_call else ''}`** {text}".rstrip() + "\n"


def _parameters(function: Any) -> str:
    """Names and defaults. Annotations would name internal types."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return re.sub(r"=<.+?>", "=...", text)


def _markdown(docstring: str) -> str:
    """Escapes what would read as markup, outside code."""
    pieces = re.split(r"(`+[^`]*`+|^ {4}.*$)", docstring, flags=re.M)
    pieces[::2] = [re.sub(r"[*<]", r"\\\g<0>", piece) for piece in pieces[::2]]
    return "".join(pieces)


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference(), encoding="utf-8")
