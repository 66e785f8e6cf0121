"""Where data sets are kept, and how they get there."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from desim.errors import FileError

_TIMEOUT_S = 20


def data_folder(name: str) -> Path:
    """`$DESIM_DATA/name`, or the same under the user's cache."""
    import pooch

    return Path(os.environ.get("DESIM_DATA") or pooch.os_cache("desim")).expanduser() / name


class _ProgressBar:
    """What pooch expects of a progress bar, drawn by Rich on standard error."""

    def __init__(self, label: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

        columns = "{task.description}", BarColumn(), DownloadColumn(), TransferSpeedColumn()
        self.display = Progress(*columns, console=Console(stderr=True))
        self._task = self.display.add_task(label, total=None)
        self.total = 0

    def update(self, size_bytes: int) -> None:
        self.display.start()
        self.display.update(self._task, total=self.total or None, advance=size_bytes)

    def reset(self) -> None:
        self.display.reset(self._task)

    def close(self) -> None:
        if self.display.live.is_started:
            self.display.stop()


def download(urls: Sequence[str], target: Path, check: Callable[[Path], object], by_hand: str) -> None:
    """Save the first of `urls` whose content passes `check`. Nothing has `target`'s name until then.

    `by_hand` tells a user who is offline which files to fetch.
    """
    import pooch

    causes = []
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # A folder for each process, since the workers of a sweep may all start the same download.
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as staging:
            staged = Path(staging) / target.name
            for url in urls:
                bar = _ProgressBar(f"{target.parent.name}/{target.name}")
                try:
                    pooch.HTTPDownloader(progressbar=bar, chunk_size=2**16, timeout=_TIMEOUT_S)(url, staged, None)
                    check(staged)
                except FileError:
                    causes.append(f"{url} sent a file that fails its checksum")
                except OSError as error:  # The errors of `requests` are among these.
                    status = getattr(getattr(error, "response", None), "status_code", None)
                    causes.append(f"{url}: {f'HTTP {status}' if status else error.strerror or type(error).__name__}")
                else:
                    staged.replace(target)
                    return
                finally:
                    bar.close()
    except OSError as error:
        causes.append(f"cannot write to {target.parent}: {error.strerror}")
    raise FileError(
        f"could not download {target.name} ({'; '.join(causes)}). To work offline, put {by_hand} in {target.parent}, "
        f"or set DESIM_DATA to a folder that has them under {target.parent.name}/"
    )
