"""Scenario files: finding them, reading their knobs, and calling them."""

import ast
import difflib
import inspect
import linecache
import sys
import tokenize
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from desim import blame, checks
from desim.errors import FileError, SettingError
from desim.knobs import parse_knob

if TYPE_CHECKING:
    from desim.scenario import Scenario

_PACKAGE = Path(__file__).parent
# A wheel carries the scenarios inside the package, and a checkout beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent / "scenarios"


def bundled_names() -> list[str]:
    paths = (path.relative_to(BUNDLED) for path in BUNDLED.rglob("[!_]*.py"))
    return [path.as_posix() for path in sorted(paths, key=lambda path: (len(path.parts), path))]


class ScenarioFunction:
    """A function that returns a Scenario. Its keyword parameters, but for `seed`, are the knobs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", "scenario")
        self.description = inspect.getdoc(function) or ""

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters
        return {name: p for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}

    @property
    def knobs(self) -> dict[str, Any]:
        """Each knob's default, or `inspect.Parameter.empty`."""
        return {name: parameter.default for name, parameter in self._parameters.items() if name != "seed"}

    def _check_name(self, name: str) -> None:
        if name == "seed":
            raise SettingError("the seed is no knob: set it with --seed, or --seeds in a sweep")
        checks.choice("knob", name, self.knobs)

    def parse(self, texts: Mapping[str, str]) -> dict[str, Any]:
        """Knobs from the command line, typed by their annotations or else by their defaults."""
        for name in texts:
            self._check_name(name)
        return {name: parse_knob(self._parameters[name], text) for name, text in texts.items()}

    def resolve(self, knobs: Mapping[str, Any] | None) -> dict[str, Any]:
        for name in knobs or ():
            self._check_name(name)
        resolved = self.knobs | dict(knobs or {})
        for name, value in resolved.items():
            if value is inspect.Parameter.empty:
                raise SettingError(f"the knob {name!r} has no default: give it with --set {name}=VALUE")
        return resolved

    def build(self, knobs: Mapping[str, Any] | None = None, seed: int = 0) -> "Scenario":
        from desim.scenario import Scenario

        arguments = self.resolve(knobs) | ({"seed": seed} if "seed" in self._parameters else {})
        with self._running():
            scenario = self.function(**arguments)
        checks.instance(f"what {self.name} returns", scenario, Scenario, "a ds.Scenario")
        return typing.cast(Scenario, scenario)

    @contextmanager
    def _running(self) -> Iterator[None]:
        with blame.shortened():
            yield


class ScenarioFile(ScenarioFunction):
    """A Python file that defines `scenario`. Reading its knobs runs it, as any import would."""

    def __init__(self, path: Path, source: str | None = None) -> None:
        self.path, self.name = path, path.name
        try:
            if source is None:
                with tokenize.open(path) as file:
                    source = file.read()
        except (OSError, ValueError, SyntaxError) as error:
            raise FileError(f"cannot read {path} as Python: {error}") from None
        self.source = source
        with blame.shortened():
            self._tree = ast.parse(source, str(path))
        self.description = ast.get_docstring(self._tree) or ""

    @classmethod
    def find(cls, name: str | Path) -> "ScenarioFile":
        """A path, or else a bundled scenario's name with or without its folder. The ending may be left out."""
        for path in (Path(name), Path(f"{name}.py")):
            if path.is_file():
                return cls(path.absolute())
        wanted = Path(name).as_posix().removeprefix("scenarios/").removesuffix(".py") + ".py"
        for bundled in bundled_names():
            if wanted in (bundled, Path(bundled).name):
                return cls(BUNDLED / bundled)
        if (copy := Path(name) / "scenario.py").is_file():
            raise FileError(f"{name} is a folder. Its scenario is {copy}")
        beside = [path.as_posix() for path in Path(name).parent.glob("*.py")]
        known = {Path(each).stem: each for each in [*bundled_names(), *beside]}
        close = difflib.get_close_matches(Path(name).stem, known, n=1)
        guess = f"Did you mean {known[close[0]]!r}? " if close else ""
        raise FileError(
            f"there is no file or bundled scenario {str(name)!r}. {guess}`desim list` shows the bundled ones"
        )

    @cached_property
    def _module(self) -> types.ModuleType:
        module = types.ModuleType(f"desim_scenario_{self.path.stem}")
        module.__file__ = filename = str(self.path)
        linecache.cache[filename] = (len(self.source), None, self.source.splitlines(keepends=True), filename)
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        with self._running():
            exec(compile(self._tree, filename, "exec"), vars(module))
        return module

    @cached_property
    def function(self) -> Callable[..., Any]:  # type: ignore[override]
        function = getattr(self._module, "scenario", None)
        if not callable(function):
            raise FileError(f"{self.path} must define a function `scenario` that returns a ds.Scenario")
        return typing.cast(Callable[..., Any], function)

    @property
    def picture(self) -> str | None:
        return getattr(self._module, "PICTURE", None)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """As in a script, modules beside the file can be imported."""
        sys.path.insert(0, str(self.path.parent))
        try:
            with blame.shortened():
                yield
        finally:
            sys.path.remove(str(self.path.parent))

    def written_knobs(self) -> list[str]:
        """The knobs as NAME=DEFAULT, without running the file."""
        for node in self._tree.body:
            if isinstance(node, ast.FunctionDef) and node.name == "scenario":
                names, defaults = node.args.args[::-1], node.args.defaults[::-1]
                pairs = [
                    *reversed(list(zip(names, defaults, strict=False))),
                    *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
                ]
                return [f"{name.arg}={ast.unparse(value)}" for name, value in pairs if value and name.arg != "seed"]
        return []


def as_function(scenario: Any, expected: str) -> ScenarioFunction:
    if isinstance(scenario, ScenarioFile):
        return scenario
    if isinstance(scenario, str | Path):
        return ScenarioFile.find(scenario)
    if callable(scenario):
        return ScenarioFunction(scenario)
    raise SettingError(f"{expected}, not {type(scenario).__name__}")
