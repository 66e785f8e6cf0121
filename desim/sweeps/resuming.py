"""Whether the runs in a sweep's folder are those that the sweep would make now."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from desim.sweeps.inputs import Inputs
from desim.sweeps.job import Job, Preview, preview
from desim.sweeps.worker import Worker
from desim.trace.folder import read_manifest


def changed_request(before: dict[str, Any], now: dict[str, Any]) -> str | None:
    """How two sweep.json differ, in what may not change."""
    if before["format_version"] != now["format_version"] or before["desim"] != now["desim"]:
        return f"they were made by desim {before['desim']}, and this is {now['desim']}"
    if before["fingerprint"] != now["fingerprint"]:
        return "the scenario has changed, or data that it refers to"
    if set(before["grid"]) != set(now["grid"]):
        return f"that sweep varied {', '.join(before['grid']) or 'only the seed'}"
    if before["fixed"] != now["fixed"]:
        return f"its fixed knobs were {before['fixed']}, and now they are {now['fixed']}"
    if before["only"] != now["only"]:
        return f"it ran {', '.join(before['only'] or ['every algorithm'])}"
    return None


def changed_file(folders: list[Path]) -> Path | None:
    return next(filter(None, (Inputs.read(folder).changed_file() for folder in folders)), None)


def changed_scenario(folders: list[Path], jobs: dict[str, Job], look: Callable[[str], Preview | None]) -> str | None:
    """What the same code now makes otherwise, as when it reads a file, a database or an environment variable."""
    if path := changed_file(folders):
        return f"the scenario has changed, since it reads {path}"
    oldest = min(folders, key=lambda folder: read_manifest(folder)["created"])
    now = look(oldest.name)
    if now is None:  # Its data may be only on the cluster.
        return None
    name = _changed_setting(read_manifest(oldest), now) or _changed_part(Inputs.read(oldest), now, jobs[oldest.name])
    return name and f"the scenario has changed, in its {name}"


def _changed_setting(run: dict[str, Any], now: Preview) -> str | None:
    before = {name: run["settings"][name] for name in ("network", "problem", "rounds")}
    before |= {f"algorithm {each['label']!r}": each["settings"] for each in run["algorithms"]}
    changed = (name for name, was in before.items() if was != now.settings.get(name) and " at 0x" not in str(was))
    return next(changed, None)


def _changed_part(before: Inputs, now: Preview, job: Job) -> str | None:
    changed = [name for name, digest in before.parts.items() if digest != now.inputs.parts.get(name)]
    if not changed or before.machine != now.inputs.machine:
        return None
    with closing(Worker(threads=1)) as worker:  # A part with unseeded random numbers is new every time.
        again = worker.do(preview, job).value
    return next(
        (name for name in changed if again and again.inputs.parts.get(name) == now.inputs.parts.get(name)), None
    )
