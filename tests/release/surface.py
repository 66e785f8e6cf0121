"""The public surface, as one fact a line. surface.txt holds those of the releases, and only ever grows.

To add the present ones at a release: python tests/release/surface.py
"""

import dataclasses
import inspect
import re
import tempfile
import tomllib
import warnings
from importlib import import_module
from importlib.metadata import EntryPoint
from pathlib import Path

import pyarrow.parquet as pq
import typer
from release_cases import logistic, network, records, scenario

import desim as ds

PINNED = Path(__file__).with_name("surface.txt")
STORED = ("events", "metrics", "graphs", "summary.parquet", "clients.parquet", "split.parquet")
PLOTS = (
    "loss", "test_loss", "accuracy", "gap", "consensus", "violation", "regret", "static_regret", "average_regret",
    "epsilon", "traffic", "privacy", "delivery", "staleness", "time", "split", "mixing", "links", "client_regret",
    "client_traffic", "client_time",
)  # fmt: skip
# The simulator makes these, from parts that are not public.
INTERNAL = re.compile(r"(Client|Comparison)\(|message\.stamp")


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def facts():
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=ds.DesimWarning):
        found = {*_names(), *_seen_by_algorithms(), *_commands(), *_results(Path(folder))}
    return {fact for fact in found if not INTERNAL.match(fact)}


def _names():
    for name in ds.__all__:
        value = getattr(ds, name)
        yield f"{name} exists"
        if inspect.isclass(value) and issubclass(value, BaseException):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
        elif callable(value):
            yield from _parameters(name, value)
            if inspect.isclass(value):
                yield from _members(name, value)
    yield from _members("Network", network())
    yield from _members("Dataset", records())


def _parameters(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    if inspect.isclass(function) and issubclass(function, ds.Algorithm):  # Its **options go to the base class.
        common = inspect.signature(ds.Algorithm).parameters.values()
        own = {each.name for each in parameters}
        parameters += [each.replace(kind=each.KEYWORD_ONLY) for each in common if each.name not in {*own, "step"}
                       and each.kind != each.VAR_KEYWORD]  # fmt: skip
        parameters = [each for each in parameters if each.kind != each.VAR_KEYWORD]
    yield f"{name}() is callable"
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}() takes any {each.kind.description} arguments"
            continue
        if each.kind != each.KEYWORD_ONLY:
            yield f"{name}({each.name}) has position {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{name}({each.name}) is a keyword"
        if each.default is each.empty:
            yield f"{name}({each.name}) is required"
        else:
            yield from _default(f"{name}({each.name})", each.default)


def _default(name, value):
    if dataclasses.is_dataclass(value):  # Field by field, since it may gain some.
        for field in dataclasses.fields(value):
            yield from _default(f"{name}.{field.name}", getattr(value, field.name))
    elif inspect.isfunction(value):
        yield f"{name} defaults to a function that gives {[round(value(t), 12) for t in (1, 2, 10)]}"
    else:
        yield f"{name} defaults to {value!r}"


def _members(name, owner):
    fields = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    for member in {*dir(owner), *fields} - {"count", "index"}:
        if not member.startswith("_"):
            yield f"{name}.{member} exists"
            if inspect.isfunction(method := inspect.getattr_static(owner, member, None)):
                yield from _parameters(f"{name}.{member}", method)
    for position, field in enumerate(getattr(owner, "_fields", ())):
        yield f"{name}.{field} has position {position}"


def _seen_by_algorithms():
    seen = {}

    def rule(ballot):
        seen["ballot"] = ballot
        return 0

    class Looking(ds.Algorithm):
        def run(self, client):
            client.broadcast(x=client.initial_model)
            inbox = yield client.gather()
            message = next(iter(inbox.messages.values()))
            assert "x" in message and len(message["x"])
            seen.update(Client=client, inbox=inbox, message=message, election=client.elect(rule))
            client.report(inbox.mix("x"))

    ds.run(scenario(Looking(), network(link=ds.Link()), rounds=1), overview=False)
    for name, value in seen.items():
        yield from _members(name, value)


def _commands():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    module = import_module(EntryPoint("desim", project["scripts"]["desim"], "").module)
    group = typer.main.get_command(next(value for value in vars(module).values() if isinstance(value, typer.Typer)))
    for name, command in {"desim": group, **{f"desim {key}": each for key, each in group.commands.items()}}.items():
        yield f"{name}() is callable"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            for flag in [f"argument {arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts:
                kind = "no value" if getattr(each, "is_flag", False) else "values" if each.multiple else "a value"
                yield f"{name}({flag}) takes {kind}"
                yield f"{name}({flag}) " + ("is required" if each.required else f"defaults to {each.default!r}")


def _results(folder):
    def private(loss=0.2):
        algorithm = ds.DPPSGD(0.1, 5.0)
        return scenario(algorithm, network(link=ds.Link(ds.Exponential(0.1), loss)), logistic(), rounds=3)

    run = ds.run(private, folder / "run", knobs={"loss": 0.1}, overview=False)
    comparison = ds.compare([run, ds.run(private, knobs={"loss": 0.3}, overview=False)])
    yield from _keys("run.json ", run.info)
    for name in STORED:
        yield from (
            f"stored {name} has {field.name}: {field.type}" for field in pq.read_table(run.folder / name).schema
        )
    tables = {f"Run.{name}": getattr(run, name) for name in ("events", "clients", "graphs")}
    tables |= {"Comparison.intervals()": comparison.intervals(), "privacy_ledger()": ds.privacy_ledger(run)}
    for name, result in {"Run": run, "Comparison": comparison}.items():
        yield from _members(name, result)
        tables |= {f"{name}.{table}": getattr(result, table) for table in ("summary", "metrics")}
        for table in ("progress", "regret", "privacy", "staleness", "time_use", "split", "mixing"):
            tables[f"{name}.{table}()"] = getattr(result, table)()
        for by in ("algorithm", "link", "client", "kind", "round", "time"):
            tables[f"{name}.traffic({by!r})"] = result.traffic(by)
        tables[f"{name}.to_target()"] = result.to_target(accuracy=0.5)
    yield from (f"table {name} has {column}" for name, table in tables.items() for column in table.columns)
    yield from _plots(run)


def _plots(run):
    for name in PLOTS:
        try:  # A name is checked before the algorithms are, which spares drawing it.
            run.plot(name, only="no such label")
        except ds.DesimError as error:
            if "no such label" in str(error):
                yield f"plot {name} exists"


def _keys(prefix, value):
    if isinstance(value, dict):
        for key, item in value.items():
            if prefix + key != "run.json versions.torch":  # Only there once torch has been imported.
                yield f"{prefix}{key} exists"
            yield from _keys(f"{prefix}{key}.", item)
    elif isinstance(value, list):
        for item in value:
            yield from _keys(prefix, item)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{fact}\n" for fact in sorted(facts() | pinned())), encoding="utf-8")
