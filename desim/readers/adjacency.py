"""decentralizepy's adjacency form: the number of sites, and then a line with each one's neighbours."""

import re

from desim.errors import FileError
from desim.files.source import Source
from desim.readers.measured import Hints, Measured, Measurement, mirrored


def read_neighbours(source: Source, at: int, count: int, hints: Hints, notes: list[str]) -> Measured | None:
    """From the lines after `count`, which is on the line `at`. None if they do not fit."""
    rows = [re.findall(r"[^\s,;]+", line) for line in source.lines[at + 1 :] if not line.startswith("#")]
    if sum(map(bool, rows)) == count:  # Otherwise a blank line is a site without neighbours.
        rows = [row for row in rows if row]
    if hints.format == "edges" or len(rows) < count or any(rows[count:]):
        return None
    number = {str(site): site for site in range(count)}
    pairs = [(site, number.get(name, site)) for site, row in enumerate(rows) for name in row]
    links = {(src, dst): {0.0: Measurement()} for src, dst in pairs if src != dst}
    if len(links) < len(pairs):
        return None
    if hints.format is None and all(len(row) in (0, 2) for row in rows):
        if not all(rows[:count]):
            return None
        if any((dst, src) not in links for src, dst in links):
            raise FileError(
                f"{source.file}: each line may be an edge, or one site's two neighbours. "
                "Say which with format='edges' or format='adjacency'"
            )
        notes.append("each line was taken as one site's two neighbours, not as an edge; format= settles it")
    return Measured("adjacency list", list(number), mirrored(links, hints.directed is not False))
