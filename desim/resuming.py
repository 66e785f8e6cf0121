"""What can be kept of an unfinished run, and whether the run that is asked for now is the same one.

An algorithm is a generator, which cannot be saved. So those that had ended are kept, and the others begin again.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from desim.errors import FileError, warn
from desim.fingerprint import of_value
from desim.scenario import Scenario
from desim.trace import parts, states
from desim.trace.folder import MANIFEST, SCENARIO_COPY, open_manifest, read_table

_SHOWN_CHARACTERS = 200


def digests(scenario: Scenario) -> dict[str, str]:
    """Of each part as it was built, with its data and the user's code that it refers to."""
    named = {name: value for name, value in vars(scenario).items() if name != "algorithms"}
    named |= {f"algorithm {label!r}": algorithm for label, algorithm in scenario.algorithms.items()}
    return {name: of_value(part)[:16] for name, part in named.items()}


@dataclass
class Earlier:
    """The run that a folder holds."""

    folder: Path
    info: dict[str, Any]

    @classmethod
    def find(cls, folder: Path) -> "Earlier | None":
        return cls(folder, open_manifest(folder)) if (folder / MANIFEST).exists() else None

    @property
    def is_complete(self) -> bool:
        return bool(self.info["status"] == "complete")

    @property
    def ended(self) -> list[dict[str, Any]]:
        entries = self.info["algorithms"]
        return list(entries if self.is_complete else entries[: self.info["checkpoint"]["algorithms"]])

    def check_same(self, info: dict[str, Any], source: str | None) -> None:
        """`info` is the new run's. The code of an algorithm that had not ended may have been mended."""
        if not self.is_complete and "checkpoint" not in self.info:
            raise self._refusal("the desim that wrote it kept no checkpoint")
        before, now = (self._facts(each) for each in (self.info, info))
        for name in now:
            if before.get(name, now[name]) != now[name]:
                was, became = (f"{facts[name]}"[:_SHOWN_CHARACTERS] for facts in (before, now))
                raise self._refusal(f"its {name} was {was}, and is now {became}")
        if self.is_complete:
            copy = self.folder / SCENARIO_COPY
            if source is not None and copy.is_file() and copy.read_text(encoding="utf-8") != source:
                raise self._refusal("the scenario file has changed")
            if not self.info.get("digests"):
                warn(f"{self.folder} is complete, and is kept. Its settings are these, but its data were not compared")
        if self.ended:
            others = {f"algorithm {entry['label']!r}" for entry in info["algorithms"][len(self.ended) :]}
            for name, digest in self.info.get("digests", {}).items():
                if name not in others and info["digests"].get(name) != digest:
                    raise self._refusal(f"the data or code of its {name} has changed")

    def _facts(self, info: dict[str, Any]) -> dict[str, Any]:
        facts = {"seed": info["seed"], "list of algorithms": [entry["label"] for entry in info["algorithms"]]}
        facts |= {f"knob {name}": value for name, value in (info.get("scenario") or {}).get("knobs", {}).items()}
        facts |= {"model_bytes": None} | info["settings"]
        facts |= {f"algorithm {entry['label']!r}": entry["settings"] for entry in info["algorithms"][: len(self.ended)]}
        if self.ended and not self.is_complete:  # These change how results round.
            facts |= {f"version of {name}": version for name, version in info["versions"].items()}
            facts["number of torch's threads"] = info["torch_threads"]
        return facts

    def _refusal(self, cause: str) -> FileError:
        return FileError(
            f"cannot resume {self.folder}: {cause}. Ask for the same run as before, or start again with --overwrite"
        )

    def kept_of_manifest(self, info: dict[str, Any]) -> dict[str, Any]:
        """What takes the place of a new run's entries in `info`."""
        checkpoint = self.info["checkpoint"]
        return {
            "created": self.info["created"],
            "algorithms": self.ended + info["algorithms"][len(self.ended) :],
            "measures": self.info["measures"],
            "warnings": info["warnings"] + checkpoint["warnings"],
            "checkpoint": checkpoint,
        }

    def kept_files(self) -> list[str]:
        """Each has been compared with its checksum."""
        counts = self.info["checkpoint"]["parts"]
        names = [parts.part_name(table, number) for table, count in counts.items() for number in range(count)]
        for entry in self.ended:
            rest = states.rest_name(entry["position"])
            names += [rest] * (rest in self.info["parts"]) + [f"models/{entry['position']}.npy"]
        for name in names:
            parts.checked(self.folder, self.info, name)
        return names

    def summary(self) -> list[dict[str, Any]]:
        return list(read_table(self, "summary").to_pylist()[: len(self.ended)])
