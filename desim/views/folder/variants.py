"""Names runs that no sweep has named, and finds those that differ only in their seed."""

import json
from collections.abc import Sequence
from typing import Any

from desim.errors import SettingError
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import Member, knob_text, varying


def as_members(runs: Sequence[RunFolder], variants: list[str]) -> list[Member]:
    names = [run.folder.name for run in runs]
    if len(set(names)) < len(names):
        names = [str(run.folder) for run in runs]
    seen: dict[tuple[str, int], str] = {}
    for name, variant, run in zip(names, variants, runs, strict=True):
        if (key := (variant, run.info["seed"])) in seen:
            raise SettingError(
                f"{seen[key]} and {name} look like one experiment with one seed, and averaging them would make the "
                'bands too narrow. Leave one out, or name them: ds.compare({"first": a, "second": b})'
            )
        seen[key] = name
    return [Member(*member) for member in zip(runs, names, variants, map(_knobs, runs), strict=True)]


def variant_names(runs: Sequence[RunFolder]) -> list[str]:
    """The shortest names that tell the experiments apart: by knobs, then by scenario, then by number."""
    experiments = [_experiment(run) for run in runs]
    number = {experiment: index for index, experiment in enumerate(dict.fromkeys(experiments), 1)}
    differing = varying([_knobs(run) for run in runs])
    by_knobs = [knob_text(_knobs(run), differing) for run in runs]
    scenarios = [(run.info.get("scenario") or {}).get("name") or "" for run in runs]
    by_scenario = [f"{name} {knobs}".strip() for name, knobs in zip(scenarios, by_knobs, strict=True)]
    for names in (by_knobs, by_scenario):
        if len(set(names)) == len(number) == len(set(zip(names, experiments, strict=True))):
            return names
    return [f"variant {number[key]} {knobs}".strip() for key, knobs in zip(experiments, by_knobs, strict=True)]


def _knobs(run: RunFolder) -> dict[str, Any]:
    knobs = (run.info.get("scenario") or {}).get("knobs") or {}
    return {name: value for name, value in knobs.items() if name != "seed"}


def _experiment(run: RunFolder) -> str:
    """Text that is equal for runs that differ only in their seed."""
    source = run.folder / "scenario.py"
    if source.exists():  # Better than the settings, which can hold things drawn from the seed.
        return json.dumps([source.read_text(errors="replace"), _knobs(run), run.labels], sort_keys=True)
    algorithms = [[entry["label"], entry["class"], entry["settings"]] for entry in run.info["algorithms"]]
    return json.dumps([run.info["settings"], algorithms, _knobs(run)], sort_keys=True)
