"""Opens folders as what they are: a Run, or a Comparison of several."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from desim import checks
from desim.errors import SettingError
from desim.views.comparison import Comparison
from desim.views.folder.sweep_folder import is_sweep, read_sweep
from desim.views.folder.variants import as_members, variant_names
from desim.views.run import Run


def load(folder: str | Path) -> Any:
    """Open a run folder as a Run, or a sweep folder as a Comparison. Nothing in it is executed."""
    path = Path(folder).expanduser().absolute()
    if not is_sweep(path):
        return Run(folder)
    sweep = read_sweep(path, Run)
    return Comparison(sweep.members, folder=path, info=sweep.info)


def compare(runs: Iterable[Any] | Mapping[str, Any]) -> Comparison:
    """Put runs, or their folders, side by side.

    In a list, runs of one scenario and the same knobs form a variant. A dict names the variants itself:
    ``{"before": [run_a, run_b], "after": run_c}``.
    """
    if isinstance(runs, Mapping):
        named = [(str(variant), run) for variant, group in runs.items() for run in _opened(group)]
        variants, opened = [variant for variant, _ in named], [run for _, run in named]
    else:
        opened = _opened(runs)
        variants = variant_names(opened)
    if not opened:
        raise SettingError("compare needs at least one run")
    return Comparison(as_members(opened, variants))


def _opened(source: Any) -> list[Run]:
    if isinstance(source, str | PathLike):
        source = load(Path(source))
    if isinstance(source, Run | Comparison):
        return [source] if isinstance(source, Run) else source.runs
    checks.instance("each thing to compare", source, Iterable, "a run or its folder")
    return [run for item in source for run in _opened(item)]
