"""desim scenario and desim list."""

import itertools
import re
import shlex
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from desim.errors import SettingError, warn


def scenario(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A scenario file, or a bundled one's name (desim list).")],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Turn a knob. Repeatable.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Fixes every random draw.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder [default: a new one in runs/].")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="LABEL", help="Only this algorithm. Repeatable.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run that is in --out.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish the run in --out, or else this scenario's latest in runs/.")
    ] = False,
    engine: Annotated[
        str | None, typer.Option(metavar="NAME", help="auto, event or stacked [default: the scenario's].")
    ] = None,
) -> None:
    """Run a scenario, print its summary and write a run folder."""
    from desim.scenario_file import ScenarioFile

    if context.args:
        extra = context.args[0]
        setting = extra if "=" in extra else "KEY=VALUE"
        raise SettingError(f"unexpected {extra!r}: a run takes one file, and each knob as --set {setting}")
    found = ScenarioFile.find(file)
    knobs = found.parse(split_settings(settings or []))
    from desim.runner import run

    folder = out or (latest_unfinished if resume else new_folder)(found.path.stem)
    try:
        result = run(
            found,
            folder,
            seed,
            knobs=knobs,
            only=only,
            overwrite=overwrite,
            resume=resume,
            engine=engine,
            progress=sys.stderr.isatty(),
        )
    except BaseException as error:
        if out is None and not any(folder.iterdir()):
            folder.rmdir()
        elif isinstance(error, KeyboardInterrupt) and (folder / "run.json").exists():
            print(_interrupted(folder, is_named=out is not None), file=sys.stderr)
        raise
    print(result)
    picture = folder / ("picture.png" if (folder / "picture.png").exists() else "overview.png")
    print(f"\nRun folder: {folder}\nPicture:    {picture}\nReplay it:  desim report {shlex.quote(str(folder))}")


def _interrupted(folder: Path, *, is_named: bool) -> str:
    from desim.trace.folder import read_manifest

    if read_manifest(folder)["status"] == "complete":
        return f"Interrupted. {folder} holds a complete run, though perhaps without its pictures."
    again = "--resume" if is_named else f"--resume --out {shlex.quote(str(folder))}"
    return (
        f"Interrupted. What was written is in {folder}, marked unfinished, with the latest models.\n"
        f"To keep the algorithms that ended and run the rest, repeat the command with {again}"
    )


def split_settings(settings: list[str]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise SettingError(f"--set takes KEY=VALUE, not {setting!r}")
        name, text = name.strip(), text.strip()
        if texts.get(name, text) != text:
            warn(f"the knob {name!r} is set twice, and {text} replaces {texts[name]}. For both, use desim sweep")
        texts[name] = text
    return texts


def new_folder(name: str) -> Path:
    """Claim runs/NAME, or else runs/NAME-2 and so on. Making the folder is the claim, so no two runs share one."""
    for number in itertools.count(1):
        folder = Path("runs") / (name if number == 1 else f"{name}-{number}")
        folder.parent.mkdir(exist_ok=True)
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def latest_unfinished(name: str) -> Path:
    """Among the folders that `new_folder` made."""
    from desim.trace.folder import MANIFEST, read_manifest

    manifests = [
        path
        for path in Path("runs").glob(f"*/{MANIFEST}")
        if re.fullmatch(rf"{re.escape(name)}(-\d+)?", path.parent.name)
    ]
    for path in sorted(manifests, key=lambda path: -path.stat().st_mtime_ns):
        if read_manifest(path.parent).get("status") != "complete":
            return path.parent
    raise SettingError(f"runs/ has no unfinished run of {name}: name the folder to resume with --out")


def list_scenarios() -> None:
    """List the bundled scenarios and their knobs."""
    from desim.scenario_file import BUNDLED, ScenarioFile, bundled_names

    for name in bundled_names():
        found = ScenarioFile(BUNDLED / name)
        print(name)
        for text in (found.description.partition("\n")[0], f"knobs: {' '.join(found.written_knobs()) or 'none'}"):
            print(textwrap.fill(text, 80, initial_indent="    ", subsequent_indent="    "))
    print("\nRun one from any folder: desim scenario NAME [--set KEY=VALUE]")
