"""The names of sites, classes and columns."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence


def spelling(name: str) -> str:
    """What names have in common if they differ only in letter case, width or a final full stop."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".") or name


def distinct(labels: Sequence[str]) -> list[str]:
    """London, and London (2)."""
    taken, copies, names = set(labels), Counter[str](), []
    for label in labels:
        copies[label] += 1
        while copies[label] > 1 and f"{label} ({copies[label]})" in taken:
            copies[label] += 1
        names.append(label if copies[label] == 1 else f"{label} ({copies[label]})")
    return names


def some(names: Sequence[str], show: Callable[[str], str] = str) -> str:
    return ", ".join(map(show, names[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
