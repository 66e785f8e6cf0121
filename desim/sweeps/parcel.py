"""A scenario packed for a worker. It is a snapshot, so an edit during a sweep reaches none of its runs."""

import ast
import importlib.abc
import importlib.machinery
import importlib.util
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from desim.errors import SettingError
from desim.fingerprint import of_texts, of_value
from desim.scenario_file import ScenarioFile, ScenarioFunction


@dataclass(frozen=True)
class FileParcel:
    path: Path
    source: str
    helpers: dict[str, bytes]  # The modules that it imports from its own folder, by their paths within it.
    fingerprint: str

    def open(self) -> ScenarioFile:
        """For a worker only: from now on, this process imports the helpers from the snapshot."""
        if not any(isinstance(finder, _HelperImporter) for finder in sys.meta_path):
            sys.meta_path.insert(0, _HelperImporter(self.path.parent, self.helpers))
        return ScenarioFile(self.path, self.source)

    def modules(self) -> list[ModuleType]:
        """Those of its own that this process has run."""
        files = {str(self.path), *(str(self.path.parent / name) for name in self.helpers)}
        return [each for each in list(sys.modules.values()) if getattr(each, "__dict__", {}).get("__file__") in files]


@dataclass(frozen=True)
class FunctionParcel:
    pickled: bytes
    fingerprint: str

    def open(self) -> Callable[..., Any]:
        return pickle.loads(self.pickled)

    def modules(self) -> list[ModuleType]:
        return []


Parcel = FileParcel | FunctionParcel


def pack(scenario: ScenarioFunction) -> Parcel:
    if isinstance(scenario, ScenarioFile):
        helpers: dict[str, bytes] = {}
        _collect_helpers(scenario.source, scenario.path.parent, helpers)
        texts = [scenario.source.encode(), *(name.encode() + helpers[name] for name in sorted(helpers))]
        return FileParcel(scenario.path, scenario.source, helpers, of_texts(texts))
    home = sys.modules.get(getattr(getattr(scenario.function, "func", scenario.function), "__module__", ""))
    return FunctionParcel(pickled(scenario.function, [home] if home else []), of_value(scenario.function))


def pickled(value: Any, modules: Iterable[ModuleType], **options: Any) -> bytes:
    """With the code that it uses from `modules`, which a worker may be unable to import."""
    by_value = [each for each in set(modules) if each.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(value, **options)
    except (pickle.PicklingError, TypeError) as error:
        advice = "Create that object inside the function, or move the scenario to a file"
        raise SettingError(
            f"the scenario cannot be sent to another process ({error}). "
            + (advice if callable(value) else "Give the workers its files, at the same paths")
        ) from None
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)


def _collect_helpers(source: str | bytes, folder: Path, helpers: dict[str, bytes]) -> None:
    for name in set(_imported_names(source)) - {"desim", *sys.builtin_module_names}:
        for path in _module_files(folder, name):
            if (relative := path.relative_to(folder).as_posix()) not in helpers:
                helpers[relative] = path.read_bytes()
                _collect_helpers(helpers[relative], folder, helpers)


def _module_files(folder: Path, name: str) -> list[Path]:
    package = folder / name
    if not (package / "__init__.py").is_file():
        if (folder / f"{name}.py").is_file():
            return [folder / f"{name}.py"]
        # A folder without __init__.py is a package too, but only if nothing else has its name.
        rival = importlib.machinery.PathFinder.find_spec(name) if package.is_dir() else None
        if rival and rival.origin:
            return []
    return list(package.rglob("*.py"))


def _imported_names(source: str | bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # A run that imports this module reports it.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


class _HelperImporter(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    def __init__(self, folder: Path, helpers: dict[str, bytes]) -> None:
        packages = {parent for name in helpers for parent in Path(name).parents if parent.name}
        self._folder = folder
        self._sources = {str(folder / package / "__init__.py"): b"" for package in packages}
        self._sources |= {str(folder / name): source for name, source in helpers.items()}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.util.spec_from_loader(fullname, self) if self.get_filename(fullname) else None

    def get_filename(self, fullname: str) -> str:
        stem = self._folder.joinpath(*fullname.split("."))
        return next((name for name in (str(stem / "__init__.py"), f"{stem}.py") if name in self._sources), "")

    def get_data(self, path: str) -> bytes:
        return self._sources[path]
