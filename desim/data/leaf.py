"""LEAF's JSON: each user's features `x` and targets `y`, under `user_data`."""

from collections.abc import Sequence
from typing import Any

from desim.data import in_memory
from desim.data.records import Records
from desim.errors import FileError, SettingError
from desim.files.source import Source


def read_leaf(sources: Sequence[Source]) -> Records:
    """A training file and perhaps a test file."""
    name = sources[0].file.name
    (features, targets, owners), *test = map(_columns, sources)
    try:
        return in_memory.to_records(name, features, targets, owners, test[0][:2] if test else None, "refuse")
    except SettingError as error:
        raise FileError(f"{sources[0].file}: {error}") from None


def _columns(source: Source) -> tuple[Any, ...]:
    try:
        data = source.json["user_data"]
        users = [(user, data[user]) for user in dict.fromkeys([*map(str, source.json.get("users", ())), *data])]
        rows = [(x, y, user) for user, own in users for x, y in zip(own["x"], own["y"], strict=True)]
        features, targets, owners = zip(*rows, strict=True)
    except (KeyError, TypeError, AttributeError, ValueError):
        raise FileError(
            f"{source.file} is not LEAF's JSON, where `user_data` gives each user lists `x` and `y` of one length. "
            "Load other JSON with pandas and pass it to ds.dataset"
        ) from None
    return features, targets, owners
