"""How far a sweep is: a bar in a terminal, and a line a run in a log or notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def progress_display(total: int, finished: int, *, shown: bool) -> Iterator[Callable[[str, bool], None]]:
    """Gives a function to call with each run's name, and whether it failed."""
    if not shown:
        yield lambda name, failed: None
        return
    if finished:
        print(f"{finished} of {total} runs are already finished.", file=sys.stderr)
    console = Console(stderr=True, force_jupyter=False)
    live = sys.stderr.isatty()
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True)
    task, failures = bar.add_task("Runs", total=total, completed=finished), 0

    def advance(name: str, failed: bool) -> None:
        nonlocal failures, finished
        failures, finished = failures + failed, finished + 1
        bar.update(task, completed=finished, description=f"Runs ({failures} failed)" if failures else "Runs")
        if not live:
            print(f"[{finished}/{total}] {name}{' failed' if failed else ''}", file=sys.stderr, flush=True)

    if live:
        with bar:
            yield advance
    else:
        yield advance
