"""Text, as records for predicting the next character."""

import math

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.data.dataset import Dataset
from desim.data.harbour_log import harbour_log
from desim.errors import FileError, SettingError, warn
from desim.files.text import FilePath, existing_file, read_bytes, to_text

_MEMORY_PER_CHARACTER = 40  # Its code, and its number while that is found and as a feature and a target.


def text(
    path: FilePath | None = None, context: int = 64, *, test_share: float = 0.1, alphabet: str | None = None
) -> Dataset:
    """A record is `context` characters in a row, as numbers, and its targets are the character after each.

    Records follow one another, and the last `test_share` of them are the test set. A character's number is its
    position in `alphabet`, by default the text's own characters in order, which become the data's `classes`.
    Without a `path`, the text is a made-up harbour log.
    """
    context = checks.count("context", context)
    if checks.probability("test_share", test_share) == 1:
        raise SettingError("test_share=1 leaves nothing to train on")
    name, content = ("the harbour log", harbour_log()) if path is None else _read(path)
    checks.fits_in_memory(name, _MEMORY_PER_CHARACTER * len(content))
    records = (len(content) - 1) // context
    training = records - math.ceil(records * test_share - 1e-9)
    if training < 1:
        raise SettingError(
            f"{name} has {len(content):,} characters, too few to train and test on records of {context}: "
            "give a longer text or a smaller context"
        )
    classes, tokens = _numbered(name, content[: records * context + 1], alphabet, known=set(content))
    features, targets = tokens[:-1].reshape(records, context), tokens[1:].reshape(records, context)
    breaches = () if alphabet is not None or path is None else _lone_character(classes, features)
    parts = features[:training], targets[:training], features[training:], targets[training:]
    return Dataset(name, *parts, classes, breaches=breaches)


def _read(path: FilePath) -> tuple[str, str]:
    file, notes = existing_file(path), list[str]()
    content = to_text(file, read_bytes(file), notes, save_as="plain text")
    if "\0" in content:
        raise FileError(f"{file} holds a NUL byte, so it is not plain text")
    for note in notes:
        warn(f"{file.name}: {note}")
    return file.name, content


def _numbered(name: str, content: str, alphabet: str | None, known: set[str]) -> tuple[tuple[str, ...], Array]:
    checks.instance("alphabet", alphabet, str | None, 'a text of all the characters, such as "abc \\n"')
    classes = tuple(sorted(known) if alphabet is None else alphabet)
    if len(set(classes)) < len(classes):
        raise SettingError(f"alphabet has {next(c for c in classes if classes.count(c) > 1)!r} twice")
    if strangers := known - set(classes):
        raise SettingError(f"{name} has characters that the alphabet lacks: {''.join(sorted(strangers))[:40]!r}")
    if len(known) < 2:
        raise SettingError(f"{name} repeats one character, so there is nothing to learn")
    codes = [ord(character) for character in classes]
    numbers = np.zeros(max(codes) + 1, np.int64)
    numbers[codes] = np.arange(len(codes))
    return classes, numbers[np.frombuffer(content.encode("utf-32-le"), "<u4")]


def _lone_character(classes: tuple[str, ...], features: Array) -> tuple[str, ...]:
    ordered = np.sort(features, axis=1)
    holders = np.bincount(ordered[np.diff(ordered, axis=1, prepend=-1) > 0], minlength=len(classes))
    return tuple(
        f"At most one record has the character {classes[lone]!r}, so the model's shape gives it away. "
        "List the characters with alphabet=."
        for lone in np.flatnonzero(holders <= 1)[:1]
    )
