"""Several run folders, and the knobs that tell them apart."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from desim import checks
from desim.errors import SettingError
from desim.views.folder.run_folder import RunFolder


@dataclass(frozen=True)
class Member:
    """A run within a comparison. Members of one variant differ only in their seed."""

    run: RunFolder
    name: str = ""
    variant: str = ""
    knobs: dict[str, Any] = field(default_factory=dict)
    tuned: dict[str, Any] = field(default_factory=dict)  # Knobs that `best` chose, which are no longer axes.
    idle: frozenset[tuple[str, str]] = frozenset()  # Each label and tuned knob where the knob made no difference.

    def chosen(self, label: str) -> dict[str, Any]:
        """The tuned knobs that reach this algorithm. The run's values of the others are no choice."""
        return {name: value for name, value in self.tuned.items() if (label, name) not in self.idle}


@dataclass(frozen=True, eq=False)
class RunSet:
    """The runs of a comparison. ``info`` is their sweep.json, or empty if they are not from one sweep."""

    members: list[Member]
    info: dict[str, Any]

    @property
    def runs(self) -> list[RunFolder]:
        return [member.run for member in self.members]

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The sweep's entries for the runs that failed, which are not members."""
        return [entry for entry in self.info.get("runs", []) if entry["status"] == "failed"]

    @property
    def untuned(self) -> list[str]:
        """After `best`, the labels that none of its knobs reaches."""
        tuned = [member for member in self.members if member.tuned]
        return list(dict.fromkeys(label for m in tuned for label in m.run.labels if not m.chosen(label)))

    def where(self, knobs: dict[str, Any]) -> RunSet:
        known = dict.fromkeys(key for member in self.members for key in member.knobs)
        knobs = {name if name in known else name.removeprefix("knob_"): value for name, value in knobs.items()}
        for name, value in knobs.items():
            checks.choice("knob", name, known)
            values = [member.knobs.get(name) for member in self.members]
            if value not in values:
                raise SettingError(
                    f"no run has {name}={value!r}; they have {', '.join(dict.fromkeys(map(repr, values)))}"
                )

        def matches(theirs: dict[str, Any]) -> bool:
            return all(theirs.get(name) == value for name, value in knobs.items())

        entries = [entry for entry in self.info.get("runs", []) if matches(sweep_knobs(self.info, entry))]
        info = self.info | {"runs": entries} if self.info else {}
        return RunSet([member for member in self.members if matches(member.knobs)], info)


def knob_text(knobs: dict[str, Any], names: Iterable[str]) -> str:
    return ", ".join(f"{name}={knobs[name]}" for name in names if name in knobs)


def varying(knobs: list[dict[str, Any]]) -> list[str]:
    """The names of the knobs that take more than one value."""
    names = dict.fromkeys(name for some in knobs for name in some)
    return [name for name in names if any(some.get(name) != knobs[0].get(name) for some in knobs)]


def alike_but_for(members: list[Member], knob: str) -> list[list[Member]]:
    """Groups with one seed, and one value of every other knob."""
    groups: dict[str, list[Member]] = {}
    for member in members:
        others = {name: value for name, value in member.knobs.items() if name != knob}
        groups.setdefault(repr([member.run.info["seed"], others]), []).append(member)
    return list(groups.values())


def sweep_knobs(info: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """All the knobs of one run of a sweep, those of the grid first."""
    knobs = (info.get("fixed") or {}) | entry["knobs"]
    return {name: knobs[name] for name in dict.fromkeys([*info["grid"], *knobs]) if name in knobs}


def shared_varying(members: list[Member]) -> list[str]:
    """The knobs that vary and that every member has, so that results can be drawn against them."""
    knobs = [member.knobs for member in members]
    return [name for name in varying(knobs) if all(name in some for some in knobs)]
