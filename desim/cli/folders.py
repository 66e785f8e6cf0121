"""Checks on the folder that a command is given."""

from pathlib import Path

from desim.errors import SettingError


def refuse_sweep(folder: Path) -> None:
    if (folder / "sweep.json").exists():
        raise SettingError(f"{folder} is a sweep. Name one of its runs, which are in {folder / 'runs'}")
